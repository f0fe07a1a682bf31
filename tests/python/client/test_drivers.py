"""Every kind of connection joins its caller's transaction, and gives the same values and the same errors."""

import asyncio
import subprocess
import sys
from datetime import date, datetime, timedelta, timezone
from enum import Enum
from zoneinfo import ZoneInfo

import psycopg
import pytest

import pg_recurring
from pg_recurring.client import AsyncClient, Client
from pg_recurring.client.statements import Source
from support import rows, value

AWKWARD = 'a\'%s "b" :c $1 \\ {d,e} ü'


def test_calls_join_the_transaction_and_a_refusal_leaves_it_usable(connect, db):
    db.execute("CREATE TABLE orders (id int)")
    caller = connect()
    caller.enqueue("SELECT 'undone'")
    caller.rollback()

    caller.execute("INSERT INTO orders VALUES (1)")
    caller.enqueue("SELECT 'kept'")
    with pytest.raises(pg_recurring.NotFound, match="absent") as absent:
        caller.pause("absent")
    assert (absent.value.sqlstate, absent.value.field) == ("42704", "name")
    with pytest.raises(pg_recurring.InvalidValue) as invalid:
        caller.apply("s", {"a": {"sql": "SELECT 1", "schedule": "0 25 * * *"}})
    assert (invalid.value.job, invalid.value.field, bool(invalid.value.hint)) == ("a", "schedule", True)
    with pytest.raises(pg_recurring.InvalidValue):
        caller.enqueue("SELECT 1", priority=2**40)
    assert value(db, "SELECT count(*) FROM recurring.runs") == 0
    caller.commit()

    assert rows(db, "SELECT sql FROM recurring.runs") == [("SELECT 'kept'",)]
    assert rows(db, "SELECT id FROM orders") == [(1,)]


def test_times_have_the_connections_offset_and_differ_by_elapsed_time(connect):
    caller = connect(autocommit=True)
    caller.execute("SET TimeZone = 'Europe/Berlin'")
    first, second = caller.occurrences("30 * * * *", after=datetime(2037, 10, 25, tzinfo=timezone.utc), max_count=2)
    assert (first.isoformat(), second.isoformat()) == ("2037-10-25T02:30:00+02:00", "2037-10-25T02:30:00+01:00")
    assert second - first == timedelta(hours=1)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("2037-01-01 00:00:00.12Z", datetime(2037, 1, 1, microsecond=120_000)),
        ("1850-01-01Z", datetime(1850, 1, 1)),
        ("infinity", datetime.max),
        ("-infinity", datetime.min),
    ],
)
def test_unusual_times_are_read(db, written, read):
    db.execute("SET TimeZone = 'Europe/Berlin'")
    client = Client(db)
    time = client._send(Source("unnest(ARRAY[%s::timestamptz])", [written]).value(datetime))
    assert time == read.replace(tzinfo=timezone.utc)


def test_values_arrive_and_come_back_in_autocommit(connect, db, cluster):
    caller = connect(autocommit=True)
    start = datetime(2037, 2, 1, 9, 0, 0, 120, ZoneInfo("America/New_York"))
    given = {"args": {AWKWARD: [1, None]}, "start_at": start, "timeout": timedelta(days=1, microseconds=1)}
    caller.set_calendar(AWKWARD, [date(2037, 1, 2)])
    caller.schedule(AWKWARD, timedelta(minutes=90), handler=AWKWARD, time_zone=start.tzinfo, paused=False, **given)
    job = caller.job(AWKWARD)
    assert {key: getattr(job, key) for key in given} == given
    assert (job.description, job.time_zone, job.paused) == ("Every 90 minutes", "America/New_York", False)
    assert caller.calendars()[0].dates == [date(2037, 1, 2)]
    assert caller.role() == "app"

    run_id = caller.run_now(AWKWARD)
    [claim] = caller.claim("me", handlers=[AWKWARD, "other"], lease="1 minute")
    assert claim.scheduled_local == claim.scheduled_for.astimezone(start.tzinfo).replace(tzinfo=None)
    assert caller.heartbeat("me", [claim.token]) == []
    caller.complete(run_id, claim.token)
    with pytest.raises(pg_recurring.WrongState):
        caller.complete(run_id, claim.token)
    caller.enqueue("SELECT 1")
    caller.work()
    assert rows(db, "SELECT state FROM recurring.runs") == [("succeeded",)] * 2
    with pytest.raises(pg_recurring.NotInstalled):
        connect(dsn=cluster.dsn("postgres")).jobs()


DJANGO = """
import sys
import django
from django.conf import settings
from psycopg.conninfo import conninfo_to_dict

where = conninfo_to_dict(sys.argv[1])
if sys.argv[2] == "psycopg2":
    sys.modules["psycopg"] = None  # Django then cannot import it.
database = {"ENGINE": "django.db.backends.postgresql", "NAME": where.pop("dbname"), "OPTIONS": where}
settings.configure(DATABASES={"default": database})
django.setup()

from django.db import connection, connections, transaction
from pg_recurring import Client, NotFound

with transaction.atomic():
    Client(connection).enqueue("SELECT 'undone'")
    transaction.set_rollback(True)
with transaction.atomic():
    connection.cursor().execute("INSERT INTO orders VALUES (1)")
    transaction.on_commit(lambda: print("committed"))
    try:
        Client(connection).pause("absent")
    except NotFound as error:
        print(error.field)
connection.close()
print(Client(connections["default"]).runs(), connection.Database.__name__)
"""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_catching_a_refusal_inside_atomic_keeps_the_other_writes(db, dsn, driver):
    db.execute("CREATE TABLE orders (id int)")
    printed = subprocess.check_output([sys.executable, "-c", DJANGO, dsn, driver], text=True)
    assert printed.split() == ["name", "committed", "[]", driver]
    assert rows(db, "SELECT id FROM orders") == [(1,)]


def test_a_refusal_does_not_undo_a_call_that_another_task_made_meanwhile(db, dsn):
    async def main():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            calls = [call for _ in range(5) for call in (AsyncClient(conn).enqueue, AsyncClient(conn).pause)]
            return await asyncio.gather(*(call("SELECT 1") for call in calls), return_exceptions=True)

    assert [type(result) for result in asyncio.run(main())] == [int, pg_recurring.NotFound] * 5
    assert value(db, "SELECT count(*) FROM recurring.runs") == 5


def test_a_call_that_is_given_up_leaves_the_transaction_usable(db, dsn):
    Client(db).schedule("a", "@daily", "SELECT 1")

    async def main():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            await AsyncClient(conn).enqueue("SELECT 1")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(AsyncClient(conn).unschedule("a"), 0.3)

    with db.transaction():
        Client(db).pause("a")
        asyncio.run(main())
    assert value(db, "SELECT count(*) FROM recurring.runs") == 1


def test_python_values_stand_for_text(db):
    class Queue(str, Enum):
        SLOW = "slow"

    client = Client(db)
    client.schedule(
        "a", timedelta(days=1), "SELECT 1", queue=Queue.SLOW, time_zone=timezone(-timedelta(hours=3.5), "x")
    )
    client.apply("s", {"b": {"schedule": timedelta(seconds=90), "sql": "SELECT 1", "time_zone": timezone.utc}})
    assert [(job.schedule, job.queue, job.time_zone) for job in client.jobs()] == [
        ("24 hours", "slow", "-03:30"),
        ("1 minute 30 seconds", "default", "UTC"),
    ]
    with pytest.raises(pg_recurring.InvalidValue, match="handler cannot be a builtin_function"):
        client.enqueue(handler=print)
    with pytest.raises(TypeError, match="did you mean 'max_attempts'"):
        client.enqueue("SELECT 1", max_attemps=2)


def test_what_is_not_a_connection_is_named(db, dsn):
    with pytest.raises(TypeError, match=r"needs pg_recurring\.Client"):
        AsyncClient(db)
    with pytest.raises(TypeError, match="str is not a connection"):
        Client(dsn)


def test_no_driver_is_imported_before_it_is_used():
    script = "import sys, pg_recurring.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"psycopg", "psycopg2", "asyncpg", "django", "sqlalchemy"}.isdisjoint(loaded)


def test_psycopg_in_pipeline_mode(dsn):
    with psycopg.connect(dsn) as conn, conn.pipeline():
        client = Client(conn)
        assert client.run(client.enqueue("SELECT 1")).sql == "SELECT 1"


def test_psycopg_without_a_client_encoding(dsn):
    with psycopg.connect(dsn, client_encoding="SQL_ASCII") as conn:
        Client(conn).schedule("ü", "@daily", "SELECT 1")
        [job] = Client(conn).jobs()
        assert (job.name, job.paused, job.grace) == ("ü", False, timedelta(minutes=5))
