"""pg_recurring.testing."""

from datetime import datetime, timedelta, timezone

import psycopg
import pytest

from pg_recurring import App, Client, RecurringError, Retry
from pg_recurring.testing import InlineAgent, make_run, reset
from support import rows, value

MIDNIGHT = datetime(2020, 1, 1, tzinfo=timezone.utc)
HOUR = timedelta(hours=1)
app = App("shop")


@app.job("0 2 * * *", max_attempts=2, transactional=True, on_failure="page")
def extract(run):
    run.connection.execute("INSERT INTO effects VALUES (%s)", [run.attempt])
    if run.attempt == 1:
        raise Retry(after=HOUR)
    return {"rows": 3}


@app.job(after="extract")
async def report(run):
    print(run.upstream_results, run.previous_scheduled_for.date())


@app.job("@manual")
def page(run):
    pass


@app.handler()
def broken(run):
    with run.connect() as conn:
        conn.execute("INSERT INTO effects VALUES (9)")
    run.connection.execute(run.args) if run.args else {}["region"]


@pytest.fixture(params=["autocommit", "in a transaction"])
def conn(request, db, dsn):
    db.execute("CREATE TABLE effects (n integer)")
    conn = psycopg.connect(dsn, autocommit=request.param == "autocommit")
    yield conn
    conn.close()
    if request.param != "autocommit":
        assert rows(db, "SELECT n FROM effects UNION ALL SELECT run_id FROM recurring.runs") == []


def test_make_run():
    run = make_run({"when": MIDNIGHT, "pair": (1, 2)}, scheduled_for=MIDNIGHT, time_zone="+05:30", last_result=4)
    assert run.args == {"when": "2020-01-01T00:00:00+00:00", "pair": [1, 2]}
    assert (run.scheduled_local, run.last_result, run.upstream_results) == (datetime(2020, 1, 1, 5, 30), 4, {})
    with pytest.raises(RecurringError, match="no database"):
        run.connect()


def test_make_run_works_on_the_tests_connection(conn):
    conn.execute("SELECT 1")
    extract(make_run(attempt=2, connection=conn))
    assert rows(conn, "SELECT n FROM effects") == [(2,)]


@pytest.mark.parametrize("nothing", [None, "", " ", "postgresql://", "postgresql+psycopg://", "user=app"])
def test_the_environments_database_is_never_used(nothing, dsn, monkeypatch):
    monkeypatch.setenv("PG_RECURRING_DSN", dsn)
    for use in (reset, InlineAgent):
        with pytest.raises(RecurringError, match="cannot test on"):
            use(nothing)


def test_retries_pipelines_and_sql_follow_the_clock(conn):
    with InlineAgent(conn, app, start=MIDNIGHT) as agent:
        assert agent.run_due(MIDNIGHT + HOUR) == []
        assert [run.state for run in agent.run_due(MIDNIGHT + 2 * HOUR)] == ["retrying"]
        extracted, reported = agent.run_due(MIDNIGHT + 3 * HOUR)
        assert (extracted.result, reported.output) == ({"rows": 3}, "{'extract': {'rows': 3}} 2019-12-31\n")
        for transactional in (True, False):
            Client(conn).enqueue(
                "INSERT INTO effects VALUES (recurring.args()::int)", args=5, transactional=transactional
            )
        assert [run.state for run in agent.run_due()] == ["succeeded"] * 2
        assert rows(conn, "SELECT n FROM effects ORDER BY 1") == [(2,), (5,), (5,)]
        with pytest.raises(RecurringError, match="cannot go back"):
            agent.run_due(MIDNIGHT)


def test_an_error_is_recorded_and_raised(conn):
    with InlineAgent(conn, app) as agent:
        run_id = app.enqueue(conn, broken)
        with pytest.raises(KeyError):
            agent.run_due()
        assert Client(conn).run(run_id).error == "KeyError: 'region'"
        assert rows(conn, "SELECT n FROM effects") == [(9,)]
    with InlineAgent(conn, app, raise_errors=False) as agent:
        app.enqueue(conn, broken, "SELECT 1/0")
        assert [run.error for run in agent.run_due()] == ["DivisionByZero: division by zero"]


def test_nothing_is_left_for_the_next_test(conn):
    client = Client(conn)
    for _ in range(2):
        with InlineAgent(conn, app, start=MIDNIGHT, raise_errors=False) as agent:
            client.set_calendar("bank", ["2020-05-01"])
            client.schedule("other", "@daily", "SELECT 1", except_calendar="bank")
            client.set_queue("default", max_running=1)
            client.enqueue("SELECT 1", key="done")
            client.enqueue("SELECT 1/0", key="failed")
            client.enqueue("SELECT 1", key="waiting", run_at=MIDNIGHT + 999 * HOUR)
            assert len(agent.run_due(MIDNIGHT + 2 * HOUR)) == 3
            client.pause_all()
        for view in ("jobs", "runs", "attempts", "skips", "calendars", "queues"):
            assert value(conn, f"SELECT count(*) FROM recurring.{view}") == 0, view
        assert value(conn, "SELECT current_setting('recurring.now')") == ""


def test_the_reset_needs_the_test_clock_and_spares_other_roles(db, admin):
    for conn in (db, admin):
        conn.execute("SELECT recurring.schedule('nightly', '@daily', 'SELECT 1')")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="the test clock is off"):
        admin.execute("SELECT recurring.reset_test_data()")
    reset(admin)
    assert rows(admin, "SELECT owner FROM recurring.jobs") == [("app",)]


def test_a_made_run_has_the_last_success_that_it_is_given():
    yesterday = make_run().scheduled_for - 24 * HOUR
    assert make_run().last_succeeded_for is None
    assert make_run(last_succeeded_for=yesterday).last_succeeded_for == yesterday
