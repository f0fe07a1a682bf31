"""SQL jobs, well-behaved and not: straight to the server, and through PgBouncer."""

import pytest

from agents import enqueue, finished, gone, outcomes, run_row, sleeping_backend
from support import rows, value, wait_for

STUBBORN = "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$"
MESS = """
    CREATE TEMP TABLE effects (what text); PREPARE left_over AS SELECT 1; SELECT pg_advisory_lock(7); LISTEN mess;
    DECLARE kept CURSOR WITH HOLD FOR SELECT 1; SET search_path = pg_catalog; SET TimeZone = 'Asia/Tokyo';
    SET client_encoding = 'LATIN1'; SET ROLE pg_monitor"""
LOOK = """
    INSERT INTO effects (what) SELECT concat_ws(' ', 'é', current_user, current_setting('TimeZone'),
        (SELECT count(*) FROM pg_prepared_statements WHERE from_sql), (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_cursors WHERE name = 'kept'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7))"""


def test_output_has_notices_and_row_counts_and_errors_have_their_details(agents, route, db, effects):
    noisy = enqueue(db, "DO $$ BEGIN RAISE NOTICE 'héllo'; END $$; INSERT INTO effects (what) VALUES ('a'), ('b')")
    bad = enqueue(db, "DO $$ BEGIN RAISE WARNING 'first'; RAISE 'it''s \\ bad' USING HINT = 'mend it'; END $$")
    one_by_one = enqueue(db, "VACUUM effects; VACUUM effects; DELETE FROM effects WHERE false")
    agents.once("--concurrency=1", dsn=route)
    assert run_row(db, noisy).output.startswith("NOTICE: héllo\n")
    assert "2" in run_row(db, noisy).output
    assert run_row(db, bad).error.startswith("it's \\ bad\nHINT: mend it")
    assert run_row(db, bad).output == "WARNING: first\n"
    assert run_row(db, one_by_one).output == "VACUUM\nVACUUM\nDELETE 0\n"
    assert effects() == ["a", "b"]


def test_nothing_that_a_job_leaves_in_its_session_reaches_the_next(agents, route, db, admin, dbname, effects):
    admin.execute(f"GRANT pg_monitor TO app; ALTER ROLE app IN DATABASE {dbname} SET TimeZone = 'Europe/Oslo'")
    cases = [(ending, transactional) for ending in ("", "; SELECT 1 / 0") for transactional in (True, False)]
    messes = []
    for ending, transactional in cases:
        messes.append(enqueue(db, MESS + ending, transactional=transactional))
        enqueue(db, LOOK)
        enqueue(db, LOOK, transactional=False)
    agents.once("--concurrency=1", dsn=route)
    admin.execute("REVOKE pg_monitor FROM app")
    assert [run_row(db, mess).state for mess in messes] == ["succeeded", "succeeded", "failed", "failed"]
    assert effects() == ["é app Europe/Oslo 0 0 0 0"] * 8


def test_statements_of_one_job_share_a_session_and_know_their_run(agents, route, db, effects):
    job = """CREATE TEMP TABLE mine AS SELECT recurring.args() #>> '{}' AS what; SELECT pg_sleep(0.01); VACUUM mine;
             INSERT INTO effects (what) SELECT what FROM mine WHERE what = recurring.args() #>> '{}'"""
    for number in range(12):
        enqueue(db, job, args=number)
    agents.once("--concurrency=2", dsn=route)
    assert sorted(map(int, effects())) == list(range(12))


def test_transaction_control(agents, route, db, effects):
    def add(what):
        return f"INSERT INTO effects (what) VALUES ('{what}')"

    db.execute(
        f"CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$ BEGIN {add('p')}; COMMIT; {add('no')}; ROLLBACK; END $$"
    )
    expected = {
        f"BEGIN; {add('a')}; COMMIT; BEGIN; {add('no')}; ROLLBACK": "succeeded",
        f"BEGIN; SAVEPOINT s; {add('no')}; ROLLBACK TO s; {add('no')}; ROLLBACK /* to */; {add('b')}": "succeeded",
        f"BEGIN; {add('c')}; COMMIT AND CHAIN; {add('no')}; ROLLBACK": "succeeded",
        f"{add('d')}; CALL twice(); CREATE INDEX CONCURRENTLY ON effects (what)": "succeeded",
        f"{add('e')}; VACUUM no_such_table; {add('no')}": "failed",
        f"BEGIN; {add('no')}; SELECT 1 / 0; COMMIT": "failed",
        f"BEGIN; {add('no')}": "failed",
    }
    runs = {sql: enqueue(db, sql) for sql in expected}
    forced = enqueue(db, f"{add('no')}; COMMIT", transactional=True)
    agents.once("--concurrency=1", dsn=route)
    assert {sql: run_row(db, run).state for sql, run in runs.items()} == expected
    assert "inside a transaction" in run_row(db, runs[f"BEGIN; {add('no')}"]).error
    assert run_row(db, forced).state == "failed"
    assert effects() == ["a", "b", "c", "d", "p", "e"]


def test_a_deferred_constraint_fails_the_run(agents, route, db):
    db.execute("CREATE TABLE pairs (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    runs = [enqueue(db, "INSERT INTO pairs VALUES (1), (1)", transactional=kind) for kind in (True, False)]
    agents.once(dsn=route)
    assert [run_row(db, run).error.startswith("duplicate key") for run in runs] == [True, True]
    assert rows(db, "TABLE pairs") == []


def test_huge_results_and_floods_of_notices_take_no_memory(agents, route, db):
    huge = "SELECT repeat('x', 10000) FROM generate_series(1, 15000)"
    flood = "DO $$ BEGIN FOR i IN 1..3000 LOOP RAISE NOTICE '% %', repeat('x', 20000), i; END LOOP; END $$"
    agent = agents.start("--poll=50ms", "--concurrency=2", dsn=route)
    before = agent.resident_megabytes()
    selected = enqueue(db, huge, transactional=False)
    copied = enqueue(db, f"COPY ({huge}) TO STDOUT", transactional=False)
    in_transaction, flooded = enqueue(db, huge), enqueue(db, flood)
    assert finished(db, selected).output == "SELECT 15000\n"
    assert finished(db, copied).output == "COPY 15000\n"
    assert finished(db, in_transaction).state == "succeeded"
    wait_for(lambda: "x 3000\n" in (finished(db, flooded).output or ""))
    assert agent.resident_megabytes(peak=True) < before + 20


def test_copy_from_stdin_fails_instead_of_waiting(agents, route, db, effects):
    runs = [enqueue(db, "COPY effects FROM STDIN", transactional=kind) for kind in (True, False)]
    after = enqueue(db, "SELECT 1")
    agents.once("--concurrency=1", dsn=route)
    assert [run_row(db, run).state for run in [*runs, after]] == ["failed", "failed", "succeeded"]


def test_the_roles_defaults_hold_for_jobs_and_do_not_trouble_the_agent(agents, route, db, admin, dbname, effects):
    defaults = {
        "default_transaction_isolation": "serializable",
        "DateStyle": "German, DMY",
        "IntervalStyle": "iso_8601",
        "TimeZone": "Asia/Kathmandu",
        "search_path": "nowhere",
        "client_encoding": "LATIN1",
        "standard_conforming_strings": "off",
    }
    for name, setting in defaults.items():
        admin.execute(f"ALTER DATABASE {dbname} SET {name} = '{setting}'")
    db.execute("""
        CREATE FUNCTION claiming() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.effects (what) VALUES ('claim: ' || current_setting('transaction_isolation'));
            RETURN NULL;
        END $$;
        CREATE TRIGGER claiming AFTER INSERT ON recurring._leases EXECUTE FUNCTION claiming()""")
    look = "INSERT INTO public.effects (what) SELECT current_setting('transaction_isolation') FROM pg_sleep(0.4)"
    outlives_heartbeats = enqueue(db, look, timeout="1 day")
    command = enqueue(db, handler="when", run_at="2020-02-03 04:05:06Z")
    when = {"command": ["printf", "%s", "€\\ {scheduled_for}"]}
    agents.once("--poll=50ms", dsn=route, handlers={"when": when})
    assert outcomes(db, outlives_heartbeats) == ["succeeded"]
    assert effects() == ["claim: read committed", "serializable"]
    assert run_row(db, command).output == "€\\ 2020-02-03T04:05:06Z"


def test_a_short_statement_timeout_of_the_role_is_for_jobs_only(agents, db, admin, dbname):
    admin.execute(f"ALTER DATABASE {dbname} SET statement_timeout = '300ms'")
    db.execute(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NULL; END'"
    )
    db.execute("CREATE TRIGGER slow AFTER INSERT ON recurring._attempts EXECUTE FUNCTION slow()")
    run = enqueue(db, "SELECT pg_sleep(60)")
    agents.start()
    assert "statement timeout" in finished(db, run).error


def test_a_serialization_failure_is_tried_again(agents, db):
    db.execute("CREATE SEQUENCE tries")
    run = enqueue(db, "DO $$ BEGIN IF nextval('tries') < 3 THEN RAISE serialization_failure; END IF; END $$")
    agents.once()
    assert outcomes(db, run) == ["failed", "failed", "succeeded"]


@pytest.mark.parametrize("transactional", [True, False])
def test_timeout_and_cancel(agents, route, db, effects, transactional):
    sql = "SELECT pg_sleep(60); INSERT INTO effects (what) VALUES ('too late')"
    agents.start("--poll=50ms", "--concurrency=2", dsn=route)
    slow = enqueue(db, sql, timeout="0.2 s", transactional=transactional)
    assert finished(db, slow).error == "timed out after 0.2 s"
    assert finished(db, slow).duration.total_seconds() < 5, "the cancel request did it, not the force after it"
    unwanted = enqueue(db, sql, transactional=transactional)
    sleeping_backend(db)
    db.execute("SELECT recurring.cancel(%s)", [unwanted])
    assert finished(db, unwanted).state == "cancelled"
    assert (outcomes(db, slow), outcomes(db, unwanted), effects()) == (["timed_out"], ["cancelled"], [])


@pytest.mark.parametrize("transactional", [True, False])
def test_sql_that_traps_the_cancel_is_terminated(agents, route, db, transactional):
    agents.start("--poll=50ms", "--lease=2s", dsn=route)
    run = enqueue(db, STUBBORN, transactional=transactional)
    backend = sleeping_backend(db)
    db.execute("SELECT recurring.cancel(%s)", [run])
    assert finished(db, run).state == "cancelled"
    assert value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend) == 0


def test_stubborn_sql_is_found_under_another_application_name(agents, db):
    run = enqueue(db, f"SET application_name = 'incognito'; {STUBBORN}", transactional=False, timeout="0.3 s")
    agent = agents.spawn("--once", "--lease=2s")
    backend = sleeping_backend(db)
    assert agent.wait() == 0
    assert outcomes(db, run) == ["timed_out"]
    assert gone(backend)


def test_no_statement_starts_after_a_trapped_cancel(agents, db, effects):
    trap = "DO $$ BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END $$"
    run = enqueue(db, f"{trap}; INSERT INTO effects (what) VALUES ('too late')", transactional=False, timeout="0.3 s")
    agents.once()
    assert (outcomes(db, run), effects()) == (["timed_out"], [])
