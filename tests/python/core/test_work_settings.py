"""work() honours a setting, leaves the job to an agent, or says that it cannot."""

import psutil
import psycopg
import pytest

from agents import enqueue, run_row
from support import rows, value


@pytest.fixture
def warnings(db):
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    return heard


@pytest.mark.parametrize(
    ("definition", "job"),
    [
        ("", "INSERT INTO seen VALUES (current_setting('app.tenant'))"),
        ("ALTER TABLE seen ALTER what SET DEFAULT current_setting('app.tenant')", "INSERT INTO seen DEFAULT VALUES"),
        ("CREATE VIEW tenant AS SELECT current_setting('app.tenant', true)", "INSERT INTO seen TABLE tenant"),
        (
            "CREATE FUNCTION tenant() RETURNS text LANGUAGE sql AS $$SELECT current_setting('app.tenant')$$",
            "INSERT INTO seen VALUES (tenant())",
        ),
        (
            """ALTER TABLE seen ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
               CREATE POLICY mine ON seen USING (what = current_setting('app.tenant'))""",
            "INSERT INTO seen VALUES ('seven')",
        ),
    ],
)
def test_every_job_gets_the_callers_custom_setting(db, warnings, definition, job):
    db.execute(f"CREATE TABLE seen (what text); {definition}; SET app.tenant = 'seven'")
    for _ in range(3):
        enqueue(db, job)
        enqueue(db, "SET app.tenant = 'eight'")
    db.execute("CALL recurring.work()")
    assert rows(db, "TABLE seen") == [("seven",)] * 3
    assert (value(db, "SHOW app.tenant"), warnings) == ("seven", [])


def test_a_setting_that_it_cannot_find_can_be_named(db):
    db.execute("CREATE TABLE seen (what text); SET app.tenant = 'seven'")
    for _ in range(2):
        enqueue(db, "INSERT INTO seen VALUES (current_setting('app' || '.' || 'tenant'))")
    db.execute("CALL recurring.work(settings => '{app.tenant}')")
    assert rows(db, "TABLE seen") == [("seven",)] * 2


def test_it_warns_of_a_setting_that_it_learns_of_too_late(db, warnings):
    db.execute("SET app.tenant = 'seven'")
    enqueue(db, "SELECT recurring.enqueue(format('SELECT current_setting(%L)', 'app' || '.tenant'))")
    db.execute("CALL recurring.work()")
    assert ["app.tenant" in warning for warning in warnings] == [True]


def test_it_leaves_to_an_agent_what_only_a_client_can_do(db):
    texts = [
        "SET statement_timeout = '10min'; SELECT 1",
        "SET LOCAL statement_timeout = '200ms'; SELECT pg_sleep(1)",
        "SELECT set_config('statement_timeout', '200ms', true); SELECT pg_sleep(1)",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1",
        "COPY (SELECT 1) TO STDOUT",
        "SELECT statement_timestamp()",
        "ANALYZE",
    ]
    left = [enqueue(db, text) for text in texts]
    done = [enqueue(db, text) for text in ("SET lock_timeout = '1s'; SELECT 1", "SET TRANSACTION READ ONLY; SELECT 1")]
    db.execute("CALL recurring.work()")
    assert [run_row(db, run).state for run in left + done] == ["queued"] * len(left) + ["succeeded"] * len(done)
    assert all("agent" in run_row(db, run).waiting_for for run in left)


def test_a_time_limit_that_a_function_sets_is_not_silently_ignored(db, warnings):
    db.execute("CREATE FUNCTION hurry() RETURNS text RETURN set_config('statement_timeout', '1min', true)")
    run = enqueue(db, "SELECT hurry(); SELECT 1")
    db.execute("CALL recurring.work()")
    assert len(warnings) == 1
    assert warnings[0] in run_row(db, run).output


def test_many_statements_cost_in_proportion(db):
    """Counted in the processor's time for that one backend, which other load hardly changes."""
    backend = psutil.Process(db.info.backend_pid)

    def cost_of_each(statements):
        run = enqueue(db, "SELECT 1;" * statements, transactional=True)
        before = sum(backend.cpu_times()[:2])
        db.execute("CALL recurring.work()")
        used = sum(backend.cpu_times()[:2]) - before
        assert run_row(db, run).output.endswith("1 row\n1 row")
        return used / statements

    assert cost_of_each(90_000) < 1.8 * cost_of_each(5000)


def test_the_callers_things_stay_and_a_jobs_go(db):
    def things(name, key):
        return f"""CREATE TEMP TABLE {name} (id serial); CREATE TYPE pg_temp.{name}_type AS (a int);
                   CREATE VIEW pg_temp.{name}_view AS TABLE {name}; DECLARE {name} CURSOR WITH HOLD FOR SELECT;
                   LISTEN {name}; SELECT pg_advisory_lock({key}), pg_advisory_lock_shared(-{key}, {key})"""

    look = """SELECT relname::text FROM pg_class WHERE relnamespace = pg_my_temp_schema()
              UNION ALL SELECT name FROM pg_cursors WHERE is_holdable UNION ALL SELECT pg_listening_channels()
              UNION ALL SELECT concat(classid, objid, mode) FROM pg_locks WHERE pid = pg_backend_pid() AND objsubid > 0
              ORDER BY 1"""
    db.execute(things("mine", 1))
    before = rows(db, look)
    runs = [enqueue(db, things("its", 2) + ending) for ending in ("", "", "; SELECT 1 / 0")]
    db.execute("CALL recurring.work()")
    assert [run_row(db, run).error for run in runs] == [None, None, "division by zero"]
    assert rows(db, look) == before


def test_a_cursor_on_a_temporary_table_does_not_fail_its_job(db):
    db.execute("""CREATE FUNCTION report(OUT c refcursor) LANGUAGE plpgsql
                  AS 'BEGIN CREATE TEMP TABLE r AS SELECT 1; OPEN c FOR TABLE r; END'""")
    run = enqueue(db, "SELECT report()")
    db.execute("CALL recurring.work()")
    assert (run_row(db, run).state, run_row(db, run).error) == ("succeeded", None)


def test_a_setting_that_it_could_not_restore_is_refused_before_any_claim(db, admin):
    run = enqueue(db, "SELECT 1")
    admin.execute("SET log_min_duration_statement = 1000; SET ROLE app")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="log_min_duration_statement"):
        admin.execute("CALL recurring.work()")
    assert run_row(db, run).state == "queued"
