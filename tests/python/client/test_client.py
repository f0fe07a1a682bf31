import inspect
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from psycopg.rows import dict_row, scalar_row
from psycopg.types.json import Jsonb

import pg_recurring
from pg_recurring import Client
from pg_recurring.base.options import JobOptions, RunOptions
from pg_recurring.client import rows as classes
from pg_recurring.client.values import type_of
from support import rows, value

VIEWS = {
    "jobs": classes.Job,
    "runs": classes.RunRecord,
    "attempts": classes.Attempt,
    "skips": classes.Skip,
    "changes": classes.Change,
    "agents": classes.AgentRecord,
    "joins": classes.Join,
    "versions": classes.Version,
    "queues": classes.Queue,
    "calendars": classes.Calendar,
    "health": classes.HealthProblem,
}


def utc(*parts):
    return datetime(*parts, tzinfo=timezone.utc)


@pytest.fixture
def client(db):
    return Client(db)


def at(client, instant):
    client.configure("test_clock", "on")
    client.conn.execute("SELECT set_config('recurring.now', %s, false)", (instant,))


def test_each_public_function_has_a_method_with_its_arguments(db):
    functions = """
        SELECT proname, coalesce(proargnames[:pronargs], '{}') FROM pg_proc
        WHERE pronamespace = 'recurring'::regnamespace AND NOT starts_with(proname, '_')
    """
    options = {"schedule": JobOptions.__annotations__, "enqueue": RunOptions.__annotations__}
    lacking = {
        name: set(arguments) - {*inspect.signature(getattr(Client, name)).parameters, *options.get(name, ())}
        if hasattr(Client, name)
        else "all"
        for name, arguments in rows(db, functions)
        if name != "unschedule"
    }
    assert {name: missing for name, missing in lacking.items() if missing} == {}


def test_each_argument_is_sent_as_its_type(db):
    arguments = """
        SELECT proname, a.name, a.type::regtype
        FROM pg_proc p, unnest(proargnames, proargtypes::oid[]) a (name, type)
        WHERE pronamespace = 'recurring'::regnamespace AND NOT starts_with(proname, '_') AND a.type IS NOT NULL
    """
    examples = {"boolean": True, "timestamp with time zone": utc(2027, 1, 1)}
    for function, name, kind in rows(db, arguments):
        sent = value(db, "SELECT %s::regtype", type_of(function, name, examples.get(kind)))
        assert sent == ("text" if kind == "name" else kind), (function, name)


def test_several_sources_are_applied_as_one_change(client):
    job = {"report": {"schedule": timedelta(hours=1), "sql": "SELECT"}}
    client.apply("old", job)
    assert [(error.source, error.name) for error in client.check_sources({"new": {"bad": {}}})] == [("new", "bad")]
    client.apply_sources({"old": {}, "new": job})
    client.apply_queue_pauses("new", {"mail": True})
    assert rows(client.conn, "SELECT job_id, source FROM recurring.jobs") == [(1, "new")]
    assert rows(client.conn, "SELECT name FROM recurring.queues WHERE paused") == [("mail",)]
    assert [client.install_cron("UTC"), client.install_cron()] == [True, False]


def test_each_row_class_has_the_columns_of_its_view(db):
    for view, row in VIEWS.items():
        columns = db.execute(f"SELECT * FROM recurring.{view} LIMIT 0").description
        assert set(row.__annotations__) == {column.name for column in columns}, view


@pytest.mark.parametrize(
    "options",
    [
        {"row_factory": dict_row, "cursor_factory": psycopg.ClientCursor},
        {"row_factory": scalar_row, "cursor_factory": psycopg.RawCursor},
        {"options": "-c DateStyle=German -c IntervalStyle=sql_standard -c TimeZone=Asia/Tokyo -c search_path="},
    ],
)
def test_calls_join_the_callers_transaction_on_any_connection(dsn, db, options):
    with psycopg.connect(dsn, **options) as conn:
        client = Client(conn)
        client.enqueue("SELECT 'undone'")
        conn.rollback()
        timeout = timedelta(days=1, seconds=1)
        client.schedule("a'%s", {"time": ["09:00"]}, handler="h", start_at=utc(2037, 2, 1), timeout=timeout)
        job = client.job("a'%s")
        assert (job.next_run_at, job.timeout) == (utc(2037, 2, 1, 9), timeout)
        assert value(db, "SELECT count(*) FROM recurring.jobs") == 0
    assert rows(db, "SELECT name FROM recurring.jobs UNION ALL SELECT sql FROM recurring.runs") == [("a'%s",)]


def test_every_argument_of_schedule_arrives(client):
    client.set_calendar("bank", [date(2037, 1, 1), "2037-12-25"])
    client.schedule("alert", "@manual", "SELECT 1")
    given = {
        "schedule": "0 7 * * *",
        "sql": "SELECT 2",
        "args": {"rate": 0.1},
        "time_zone": "Asia/Tokyo",
        "start_at": utc(2037, 1, 1),
        "end_at": utc(2038, 1, 1),
        "max_runs": 3,
        "missed": "skip",
        "grace": timedelta(minutes=1),
        "overlap": "allow",
        "queue": "slow",
        "priority": 0,
        "max_attempts": 4,
        "retry_delay": timedelta(minutes=2),
        "timeout": timedelta(minutes=3),
        "rerun_lost": False,
        "transactional": False,
        "jitter": timedelta(minutes=4),
        "except_calendar": "bank",
        "on_failure": "alert",
        "paused": True,
        "comment": "",
        "owner": "app",
    }
    job_id = client.schedule("a", **given)
    assert {key: getattr(client.job("a"), key) for key in given} == given
    assert client.calendars()[0].dates == [date(2037, 1, 1), date(2037, 12, 25)]
    assert [client.unschedule(job_id), client.unschedule("a"), client.unschedule("alert")] == [True, False, True]
    assert client.drop_calendar("bank") is True
    assert [change.job for change in client.changes("a")] == ["a"] * len(client.changes("a")) != []


@pytest.mark.parametrize(
    ("args", "stored"),
    [
        (None, None),
        (Jsonb(None), "null"),
        ("text", '"text"'),
        ([Decimal("1.10"), date(2027, 1, 1)], '[1.10, "2027-01-01"]'),
    ],
)
def test_args_are_json(client, db, args, stored):
    client.enqueue(handler="h", args=args)
    assert value(db, "SELECT args::text FROM recurring.runs") == stored


def test_what_is_exported_applies_unchanged(client):
    jobs = {
        "a": {
            "schedule": "@daily",
            "handler": "h",
            "args": Decimal("0.1234567890123456789"),
            "timeout": timedelta(hours=2),
        }
    }
    assert [row.action for row in client.apply("s", jobs, dry_run=True)] == ["created"]
    assert client.jobs() == []
    client.apply("s", jobs)
    assert [row.action for row in client.apply("s", client.export("s"))] == ["unchanged"]
    assert [(error.name, error.field) for error in client.check_jobs("s", {"b": {"sql": "x", "schedule": "?"}})] == [
        ("b", "schedule")
    ]


def test_previews(client):
    at(client, "2027-01-01 00:30Z")
    assert client.occurrences("@hourly", max_count=2) == [utc(2027, 1, 1, 1), utc(2027, 1, 1, 2)]
    assert client.next_occurrence("@daily", time_zone="Asia/Tokyo") == client.instant("2027-01-02", "Asia/Tokyo")
    assert client.next_occurrence("@manual") is None
    assert "07:00" in client.describe("0 7 * * *")
    client.schedule("a", "@hourly", "SELECT 1")
    assert [row.scheduled_for for row in client.upcoming("2 hours")] == [utc(2027, 1, 1, 1), utc(2027, 1, 1, 2)]
    assert [row.scheduled_for for row in client.pending(utc(2027, 1, 1, 3, 30))] == [utc(2027, 1, 1, 3)]


def test_a_worker_can_be_written_with_it(client):
    at(client, "2027-01-01 00:30Z")
    client.schedule("a", "@hourly", handler="h", args=[1], time_zone="+05:30")
    at(client, "2027-01-01 02:30Z")
    client.register("me", handlers=["h"], take_sql=False)
    assert [agent.handlers for agent in client.agents()] == [["h"]]
    assert client.tick("me") == 1
    assert [skip.reason for skip in client.skips("a")] == ["missed"]
    assert client.next_wake("10 seconds") == timedelta(seconds=10)
    assert client.claim("me", handlers=[]) == []

    [claim] = client.claim("me", handlers=["h"])
    assert (claim.job, claim.args, claim.scheduled_local) == ("a", [1], datetime(2027, 1, 1, 8))
    assert client.heartbeat("me", [claim.token]) == []
    client.release(claim.run_id, claim.token, started=False)
    [claim] = client.claim("me")
    client.fail(claim.run_id, claim.token, "broken", "out")
    assert [(attempt.outcome, attempt.error) for attempt in client.attempts(claim.run_id)] == [("failed", "broken")]
    assert "failed" in [problem.problem for problem in client.health()]

    retried = client.retry(claim.run_id)
    [claim] = client.claim("me")
    client.complete(claim.run_id, claim.token, "done")
    assert (client.run(retried).finished, client.run(retried).output) == (True, "done")
    with pytest.raises(pg_recurring.WrongState):
        client.complete(claim.run_id, claim.token)
    client.unregister("me")
    assert not any(agent.alive for agent in client.agents())


def test_a_connection_knows_its_run(client, dsn):
    client.enqueue(handler="h", args={"a": 1}, run_at=utc(2020, 1, 1))
    [claim] = client.claim("me")
    with psycopg.connect(dsn, application_name=f"pg_recurring run {claim.run_id}/1") as conn:
        inside = Client(conn)
        assert (inside.run_id(), inside.args(), inside.scheduled_for()) == (claim.run_id, {"a": 1}, utc(2020, 1, 1))
        assert inside.scheduled_local() == datetime(2020, 1, 1)


def test_sql_runs_and_its_own_error_is_not_renamed(client):
    client.enqueue("SELECT 1 / 0")
    client.enqueue("SELECT 1")
    bad, good = sorted(client.claim("me", 2), key=lambda claim: claim.run_id)
    with pytest.raises(psycopg.errors.DivisionByZero):
        client.execute(bad.run_id, bad.token)
    client.execute(good.run_id, good.token)
    client.add_output(good.run_id, good.token, "a notice")
    assert client.run(good.run_id).output.startswith("a notice")
    last = client.enqueue("SELECT 2")
    client.work()
    assert [run.run_id for run in client.runs(states=["succeeded"])] == [last, good.run_id]
    assert client.prune(keep_rows=0) >= 2
    assert client.runs(states=["succeeded"]) == []


@pytest.mark.parametrize(
    ("call", "kind", "field"),
    [
        (lambda client: client.schedule("b", "0 25 * * *", "x"), "InvalidValue", "schedule"),
        (lambda client: client.enqueue("x", run_at=datetime(2027, 1, 1)), "InvalidValue", "run_at"),
        (lambda client: client.enqueue("x", args=float("nan")), "InvalidValue", "args"),
        (lambda client: client.enqueue("x", priority=2**40), "InvalidValue", None),
        (lambda client: client.enqueue("x\0"), "InvalidValue", None),
        (lambda client: client.pause("absent"), "NotFound", "name"),
        (lambda client: client.job("absent"), "NotFound", None),
        (lambda client: client.apply("s", {"a": {"sql": "x"}}), "InvalidValue", "name"),
        (lambda client: client.drop_calendar("bank"), "Conflict", "name"),
        (lambda client: client.pause_all(owner="pg_monitor"), "NotAllowed", "owner"),
    ],
)
def test_refusals_are_typed(client, call, kind, field):
    client.set_calendar("bank", [])
    client.schedule("a", "@daily", "SELECT 1", except_calendar="bank")
    with pytest.raises(getattr(pg_recurring, kind)) as raised:
        call(client)
    assert raised.value.field == field


def test_access_and_a_missing_installation(client, cluster, dbname, admin):
    admin.execute("CREATE ROLE client_guest LOGIN")
    with psycopg.connect(cluster.dsn(dbname, "client_guest"), autocommit=True) as conn:
        client.grant_access("client_guest")
        Client(conn).enqueue("SELECT 1")
        client.revoke_access("client_guest")
        with pytest.raises(pg_recurring.NotAllowed):
            Client(conn).enqueue("SELECT 1")
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as conn:
        for call in (Client(conn).version, Client(conn).jobs):
            with pytest.raises(pg_recurring.NotInstalled):
                call()


def test_an_error_that_callers_retry_stays_psycopgs(client, dsn):
    client.schedule("a", "@daily", "SELECT 1")
    with psycopg.connect(dsn, options="-c lock_timeout=10") as other, client.conn.transaction():
        client.pause("a")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            Client(other).unschedule("a")


def test_the_calls_that_an_agent_makes_in_bulk(client):
    client.register("me")
    later = client.enqueue("SELECT 1", run_at=datetime.now(timezone.utc) + timedelta(hours=1))
    assert timedelta(minutes=50) < client.upcoming_sql("2 hours").due_in <= timedelta(hours=1)
    client.cancel(later)
    assert [one.source for one in client.offer("me", {"s": {"jobs": {}}})] == ["s"]
    assert [(one.source, one.agents) for one in client.versions()] == [("s", ["me"])]
    for number in range(3):
        client.enqueue(f"SELECT {number}")
    stepwise, recorded, forgotten = client.claim("me", 3)
    assert client.release_others("me", [stepwise.token, recorded.token]) == 1
    outcomes = [{"call": "complete", "run_id": one.run_id, "token": one.token} for one in (recorded, forgotten)]
    assert [(one.token, one.status) for one in client.record_outcomes(outcomes)] == [(forgotten.token, "stale")]
    assert client.begin_sql(stepwise.run_id, stepwise.token) == [stepwise.sql]
    client.end_sql(stepwise.run_id, stepwise.token)
    [again] = client.claim("me")
    assert client.execute_each([again.run_id], [again.token]) >= 1
    assert {run.state for run in client.runs(limit=3)} == {"succeeded"}
