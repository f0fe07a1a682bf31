"""The table into which every contender's jobs insert their one row, stamped by the server's clock."""

from __future__ import annotations

from tests.bench.harness import Connection, expect, value

JOB_SQL = "'INSERT INTO hits (job) VALUES (' || n || ')'"
"""An expression that gives the SQL of job number n."""


def create(conn: Connection) -> None:
    conn.execute("DROP TABLE IF EXISTS hits")
    conn.execute("CREATE TABLE hits (job integer NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp())")


def count(conn: Connection) -> int:
    return int(value(conn, "SELECT count(*) FROM hits"))


def check_each_once(conn: Connection, jobs: int) -> None:
    found = conn.execute("SELECT count(*), count(DISTINCT job), min(job), max(job) FROM hits").fetchone()
    expect("rows, distinct jobs, first job and last job", found, (jobs, jobs, 1, jobs))


def stamps(conn: Connection) -> list[float]:
    return [at for (at,) in conn.execute("SELECT extract(epoch FROM at)::float8 FROM hits ORDER BY at")]


def time_to_last(conn: Connection, jobs: int, due: float) -> float:
    """Seconds from the due instant to the last row, provided that each job ran once and none ran early."""
    check_each_once(conn, jobs)
    arrivals = stamps(conn)
    expect("rows from before the due instant", sum(at < due for at in arrivals), 0)
    return arrivals[-1] - due
