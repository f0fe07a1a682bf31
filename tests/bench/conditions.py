"""What can make a burst harder: history, an old snapshot, a slow disk, a slow network."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo

from tests.bench import ours
from tests.bench.harness import INSTALLED, Bench, child, expect, restart, value
from tests.bench.timing import medians, timed

DELAY = 0.001


@contextmanager
def direct(bench: Bench, database: str) -> Iterator[str]:
    yield bench.dsn(database)


@dataclass(frozen=True)
class Conditions:
    """`surround` lasts for a heat, and gives the DSN by which the contender connects."""

    name: str = "plain"
    template: str = INSTALLED
    surround: Callable[[Bench, str], AbstractContextManager[str]] = direct


@contextmanager
def old_snapshot(bench: Bench, database: str) -> Iterator[str]:
    with bench.connect(database) as holder:
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        holder.execute("SELECT")
        yield bench.dsn(database)
        held = "SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        expect("the snapshot is still held", value(holder, held), True)


@contextmanager
def slow_round_trips(bench: Bench, database: str) -> Iterator[str]:
    socket = f".s.PGSQL.{bench.cluster.port}"
    with tempfile.TemporaryDirectory() as folder:
        ends = [f"{folder}/{socket}", f"{bench.cluster.host}/{socket}"]
        with child([sys.executable, "-m", "tests.bench.delaying_proxy", *ends, DELAY]) as proxy:
            proxy.wait_until_ready()
            dsn = make_conninfo(bench.dsn(database), host=folder)
            _check_delayed(dsn, "SELECT 1")
            yield dsn


@contextmanager
def slow_commits(bench: Bench) -> Iterator[None]:
    """The server sleeps before each flush of its log. Commits that wait together share a flush, as on a real disk."""
    delay = f"ALTER SYSTEM SET commit_delay = {DELAY * 1e6:.0f}"
    bench.administer("postgres", delay, "ALTER SYSTEM SET commit_siblings = 0")
    try:
        restart(bench.cluster)  # so that pg_cron's launcher is sure to follow
        _check_delayed(bench.dsn("postgres"), "SELECT pg_logical_emit_message(true, '', '')")
        yield
    finally:
        bench.administer("postgres", "ALTER SYSTEM RESET ALL")
        restart(bench.cluster)


def _check_delayed(dsn: str, query: str) -> None:
    with psycopg.connect(dsn, autocommit=True) as conn:
        [seconds] = medians([lambda: timed(conn, query)[0]], samples=11, warm_up=0)
    expect("the delay is in force", seconds >= DELAY, True)


def database_with_history(bench: Bench, jobs: int, runs_each: int) -> str:
    """A database in which the burst's jobs have run hourly until now."""
    database = bench.lasting_database("history")
    with bench.connect(database) as conn:
        start = value(conn, "SELECT (now() - make_interval(hours => %s::int, mins => -1))::text", runs_each)
        ours.set_clock(conn, start)
        conn.execute(
            """SELECT count(recurring.schedule('job-' || n, '1 hour', 'SELECT', missed => 'all', overlap => 'allow',
                                               end_at => now()))
               FROM generate_series(1, %s::int) n""",
            [jobs],
        )
        conn.execute("RESET recurring.now")
        conn.execute("SELECT recurring.configure('test_clock', 'off')")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda worker: _finish_everything(bench, database, worker), ["first", "second"]))
        ours.check_history(conn, jobs * runs_each)
    bench.settle(database)
    return database


def _finish_everything(bench: Bench, database: str, worker: str) -> None:
    finish = "SELECT count(recurring.complete(run_id, token, 'SELECT 1')) FROM recurring.claim(%s, 2000)"
    with bench.connect(database) as conn:
        while value(conn, finish, worker) or value(conn, "SELECT recurring.tick()"):
            pass
