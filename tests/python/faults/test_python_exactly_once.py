"""A Python handler's writes commit once: with transactional=True, and with its own call of complete."""

import random
from contextlib import suppress

import psutil
import pytest

from agents import Proxy, enqueue, finished, outcomes
from support import rows, value, wait_for

LEASE = "--lease=2s"
HANDLERS = """
import os, time
from pg_recurring import Client

def work(run, conn):
    conn.execute("INSERT INTO effects VALUES (%s)", [run.run_id])
    if run.args == "hang" and run.attempt == 1:
        time.sleep(600)
    conn.execute("SELECT pg_sleep(0.01)")

def transactional(run):
    work(run, run.connection)

def own_complete(run):
    with run.connect() as conn:
        work(run, conn)
        Client(conn).complete(run.run_id, run.token)
    if run.args == "linger":
        while not os.path.exists("enough"):
            time.sleep(0.01)
        print("after the commit")

def careless(run):
    try:
        own_complete(run)
    except Exception as error:
        print(error)

def conflicting(run):
    run.connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    work(run, run.connection)
    if run.attempt < 3:
        with run.connect() as other:
            other.execute("UPDATE counter SET n = n + 1")
    run.connection.execute("UPDATE counter SET n = n + 10")
"""
OPTIONS = {"transactional": {"transactional": True}, "own_complete": {"rerun_lost": True}}


@pytest.fixture
def handlers(db, tmp_path):
    db.execute("CREATE TABLE effects (run_id bigint); CREATE TABLE counter AS SELECT 0 AS n")
    (tmp_path / "once.py").write_text(HANDLERS)
    return {name: {"python": f"once:{name}"} for name in (*OPTIONS, "careless", "conflicting")}


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_an_agent_is_lost_before_the_commit(agents, db, handlers, fault):
    runs = [enqueue(db, handler=way, args="hang", **options) for way, options in OPTIONS.items()]
    lost = agents.start(LEASE, handlers=handlers)
    uncommitted = """
        SELECT count(*) FROM pg_stat_activity
        WHERE query LIKE 'INSERT INTO effects%' AND datname = current_database()"""
    wait_for(lambda: value(db, uncommitted) == 2)
    getattr(lost, fault)()
    agents.start(LEASE, handlers=handlers)
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["lost", "succeeded"]] * 2
    assert rows(db, "SELECT run_id FROM effects ORDER BY 1") == [(run,) for run in runs]


@pytest.mark.parametrize(
    ("loss", "expected"), [("lose_reply", []), ("lose_request", ["lost"]), ("lose_client", ["lost"])]
)
def test_the_connection_breaks_at_the_commit(agents, cluster, db, dsn, handlers, loss, expected):
    run = enqueue(db, handler="transactional", transactional=True)
    with Proxy(cluster) as proxy:
        getattr(proxy, loss)(b"COMMIT; CLOSE ALL")
        agents.once(dsn=proxy.dsn(dsn), handlers=handlers)
        assert proxy.lost.is_set()
    assert outcomes(db, run) == [*expected, "succeeded"]
    assert rows(db, "SELECT run_id FROM effects") == [(run,)]


@pytest.mark.parametrize(("handler", "outcome"), [("own_complete", "failed"), ("careless", "succeeded")])
def test_an_outcome_is_recorded_though_a_broken_connection_still_holds_the_run(
    agents, cluster, db, dsn, handlers, handler, outcome
):
    with Proxy(cluster) as proxy:
        agents.start(dsn=proxy.dsn(dsn), handlers=handlers)
        proxy.lose_client(b"COMMIT\0")
        run = finished(db, enqueue(db, handler=handler)).run_id
        assert proxy.lost.is_set()
    assert (outcomes(db, run), rows(db, "TABLE effects")) == ([outcome], [])


def test_conflicts_are_retried_outside_max_attempts(agents, db, handlers):
    run = enqueue(db, handler="conflicting", transactional=True)
    agents.once(handlers=handlers)
    assert outcomes(db, run) == ["failed", "failed", "succeeded"]
    assert (rows(db, "SELECT run_id FROM effects"), value(db, "SELECT n FROM counter")) == ([(run,)], 12)


def test_a_handler_goes_on_after_its_own_complete(agents, db, tmp_path, handlers):
    agent = agents.start("--poll=0.05s", handlers=handlers)
    run = finished(db, enqueue(db, handler="own_complete", args="linger")).run_id
    # Several heartbeats go by, and none may stop the handler.
    finished(db, enqueue(db, "SELECT pg_sleep(0.3)"))
    (tmp_path / "enough").touch()
    wait_for(lambda: finished(db, run).output == "after the commit\n")
    assert outcomes(db, run) == ["succeeded"]
    assert agent.stop() == 0
    assert "warning" not in agent.log


def test_random_kills_double_nothing(agents, db, handlers):
    """Workers, backends and agents are killed at seeded moments while both kinds of handler write."""
    chance = random.Random(13)
    settings = {"max_attempts": 100, "retry_delay": "0 s"}
    runs = [enqueue(db, handler=way, **options, **settings) for way, options in OPTIONS.items() for _ in range(150)]
    done = "SELECT count(*) FROM recurring.runs WHERE finished_at IS NOT NULL"
    agent = agents.start(LEASE, "--concurrency=3", handlers=handlers)
    for fault in ["worker", "backend"] * 3 + ["agent"] + ["worker", "backend"]:
        target = value(db, done) + chance.randint(5, 20)
        wait_for(lambda target=target: value(db, done) >= min(target, len(runs)))
        if fault == "worker":
            workers = [child for child in psutil.Process(agent.pid).children() if child != agent.keeper()]
            with suppress(psutil.NoSuchProcess, IndexError):
                chance.choice(workers).kill()
        elif fault == "backend":
            db.execute("""
                SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE datname = current_database() AND application_name LIKE 'pg_recurring run %'""")
        else:
            agent.kill()
            agent = agents.start(LEASE, "--concurrency=3", handlers=handlers)
    wait_for(lambda: value(db, done) == len(runs))
    assert rows(db, "SELECT DISTINCT state FROM recurring.runs") == [("succeeded",)]
    assert rows(db, "SELECT run_id FROM effects ORDER BY 1") == [(run,) for run in runs]
    assert value(db, "SELECT count(*) FROM recurring.attempts WHERE outcome <> 'succeeded'") > 0
