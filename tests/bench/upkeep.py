"""Measures of what it costs to keep an agent running. Each has a server of its own, so that nothing else counts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import psutil

from tests.bench import hits, ours
from tests.bench.figures import Figure
from tests.bench.harness import INSTALLED, ROLE, Bench, child, expect, install, sleep_until, value
from tests.bench.race import instant_after
from tools.cluster import SUPERUSER, Cluster

DAY = 86_400
CHECKPOINT_EVERY = 300  # the server's default. After each, the first change of a page writes all of it to the WAL.
VISIT_EVERY = 30  # the agent's default with --all-databases
MANY = 200


@contextmanager
def _own_server(bench: Bench, **settings: str) -> Iterator[Bench]:
    with Cluster(settings) as cluster:
        install(cluster)
        yield replace(bench, cluster=cluster)


def running_costs(bench: Bench) -> Iterator[Figure]:
    """What an idle agent and a job of every second cost a day, in statements, WAL and disk"""
    with ThreadPoolExecutor() as both:
        idle, busy = both.map(lambda schedule: _day(bench, schedule), ["@yearly", "* * * * * *"])
    for label, (statements, wal, disk) in {"An idle agent": idle, "With a job of every second": busy}.items():
        yield Figure(f"{label}: statements a day", statements, unit="statements")
        yield Figure(f"{label}: WAL a day", wal, unit="bytes")
        yield Figure(f"{label}: records a day, with indexes", disk, unit="bytes")


def _day(bench: Bench, schedule: str) -> list[float]:
    seconds = bench.sized(CHECKPOINT_EVERY)
    with (
        _own_server(bench, shared_preload_libraries="pg_stat_statements") as own,
        own.connect(INSTALLED) as conn,
        own.connect(INSTALLED, SUPERUSER) as admin,
    ):
        admin.execute("CREATE EXTENSION pg_stat_statements")
        conn.execute("SELECT recurring.schedule('job', %s, 'SELECT 1')", [schedule])
        totals = f"""
            SELECT (SELECT sum(calls) FROM pg_stat_statements WHERE userid = '{ROLE}'::regrole),
                   pg_current_wal_insert_lsn() - '0/0',
                   pg_total_relation_size('recurring._history') + pg_total_relation_size('recurring._ticks')"""
        with ours.agent(conn, own.dsn(INSTALLED)):
            # By then each table and index has its first page.
            time.sleep(3)
            # Otherwise autovacuum's work on the new catalogs would count, and on the statistics that ANALYZE replaces.
            for database in ("postgres", "template1", INSTALLED):
                own.administer(database, "VACUUM ANALYZE", "VACUUM FREEZE", "CHECKPOINT")
            before = admin.execute(totals).fetchall()[0]
            time.sleep(seconds)
            after = admin.execute(totals).fetchall()[0]
        runs = value(conn, "SELECT count(*) FROM recurring.runs WHERE state = 'succeeded'")
        expect("a run for each second, or none", runs >= seconds, schedule != "@yearly")
    return [float(later - earlier) * DAY / seconds for earlier, later in zip(before, after, strict=True)]


def all_databases(bench: Bench) -> Iterator[Figure]:
    """One agent for 20 and for 200 idle databases, under max_connections = 100, and a job in each at once"""
    with _own_server(bench, max_connections="100") as own:
        names: list[str] = []
        for count in (bench.sized(MANY // 10), bench.sized(MANY)):
            for number in range(len(names), count):
                names.append(own.lasting_database(f"tenant_{number}"))
            own.administer("postgres", f"ALTER DATABASE {INSTALLED} IS_TEMPLATE true", "CHECKPOINT")
            yield from _serving_all(own, names)


def _serving_all(bench: Bench, names: list[str]) -> Iterator[Figure]:
    window = 2 * VISIT_EVERY * bench.scale
    due = instant_after(window + 5 + 0.15 * len(names))
    for number, name in enumerate(names):
        with bench.connect(name) as conn:
            hits.create(conn)
            insert = f"INSERT INTO hits (job) VALUES ({number})"
            conn.execute("SELECT recurring.schedule('job', %s, %s)", [ours.daily_at(due), insert])
    server = psutil.Process(int((bench.cluster.data / "postmaster.pid").read_text().split()[0]))
    command = [ours.COMMAND, "agent", "--all-databases", "--dsn", bench.dsn("postgres")]
    with child(command) as agent, bench.connect("postgres", SUPERUSER) as admin:
        agent.wait_until("every database", lambda: agent.output().count("connected to") == len(names))
        time.sleep(0.5)
        before = _processor_time(server)
        time.sleep(window)
        share = (_processor_time(server) - before) / window
        memory = psutil.Process(agent.process.pid).memory_info().rss
        expect("the jobs fell due after the idle time", time.time() < due, True)
        sleep_until(due)
        most = 0
        while agent.output().count("succeeded") < len(names) and time.time() < due + 120:
            most = max(most, value(admin, "SELECT count(*) FROM pg_stat_activity WHERE usename = %s", ROLE))
            time.sleep(0.05)
    stamps = []
    for name in names:
        with bench.connect(name) as conn:
            stamps += hits.stamps(conn)
    expect("rows, and the first not early", (len(stamps), min(stamps) >= due), (len(names), True))
    label = f"{len(names)} idle databases"
    yield Figure(f"{label}: the agent's memory", memory, unit="bytes")
    yield Figure(f"{label}: the server's processor time, each minute", 60 * share)
    yield Figure(f"{label}: a job in each, due at once", max(stamps) - due)
    yield Figure(f"{label}: the most connections meanwhile", most, at_most=2 * 8 + 6, unit="connections")


def _processor_time(postmaster: psutil.Process) -> float:
    """Of the server, with the backends that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in [postmaster, *postmaster.children()])
