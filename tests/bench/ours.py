"""Driving pg_recurring, through its public SQL and its command only."""

from __future__ import annotations

import atexit
import compileall
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from tests.bench.harness import Child, Connection, child, expect, value
from tools import last_release

COMMAND = Path(sys.executable).with_name("pg-recurring")
LAST_RELEASE = f"{last_release.VERSION}'s agent"


@cache
def _last_release() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="pg_recurring."))
    atexit.register(shutil.rmtree, folder)
    package = last_release.unpack(folder)
    compileall.compile_dir(package, quiet=1)
    return package


@contextmanager
def agent(conn: Connection, dsn: str, *options: object, old: bool = False) -> Iterator[Child]:
    """An agent with default settings, from when it has registered. With `old`, it is the last release's."""
    given = conninfo_to_dict(dsn)
    for_asyncpg = {"host": given["host"], "port": given["port"], "user": given["user"], "database": given["dbname"]}
    environment = [f"BENCH_DATABASE={json.dumps(for_asyncpg)}", *([f"PYTHONPATH={_last_release()}"] if old else [])]
    with child(["env", *environment, COMMAND, "agent", "--dsn", dsn, *options]) as running:
        running.wait_until("the agent", lambda: value(conn, "SELECT count(*) FROM recurring.agents WHERE alive"))
        yield running


def daily_at(instant: int) -> str:
    """A cron schedule with seconds, which spares the wait for a whole minute."""
    return time.strftime("%S %M %H * * *", time.gmtime(instant))


def set_clock(conn: Connection, instant: str) -> None:
    conn.execute("SELECT recurring.configure('test_clock', 'on')")
    conn.execute("SELECT set_config('recurring.now', %s, false)", [instant])


def check_history(conn: Connection, runs: int, since: float = 0) -> None:
    """Each run is on record as having succeeded at its first attempt."""
    found = conn.execute(
        "SELECT state, attempt, count(*) FROM recurring.runs WHERE scheduled_for >= to_timestamp(%s) GROUP BY 1, 2",
        [since],
    )
    expect("runs by state and attempt", found.fetchall(), [("succeeded", 1, runs)])


def distant_schedule(number: str) -> str:
    """An expression that gives one of 1,440 cron schedules, none of which fires in the next five months."""
    month = (time.gmtime().tm_mon + 5) % 12 + 1
    return f"concat_ws(' ', mod({number}, 60), mod({number} / 60, 24), '* {month} *')"
