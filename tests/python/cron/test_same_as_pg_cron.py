"""The same statements, sent to a real pg_cron and to our schema "cron", get the same answers."""

from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from agents import Agents
from support import cluster_with_pg_cron, rows, value, wait_for

SCRIPT = [line for line in (Path(__file__).parent / "script.sql").read_text().splitlines() if line[:1].isalpha()]


@pytest.fixture(scope="module")
def server():
    with cluster_with_pg_cron("theirs") as server:
        server.psql("CREATE ROLE app LOGIN; CREATE ROLE bob LOGIN")
        server.psql("CREATE DATABASE theirs OWNER app")
        yield server


@pytest.fixture
def connect(server):
    """Call it for a connection to pg_cron's database and one to ours. The roles have the same rights in both."""
    grants = ("SCHEMA cron", *(f"ALL {kind} IN SCHEMA cron" for kind in ("TABLES", "FUNCTIONS", "SEQUENCES")))
    server.psql("CREATE EXTENSION pg_cron;" + "".join(f"GRANT ALL ON {on} TO app, bob;" for on in grants), "theirs")
    with server.database("app") as ours, ExitStack() as stack:
        server.psql("CREATE EXTENSION pg_recurring", ours, "app")
        server.psql("SELECT recurring.install_cron(), recurring.grant_access('bob')", ours, "app")
        yield lambda user: [
            stack.enter_context(psycopg.connect(server.dsn(name, user), autocommit=True)) for name in ("theirs", ours)
        ]
    server.psql("DROP EXTENSION pg_cron", "theirs")


def answer(conn, statement, *parameters):
    try:
        cursor = conn.execute(statement, parameters or None)
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary
    return cursor.statusmessage, cursor.description and cursor.fetchall()


def test_the_script(connect):
    theirs, ours = ([(statement, answer(conn, statement)) for statement in SCRIPT] for conn in connect("postgres"))
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []
    assert {"XX000", "3D000", "UPDATE 2"} < {status for _, (status, _) in theirs}


COMMANDS = {
    "rows": "SELECT generate_series(1, 3)",
    "error": "SELECT 1 / 0",
    "vacuum": "VACUUM log",
    "two statements": "INSERT INTO log VALUES ('two statements'); SELECT 1",
    "rolled back": "INSERT INTO log VALUES ('rolled back'); SELECT 1 / 0",
    "a call beside other work": "INSERT INTO log VALUES ('beside'); CALL fail()",
    "a lone call": "CALL commit_then_fail()",
    "its own": "BEGIN; INSERT INTO log VALUES ('own'); COMMIT; INSERT INTO log VALUES ('after'); CALL fail()",
    "a commit at the end": "INSERT INTO log VALUES ('at the end'); CALL fail(); COMMIT",
}
TO_WORK_ON = """
    CREATE TABLE log (line text);
    CREATE PROCEDURE fail() LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
    CREATE PROCEDURE commit_then_fail() LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO log VALUES ('lone'); COMMIT; RAISE 'no'; END$$"""
DETAILS = """
    SELECT jobname, d.database = current_database(), d.username, status, start_time <= end_time,
           CASE WHEN jobname = 'rows' OR status = 'failed' THEN split_part(return_message, E'\\n', 1) END
    FROM cron.job_run_details d JOIN cron.job USING (jobid) ORDER BY jobid"""


def test_what_commands_do_and_leave_behind(server, connect, tmp_path):
    """This pg_cron has no intervals, and a restart makes it run jobs sooner than the next minute would."""
    for conn, schedule in zip(connect("app"), ["@reboot", "0 0 29 2 *"], strict=True):
        conn.execute(TO_WORK_ON)
        for name, command in COMMANDS.items():
            conn.execute("SELECT cron.schedule(%s, %s, %s)", (name, schedule, command))
        conn.close()
    server.stop()
    server.start()
    theirs, ours = connect("app")
    ours.execute("SELECT recurring.run_now(jobname) FROM cron.job")
    with Agents(tmp_path, ours.info.dsn) as agents:
        agents.once()
    ended = """SELECT count(*) FROM cron.job_run_details
               WHERE end_time IS NOT NULL AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = job_pid)"""
    wait_for(lambda: value(theirs, ended) == len(COMMANDS))
    assert rows(theirs, "TABLE log ORDER BY 1") == [("lone",), ("own",), ("two statements",)]
    for statement in (
        DETAILS,
        "TABLE log ORDER BY 1",
        "DELETE FROM cron.job_run_details WHERE end_time < now() - interval '7 days'",
        "DELETE FROM cron.job_run_details WHERE status = 'failed'",
        "SELECT cron.unschedule('rows')",
        "SELECT jobid, command FROM cron.job_run_details ORDER BY jobid",
        "DELETE FROM cron.job_run_details WHERE end_time < now()",
        "TABLE cron.job_run_details",
    ):
        assert answer(ours, statement) == answer(theirs, statement), statement
