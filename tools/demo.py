"""A tour on a private, throwaway server: four jobs, a real agent, an outage, and the catch-up."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tools.cluster import Cluster, run

DATABASE, ROLE = "shop", "app"
OUTAGE_SECONDS = 7
PATIENCE_SECONDS = 20

SETUP = """\
CREATE EXTENSION pg_recurring;
CREATE TABLE readings (scheduled_for timestamptz, taken_at timestamptz DEFAULT clock_timestamp());

SELECT recurring.schedule('every-reading', '*/2 * * * * *',
                          'INSERT INTO readings VALUES (recurring.scheduled_for())', missed => 'all');
SELECT recurring.schedule('latest-count', '{"repeat": {"every": "PT3S"}}', 'SELECT count(*) FROM readings');
SELECT recurring.schedule('vacuum', '1 minute', 'VACUUM ANALYZE readings');
SELECT recurring.schedule('greet', '1 minute', handler => 'greet');"""

CONFIG = {"handlers": {"greet": {"command": ["echo", "Hello from run {run_id}"]}}}

ALL_HAVE_RUN = "SELECT count(DISTINCT job) = 4 FROM recurring.runs WHERE state = 'succeeded'"
CAUGHT_UP = """
    SELECT count(DISTINCT job) = 2 FROM recurring.runs
    WHERE state = 'succeeded' AND scheduled_for > now() - interval '3 seconds'"""
REPORTS = {
    "The jobs:": "SELECT name, description, missed, next_run_at::time(0), last_state FROM recurring.jobs ORDER BY name",
    "every-reading made up for each occurrence that it missed; look at how late they started:": """\
SELECT job, scheduled_for::time(0), round(extract(epoch FROM started_at - scheduled_for), 3) AS seconds_late,
       state, rtrim(output, E'\\n') AS output
FROM recurring.runs ORDER BY job, runs.scheduled_for""",
    "latest-count ran only the newest, and the rest is on record:": """\
SELECT job, first_occurrence::time(0), last_occurrence::time(0), reason FROM recurring.skips""",
}


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


@contextmanager
def agent(dsn: str, config: Path) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-m", "pg_recurring", "agent", "--dsn", dsn, "--config", config]) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_until(conn: psycopg.Connection, condition: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while conn.execute(condition).fetchone() != (True,):
        if time.monotonic() > deadline:
            sys.exit(f"The jobs did not run within {PATIENCE_SECONDS} seconds. The agent's log is above.")
        time.sleep(0.1)


def tour(cluster: Cluster) -> None:
    cluster.psql(f"CREATE ROLE {ROLE} LOGIN")
    cluster.psql(f"CREATE DATABASE {DATABASE} OWNER {ROLE}")
    dsn, config = cluster.dsn(DATABASE, ROLE), cluster.root / "recurring.yml"
    config.write_text(json.dumps(CONFIG))
    with psycopg.connect(dsn, autocommit=True) as conn:
        say(f"As an ordinary role: a cron job, a JSON window, a VACUUM and a command.\n{SETUP}")
        conn.execute(SETUP)
        say("Starting an agent.")
        with agent(dsn, config):
            wait_until(conn, ALL_HAVE_RUN)
        say(f"The agent is down for {OUTAGE_SECONDS} seconds.")
        time.sleep(OUTAGE_SECONDS)
        say("Starting it again.")
        with agent(dsn, config):
            wait_until(conn, CAUGHT_UP)
    for title, query in REPORTS.items():
        say(f"{title}\n{query};\n")
        print(run(cluster.bin / "psql", "--no-psqlrc", "--pset=footer=off", f"--command={query}", dsn).rstrip())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Cluster() as cluster:
            say(f"Started a private PostgreSQL server in {cluster.root}.")
            tour(cluster)
    except KeyboardInterrupt:
        sys.exit(130)
    say("The server is stopped and its files are removed.")


if __name__ == "__main__":
    main()
