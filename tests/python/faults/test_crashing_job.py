"""A job that crashes the server fails alone."""

import os
import signal
from contextlib import suppress

import psycopg

from agents import Agents
from faults.chaos import server
from support import rows, wait_for

CULPRIT = """
    SELECT s.pid FROM pg_stat_activity s, recurring.runs r
    WHERE r.job = 'culprit' AND r.state = 'running' AND s.wait_event = 'PgSleep'
      AND s.application_name = 'pg_recurring run ' || r.run_id || '/' || r.attempt"""
ENDED = "SELECT job, state FROM recurring.runs WHERE job <> 'pulse' AND finished_at IS NOT NULL ORDER BY job"


def test_its_neighbours_go_on(tmp_path):
    """The test plays the kernel, and kills the culprit's backend each time that it runs."""
    with server() as cluster, Agents(tmp_path, dsn := cluster.dsn("app", "app")) as agents:
        cluster.psql(
            """SELECT recurring.schedule('culprit', sql => 'SELECT pg_sleep(600)'),
                      recurring.schedule('slow', sql => 'SELECT pg_sleep(3)'),
                      recurring.schedule('pulse', '1 second', 'SELECT pg_sleep(0.3)', missed => 'all')""",
            "app",
            "app",
        )
        agents.start("--poll=200ms")

        def kill_until_both_have_ended():
            with suppress(psycopg.OperationalError), psycopg.connect(dsn, autocommit=True) as conn:
                for (pid,) in rows(conn, CULPRIT):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                ended = rows(conn, ENDED)
                return len(ended) == 2 and ended

        assert wait_for(kill_until_both_have_ended, timeout=120) == [("culprit", "failed"), ("slow", "succeeded")]
        states = cluster.psql("SELECT DISTINCT state FROM recurring.runs WHERE job = 'pulse'", "app", "app").split()
        assert "succeeded" in states
        assert "failed" not in states
