"""What can make a burst harder: history, a slow disk, a slow network."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo

from tests.bench import ours
from tests.bench.harness import INSTALLED, Bench, child, expect, restart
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
        restart(bench.cluster)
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
    """A database in which the burst's jobs have run hourly until now.

    Each job runs once, and its record is copied for the earlier hours. Running them all would take minutes.
    """
    database = bench.lasting_database("history")
    with bench.connect(database) as conn:
        conn.execute(
            "SELECT count(recurring.schedule('job-' || n, '1 hour', 'SELECT')) FROM generate_series(1, %s::int) n",
            [jobs],
        )
        conn.execute("CALL recurring.work()")
        earlier = {
            "run_id": "nextval('recurring._run_ids')",
            **{name: f"{name} - ago" for name in ("scheduled_for", "enqueued_at", "started_at", "finished_at")},
        }
        columns = [column.name for column in conn.execute("TABLE recurring._history LIMIT 0").description or []]
        conn.execute(
            f"""INSERT INTO recurring._history SELECT {", ".join(earlier.get(name, name) for name in columns)}
                FROM recurring._history, generate_series(1, {runs_each - 1}) hours, make_interval(hours => hours) ago
                ORDER BY hours DESC"""
        )
        ours.check_history(conn, jobs * runs_each)
    bench.settle(database)
    return database
