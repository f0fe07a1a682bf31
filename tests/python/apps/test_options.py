"""The options of an App, as they reach the database and a type checker."""

import asyncio
import subprocess
import sys
from datetime import timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest

from pg_recurring import App, Client, RecurringError
from pg_recurring.config import apply_configs
from support import rows
from tools.cluster import PROJECT

TYPED = """
from datetime import timedelta
from zoneinfo import ZoneInfo
from pg_recurring import App, Retry, Run

app = App("shop", reuse=False, time_zone=ZoneInfo("Europe/Berlin"), max_attempts=2)
App("shop", max_attemps=2)  # wrong

@app.job(timedelta(hours=1), missed="all", timeout=timedelta(minutes=1), after=["a", "b"])
async def good(run: Run) -> int:
    await run.async_connection.execute("SELECT 1")
    raise Retry(after=30)

app.job("@daily", max_attemps=3)  # wrong
app.job("@daily", missed="al")  # wrong
app.handler(queue="mail", timeout="1 minute")
app.handler(missed="all")  # wrong
app.enqueue(None, good, {"user": 42}, priority=1)
app.enqueue(None, good, priority="high")  # wrong
app.job("@daily")(len)  # wrong
"""


def first(run):
    pass


def second(run):
    pass


def third(run):
    pass


def test_mypy_catches_wrong_options(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "typed.py"]
    report = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if "typed.py" in line and ": error:" in line}
    assert found == {number for number, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}, report


def test_a_misspelt_option_is_refused_at_once():
    app = App("shop")
    app.handler()(first)
    for mistake in (App, app.job, app.handler, lambda _, **options: app.enqueue(None, first, **options)):
        with pytest.raises(TypeError, match="did you mean 'max_attempts'"):
            mistake("@daily", max_attemps=3)
    with pytest.raises(RecurringError, match="has no handler 'second'"):
        app.enqueue(None, second)


def test_an_enqueued_run_takes_the_calls_options_then_the_handlers_then_the_apps(db, dsn):
    app = App("shop", queue="shop", priority=7, timeout="1 hour", missed="all", transactional=True)
    app.handler(priority=8, timeout=timedelta(minutes=2))(first)
    app.job("@daily", name="nightly", queue="night")(second)

    async def enqueue_async():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            await app.enqueue_async(conn, "first", 3, priority=9, transactional=False)

    app.enqueue(db, first, 1)
    app.enqueue(db, second, 2)
    asyncio.run(enqueue_async())
    with db.transaction(force_rollback=True):
        app.enqueue(db, first, 4)
    claims = Client(db).claim("test", 9)
    assert [(each.args, each.handler, each.queue, each.timeout.seconds, each.transactional) for each in claims] == [
        (2, "nightly", "night", 3600, True),
        (1, "first", "shop", 120, True),
        (3, "first", "shop", 120, False),
    ]


def test_jobs_and_queues_reach_the_database(db):
    app = App("shop", time_zone=ZoneInfo("Europe/Berlin"), transactional=True)
    app.queue("heavy", max_running=2)
    app.job(timedelta(days=1), start_within=timedelta(hours=3), pause_on_failure=True, queue="heavy")(first)
    app.job(after="first", keep_history="7 days")(second)
    app.job(after=["first", "second"])(third)
    apply_configs(db, [app.config()])
    columns = "start_within::text, pause_on_failure, keep_history::text, after, after_all, time_zone, transactional"
    assert rows(db, f"SELECT {columns} FROM recurring.jobs ORDER BY name") == [
        ("03:00:00", True, None, None, None, "Europe/Berlin", True),
        (None, False, "168:00:00", "first", None, "Europe/Berlin", True),
        (None, False, None, None, ["first", "second"], "Europe/Berlin", True),
    ]
    assert rows(db, "SELECT max_running FROM recurring.queues WHERE name = 'heavy'") == [(2,)]
    assert {handler.reuse for handler in app.config().handlers.values()} == {True}


def test_reuse_reaches_the_handlers():
    app = App("shop", reuse=False)
    app.handler()(first)
    assert not app.config().handlers["first"].reuse
