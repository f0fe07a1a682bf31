"""App: with --app, and inside an application's own processes."""

import subprocess
import sys

import pytest

from agents import enqueue, run_row
from pg_recurring import App, ConfigError, NotInstalled, RecurringError
from support import rows

JOBS = """
import datetime
from pg_recurring import App

app = App(source="billing", time_zone="Europe/Berlin")

@app.job("1 hour", missed="all", timeout=datetime.timedelta(minutes=5), args={"n": 1})
def report(run):
    print(run.job, run.time_zone, run.args)

@app.handler()
def remind(run):
    print("reminded", run.args)
"""
# As under gunicorn --preload: the module starts the agent on import, and each forked worker starts one again.
SERVER = """
import os, sys, time
import psycopg

app.start(os.environ["DSN"])

def wait_until(query):
    with psycopg.connect(os.environ["DSN"], autocommit=True) as conn:
        while not conn.execute(query).fetchone()[0]:
            time.sleep(0.02)

if __name__ == "__main__":
    workers = []
    for _ in range(2):
        workers.append(os.fork())
        if not workers[-1]:
            app.start(os.environ["DSN"])
            app.start(os.environ["DSN"])
            wait_until("SELECT count(*) > 0 FROM recurring.runs WHERE handler = 'remind' AND state = 'succeeded'")
            sys.exit()
    wait_until("SELECT count(*) = 3 FROM recurring.agents WHERE alive")
    wait_until("SELECT recurring.enqueue(handler => 'remind', args => '7')")
    assert [os.waitpid(worker, 0)[1] for worker in workers] == [0, 0]
    wait_until("SELECT count(*) = 1 FROM recurring.agents WHERE alive")
"""


def nothing(run):
    pass


def test_the_agent_runs_an_app(agents, db, tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    reminder = enqueue(db, handler="remind", args=42)
    agents.once("--app=jobs:app")
    assert rows(db, "SELECT name, source, missed, timeout::text FROM recurring.jobs") == [
        ("report", "billing", "all", "00:05:00")
    ]
    assert rows(db, "SELECT output FROM recurring.runs WHERE job = 'report'") == [("report Europe/Berlin {'n': 1}\n",)]
    assert run_row(db, reminder).output == "reminded 42\n"


def test_forked_workers_each_start_an_agent_and_stop_it_at_exit(db, dsn, tmp_path):
    (tmp_path / "server.py").write_text(JOBS + SERVER)
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "server.py"],
        cwd=tmp_path,
        env={"DSN": dsn},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert rows(db, "SELECT handler, state, attempt FROM recurring.runs ORDER BY 1") == [
        ("remind", "succeeded", 1),
        ("report", "succeeded", 1),
    ]
    assert rows(db, "SELECT * FROM recurring.agents WHERE alive") == []


def test_start_raises_what_keeps_it_from_starting_and_can_be_repeated(cluster, db, dsn):
    bad = App("shop")
    bad.job("61 * * * *")(nothing)
    with pytest.raises(NotInstalled):
        bad.start(cluster.dsn("postgres", "app"))
    with pytest.raises(ConfigError, match="61"):
        bad.start(dsn)
    app = App("shop")
    for _ in range(2):
        app.start(dsn, queues="reports")
        assert rows(db, "SELECT queues FROM recurring.agents WHERE alive") == [(["reports"],)]
        app.stop()
        assert rows(db, "SELECT * FROM recurring.agents WHERE alive") == []


def test_what_a_child_process_could_not_find_is_refused(monkeypatch):
    app = App("shop")
    assert app.job("@daily")(nothing) is nothing
    with pytest.raises(RecurringError, match="used twice"):
        app.job("@hourly")(nothing)
    with pytest.raises(RecurringError, match="cannot be a job"):
        app.job("@daily")(lambda run: None)
    with pytest.raises(RecurringError, match="needs a schedule"):
        app.job(nothing)
    assert list(app.config().jobs) == ["nothing"]
    monkeypatch.setitem(globals(), "nothing", print)
    with pytest.raises(RecurringError, match="does not lead to"):
        app.config()


def page(run):
    pass


def test_defaults_give_way_as_in_a_file(db, dsn):
    app = App("shop", time_zone="Europe/Berlin", on_failure="page")
    app.job("0 7 * * * Asia/Tokyo")(nothing)
    app.job("@manual")(page)
    app.start(dsn)
    app.stop()
    assert rows(db, "SELECT name, time_zone, on_failure FROM recurring.jobs ORDER BY 1") == [
        ("nothing", "Asia/Tokyo", "page"),
        ("page", "Europe/Berlin", None),
    ]
