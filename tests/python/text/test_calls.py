"""A CALL beside other work is atomic, unless its procedure commits. And SQL from pg_cron keeps its meaning."""

import psycopg
import pytest

from pg_recurring.convert.one_query import as_one_query
from support import rows, value

PROCEDURES = """
    CREATE TABLE summary (n int);
    CREATE SCHEMA "Other";
    CREATE PROCEDURE rebuild() LANGUAGE plpgsql AS $$ BEGIN RAISE 'no COMMIT; here'; /* ; COMMIT; */ END $$;
    CREATE PROCEDURE batches() LANGUAGE plpgsql AS $$ BEGIN LOOP COMMIT; EXIT; END LOOP; END $$;
    CREATE PROCEDURE "Other"."In steps"(n int) LANGUAGE plpgsql AS $$ BEGIN CALL public.batches(); END $$;
    CREATE PROCEDURE "Other"."In steps"() LANGUAGE plpgsql AS $$ BEGIN CALL "Other"."In steps"(1); END $$;
    CREATE PROCEDURE twin() LANGUAGE plpgsql AS $$ BEGIN END $$;
    CREATE PROCEDURE "Other".twin() LANGUAGE plpgsql AS $$ BEGIN COMMIT; END $$;
    CREATE PROCEDURE ping() LANGUAGE plpgsql AS $$ BEGIN CALL pong(); END $$;
    CREATE PROCEDURE pong() LANGUAGE plpgsql AS $$ BEGIN CALL ping(); END $$;
    CREATE PROCEDURE definer() LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN CALL batches(); END $$"""


def test_which_calls_are_transactional(db):
    db.execute(PROCEDURES)
    expected = {
        "CALL rebuild()": False,
        "SET lock_timeout = '1s'; CALL not_there_yet(); RESET ALL": False,
        "SET LOCAL lock_timeout = '1s'; CALL rebuild()": True,
        "DELETE FROM summary; CALL rebuild()": True,
        "CALL rebuild(); CALL twin()": True,
        "DELETE FROM summary; CALL not_there_yet()": True,
        "DELETE FROM summary; CALL ping()": True,
        "DELETE FROM summary; CALL definer()": True,
        "DELETE FROM summary; CALL twin()": True,
        "DELETE FROM summary; CALL public.twin()": True,
        'DELETE FROM summary; CALL "Other".twin()': False,
        "DELETE FROM summary; call /* which? */ BATCHES ()": False,
        'DELETE FROM summary; CALL "Other"."In steps"()': False,
        "DO $$ BEGIN CALL rebuild(); END $$": True,
        "DO $$ BEGIN RAISE DEBUG 'CALL batches()'; END $$": True,
        "DO $$ BEGIN CALL batches(); END $$": False,
    }
    assert {sql: value(db, "SELECT recurring._transactional(%s)", sql) for sql in expected} == expected


@pytest.mark.parametrize("worker", ["work()", "agent"])
def test_a_failed_call_undoes_the_work_before_it(db, agents, worker):
    db.execute(f"{PROCEDURES}; INSERT INTO summary VALUES (1)")
    db.execute("SELECT recurring.enqueue('DELETE FROM summary; CALL rebuild()')")
    db.execute("SELECT recurring.enqueue('DELETE FROM summary; CALL later()')")
    db.execute("CREATE PROCEDURE later() LANGUAGE plpgsql AS $$ BEGIN COMMIT; END $$")
    if worker == "agent":
        agents.once()
    else:
        db.execute("CALL recurring.work()")
    (raised,), (committed,) = rows(db, "SELECT error FROM recurring.runs WHERE state = 'failed' ORDER BY run_id")
    assert raised.startswith("no COMMIT")
    assert "transactional => false" in committed
    assert rows(db, "TABLE summary") == [(1,)]


def send(conn, statements):
    """Sends each by itself, up to the first error, and leaves no transaction open."""
    try:
        for statement in statements:
            conn.execute(statement)
    except psycopg.Error:
        pass
    conn.execute("ROLLBACK")


@pytest.mark.parametrize(("transactional", "left"), [(None, 1), (False, 0)])
def test_a_job_becomes_atomic_when_its_procedure_no_longer_commits(db, transactional, left):
    db.execute(f"{PROCEDURES}; INSERT INTO summary VALUES (1)")
    db.execute("SELECT recurring.enqueue('DELETE FROM summary; CALL batches()', transactional => %s)", [transactional])
    db.execute("CREATE OR REPLACE PROCEDURE batches() LANGUAGE plpgsql AS $$ BEGIN RAISE 'broken'; END $$")
    send(db, value(db, "SELECT recurring.begin_sql(run_id, token) FROM recurring.claim('agent')"))
    assert value(db, "SELECT count(*) FROM summary") == left


COMMANDS = [
    "{0}",
    "{0}; {1}; CALL rebuild()",
    "{0}; CALL batches()",
    "{0}; VACUUM summary",
    "DO $$ BEGIN {0}; CALL twin(); EXECUTE 'SELECT 1'; END $$",
    "{0}; {1}; COMMIT; {2}; SELECT 1 / 0",
    "{0} -- first\n; ROLLBACK; {1}; {2} -- last",
    "{0}; BEGIN; {1}; SELECT 1 / 0; COMMIT",
    "BEGIN; {0}; SAVEPOINT s; {1}; ROLLBACK TO s; COMMIT AND CHAIN; {2}; END;",
    "{0}; COMMIT; BEGIN; {1}",
    "{0}; SELECT '; COMMIT', E'\\'; END', $a$; ABORT $$ $a$ AS \"; END\" /* /* */ ; COMMIT; */; SELECT 1 / 0",
    "{0}; CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; SELECT 1 / 0",
]


def test_a_command_leaves_the_rows_that_it_leaves_as_one_query(db):
    db.execute(PROCEDURES)
    taken = "WITH taken AS (DELETE FROM summary RETURNING n) SELECT array_agg(n ORDER BY n) FROM taken"
    for template in COMMANDS:
        command = template.format(*(f"INSERT INTO summary VALUES ({n})" for n in range(3)))
        send(db, [command])
        expected = value(db, taken)

        options = as_one_query(command)
        sql, transactional = options["sql"], options.get("transactional")
        assert rows(db, "SELECT * FROM recurring._as_one_query(%s)", command) == [(sql, transactional)]
        assert as_one_query(sql) == options
        db.execute("SELECT recurring.enqueue(%s, transactional => %s)", [sql, transactional])
        claimed = "SELECT transactional, recurring.begin_sql(run_id, token) FROM recurring.claim('agent')"
        ((atomic, statements),) = rows(db, claimed)
        send(db, ["BEGIN", *statements, "COMMIT"] if atomic else statements)
        assert value(db, taken) == expected, command
