"""What a SQL job must not do to others, and what others' actions must do to one that has not begun."""

import psycopg
import pytest

from agents import enqueue, finished, outcomes, run_row, sleeping_backend
from support import rows, value, wait_for

QUICK = "INSERT INTO effects (what) VALUES (recurring.run_id())"
WAIT_FOR_GATE = "pg_advisory_xact_lock_shared(1)"
AT_THE_GATE = "SELECT array_agg(pid) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"
CLAIM_ALL = "SELECT array_agg(run_id), array_agg(token) FROM recurring.claim('a', 1, spare => 9)"


def test_a_long_job_holds_no_lock_on_our_tables(agents, db, dsn, dbname, effects):
    look = f"INSERT INTO effects (what) SELECT recurring.args() FROM (SELECT recurring.args(), {WAIT_FOR_GATE}) s"
    db.execute("SELECT pg_advisory_lock(1)")
    runs = [enqueue(db, sql, args=1) for sql in (look, f"SELECT recurring.scheduled_for(); {look}")]
    agents.start()
    backends = wait_for(lambda: len(pids := value(db, AT_THE_GATE) or []) == 2 and pids)
    locked = """SELECT c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
                WHERE l.pid = ANY (%s) AND c.relnamespace = 'recurring'::regnamespace"""
    assert rows(db, locked, backends) == []

    # This also moves the rows of the running runs.
    for table in ("_runs", "_definitions", "_jobs", "_history"):
        db.execute(f"VACUUM FULL recurring.{table}")
    db.execute("REINDEX SCHEMA recurring")
    assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
    db.execute("SELECT pg_advisory_unlock(1)")
    assert [(finished(db, run).state, run_row(db, run).attempt) for run in runs] == [("succeeded", 1)] * 2
    assert effects() == ["1", "1"]


@pytest.mark.parametrize(
    ("stop", "state"),
    [("cancel({run})", "cancelled"), ("pause('second')", "queued"), ("pause_all()", "queued")],
)
def test_a_stop_within_a_batch_holds_for_its_next_job(db, stop, state):
    """The first job itself does the stopping, so that it commits between the two."""
    db.execute("CREATE SEQUENCE begun")
    db.execute("SELECT recurring.schedule('second', '1 hour', 'SELECT nextval(''begun'')'), recurring.tick()")
    second = value(db, "SELECT run_id FROM recurring.runs")
    first = enqueue(db, f"SELECT recurring.{stop.format(run=second)}", priority=1)
    run_ids, tokens = rows(db, CLAIM_ALL)[0]
    assert run_ids == [first, second]

    def run_both():
        db.execute("CALL recurring.execute_each(%s, %s)", [run_ids, tokens])
        # On a slow machine that call ends after one job.
        db.execute("CALL recurring.execute_each(%s, %s)", [run_ids[1:], tokens[1:]])

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        run_both()
    db.execute("SELECT recurring.tick()")
    assert (run_row(db, first).state, run_row(db, second).state, outcomes(db, second)) == ("succeeded", state, None)
    assert value(db, "SELECT is_called FROM begun") is False


def test_a_frozen_agent_begins_nothing_after_a_pause(agents, db, effects):
    db.execute("SELECT count(recurring.enqueue(%s)) FROM generate_series(1, 4000)", [QUICK])
    db.execute("""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
        BEGIN PERFORM pg_advisory_xact_lock(7) FROM claimed HAVING count(*) > 2; RETURN NULL; END $$;
        CREATE TRIGGER stall AFTER INSERT ON recurring._leases REFERENCING NEW TABLE AS claimed
            EXECUTE FUNCTION stall();
        SELECT pg_advisory_lock(7)""")
    agent = agents.start("--concurrency=1")
    running = "SELECT count(*) FROM recurring.runs WHERE finished_at IS NULL AND state = 'running'"
    wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    agent.freeze()
    db.execute("SELECT pg_advisory_unlock(7)")
    wait_for(lambda: value(db, running) > 2)
    db.execute("SELECT recurring.pause_all()")
    done = len(effects())
    agent.thaw()
    wait_for(lambda: value(db, running) == 0)
    assert len(effects()) == done
    db.execute("SELECT recurring.resume_all()")
    wait_for(lambda: len(effects()) == 4000)
    assert rows(db, "SELECT outcome, count(*) FROM recurring.attempts GROUP BY 1") == [("succeeded", 4000)]


def test_a_job_of_several_statements_does_not_begin_after_a_cancel(db):
    run = enqueue(db, "SELECT 1; SELECT 2")
    (run_id,), (token,) = rows(db, CLAIM_ALL)[0]
    db.execute("SELECT recurring.cancel(%s)", [run])
    assert value(db, "SELECT recurring.begin_sql(%s, %s)", run_id, token) is None


@pytest.mark.parametrize(("stop", "state"), [("cancel({run})", "cancelled"), ("pause_all()", "queued")])
def test_execute_does_not_begin_after_a_stop(db, stop, state):
    run = enqueue(db, "SELECT 1")
    _, (token,) = rows(db, CLAIM_ALL)[0]
    db.execute(f"SELECT recurring.{stop.format(run=run)}")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="before it began"):
        db.execute("SELECT recurring.execute(%s, %s)", [run, token])
    db.execute("SELECT recurring.release(%s, %s, started => false), recurring.tick()", [run, token])
    assert run_row(db, run).state == state


def test_a_batch_records_what_execute_records(db):
    """The batch has its own, flat copy of the statements that finish a run."""
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2030-01-01 00:00Z'")
    db.execute("SELECT recurring.schedule('j', '@manual', 'SELECT 1', overlap => 'allow')")
    db.execute("SELECT recurring.run_now('j', '[1]') FROM generate_series(1, 2)")
    run_ids, tokens = rows(db, CLAIM_ALL)[0]
    db.execute("CALL recurring.execute_each(%s, %s)", [run_ids[:1], tokens[:1]])
    db.execute("SELECT recurring.execute(%s, %s)", [run_ids[1], tokens[1]])
    for table in ("_history", "_wakeups"):
        query = f"SELECT to_jsonb(t) - '{{run_id,token,ordinal}}'::text[] FROM recurring.{table} t WHERE token = %s"
        by_batch, by_execute = (rows(db, query, token) for token in tokens)
        assert by_batch == by_execute != []


def test_our_functions_stay_out_of_an_errors_context(agents, db):
    db.execute("CREATE FUNCTION mine() RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM 1 /\n0; END'")
    texts = ["SELECT 1 / 0", "SELECT mine()", "SELECT 1; SELECT mine()", "DO 'BEGIN PERFORM recurring.retry(0); END'"]
    plain, single, several, ours = [enqueue(db, text) for text in texts]
    agents.once()
    assert run_row(db, plain).error == "division by zero"
    context = 'CONTEXT: SQL statement "SELECT 1 /\n0"\nPL/pgSQL function mine() line 1 at PERFORM'
    assert run_row(db, single).error == run_row(db, several).error == f"division by zero\n{context}"
    assert run_row(db, ours).error.endswith(
        'CONTEXT: SQL statement "SELECT recurring.retry(0)"\nPL/pgSQL function inline_code_block line 1 at PERFORM'
    )


def test_notices_of_a_running_job_can_be_read(agents, db):
    noisy = "DO $$ BEGIN RAISE NOTICE 'so far'; PERFORM pg_advisory_xact_lock_shared(1); END $$"
    db.execute("SELECT pg_advisory_lock(1)")
    runs = [enqueue(db, noisy), enqueue(db, f"SELECT 1; {noisy}"), enqueue(db, noisy, transactional=False)]
    agents.start("--poll=50ms")
    wait_for(lambda: all("NOTICE: so far" in (run_row(db, run).output or "") for run in runs))
    db.execute("SELECT pg_advisory_unlock(1)")
    for run in runs:
        wait_for(lambda run=run: finished(db, run).output.count("so far") == 1)


def test_an_idle_agent_holds_one_connection_and_opens_the_next_in_time(agents, db):
    others = """SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
    agents.start()
    wait_for(lambda: value(db, others) == 1)
    opened = "SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid())"
    db.execute(f"CREATE TABLE opened AS {opened} LIMIT 0")
    run = value(db, "SELECT recurring.enqueue(%s, run_at => now() + '2 s')", f"INSERT INTO opened {opened}")
    assert finished(db, run).scheduled_for > value(db, "TABLE opened") > run_row(db, run).enqueued_at
    wait_for(lambda: value(db, others) == 1)


def test_work_records_why_its_call_was_cancelled(db, dsn):
    with psycopg.connect(dsn, autocommit=True) as worker:
        warnings = []
        worker.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        worker.execute("SET statement_timeout = '2s'")
        run = enqueue(db, "SELECT pg_sleep(60)")
        with pytest.raises(psycopg.errors.QueryCanceled):
            worker.execute("CALL recurring.work()")
    assert "whole call" in warnings[0]
    assert "statement timeout" in value(
        db, "SELECT coalesce(output, error) FROM recurring.attempts WHERE run_id = %s", run
    )


STUBBORN = "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$"


@pytest.fixture
def login(admin, dbname):
    """A role that logs in and then acts as app."""
    admin.execute(f"CREATE ROLE login_{dbname} LOGIN NOINHERIT IN ROLE app; ALTER ROLE login_{dbname} SET role = app")
    yield f"login_{dbname}"
    admin.execute(f"DROP ROLE login_{dbname}")


@pytest.mark.parametrize("transactional", [True, False])
def test_at_the_connection_limit_a_job_that_traps_the_cancel_is_ended(
    agents, cluster, db, admin, dbname, login, transactional
):
    admin.execute(f"ALTER ROLE {login} CONNECTION LIMIT 2")
    run = enqueue(db, STUBBORN, timeout="1 s", transactional=transactional)
    agents.start("--lease=4s", dsn=cluster.dsn(dbname, login))
    backend = sleeping_backend(admin)
    wait_for(lambda: run_row(db, run).finished_at, timeout=20)
    assert outcomes(db, run) == ["timed_out"]
    assert value(admin, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend) == 0


@pytest.mark.parametrize("by_option", [False, True])
def test_the_agents_role_survives_each_reset(agents, cluster, db, admin, dbname, login, effects, by_option):
    if by_option:
        admin.execute(f"ALTER ROLE {login} RESET role")
    look = "INSERT INTO effects (what) VALUES (current_user)"
    leave = "SELECT set_config('role', 'none', false)"
    for sql, transactional in [(leave, True), (f"SELECT 1; {leave}", True), (leave, False), ("VACUUM effects", False)]:
        enqueue(db, sql, transactional=transactional)
        enqueue(db, look)
    options = " options='-c role=app'" if by_option else ""
    agents.once("--concurrency=1", dsn=cluster.dsn(dbname, login) + options)
    assert effects() == ["app"] * 4
    assert rows(db, "SELECT DISTINCT state FROM recurring.runs") == [("succeeded",)]


def test_a_roles_lock_timeout_does_not_fail_a_job_that_waits_for_our_tables(agents, db, dsn, admin, dbname):
    admin.execute(f"ALTER ROLE app IN DATABASE {dbname} SET lock_timeout = '50ms'")
    gate = f"SELECT set_config('lock_timeout', '0', true), {WAIT_FOR_GATE}"
    db.execute("SELECT pg_advisory_lock(1)")
    runs = [enqueue(db, gate), enqueue(db, f"SELECT 1; {gate}")]
    agents.start()
    backends = wait_for(lambda: len(pids := value(db, AT_THE_GATE) or []) == 2 and pids)
    with psycopg.connect(dsn) as upkeep:
        upkeep.execute("SET lock_timeout = 0; LOCK recurring._history")
        db.execute("SELECT pg_advisory_unlock(1)")
        waited = """SELECT count(*) FROM pg_locks
                    WHERE pid = ANY (%s) AND relation IS NOT NULL AND waitstart < now() - interval '200 ms'"""
        wait_for(lambda: value(db, waited, backends) == 2, timeout=20)
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["succeeded"]] * 2


def test_a_single_statement_that_hides_and_traps_the_cancel_is_ended(agents, route, db):
    run = enqueue(db, STUBBORN.replace("BEGIN LOOP", "BEGIN SET application_name = 'incognito'; LOOP"), timeout="1 s")
    agents.start("--lease=2s", dsn=route)
    backend = sleeping_backend(db)
    assert outcomes(db, finished(db, run).run_id) == ["timed_out"]
    assert value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend) == 0
