"""One set of slots for all of an agent's databases."""

from contextlib import ExitStack

import psycopg
import pytest

from agents import enqueue, finished, pids_in, run_row, shell, sleeping_backend
from support import value, wait_for


@pytest.fixture
def tenants(cluster):
    """Call it for connections to that many further databases."""
    with ExitStack() as stack:

        def connect():
            name = stack.enter_context(cluster.database("app", template="installed"))
            return stack.enter_context(psycopg.connect(cluster.dsn(name, "app"), autocommit=True))

        yield lambda count: [connect() for _ in range(count)]


def dsns(conns):
    return [f"--dsn={conn.info.dsn}" for conn in conns]


def test_the_concurrency_counts_for_the_whole_agent(agents, db, tenants):
    others = tenants(5)
    for conn in [db, *others]:
        for _ in range(4):
            enqueue(conn, "SELECT pg_sleep(0.1)")
    agent = agents.spawn("--once", "--concurrency=3", *dsns(others))
    most = (0, 0)
    query = """SELECT count(*) FILTER (WHERE wait_event = 'PgSleep'), count(*) FROM pg_stat_activity
               WHERE application_name LIKE 'pg_recurring%' AND backend_start < now() - interval '50 ms'"""
    while agent.alive:
        most = tuple(map(max, most, db.execute(query).fetchone()))
    assert most[0] == 3
    assert most[1] <= 6 + 3
    succeeded = "SELECT count(*) FROM recurring.runs WHERE state = 'succeeded'"
    assert [value(conn, succeeded) for conn in [db, *others]] == [4] * 6


@pytest.mark.parametrize("work", ["handler => 'nap'", "sql => 'SELECT pg_sleep(0.001)'", "handler => 'shared'"])
def test_one_databases_backlog_starves_no_other(agents, db, tenants, tmp_path, work):
    [other] = tenants(1)
    (tmp_path / "naps.py").write_text(
        "import asyncio\nasync def nap(run): await asyncio.sleep(0.05 + run.run_id % 5 / 50)"
    )
    db.execute(f"SELECT count(recurring.enqueue({work})) FROM generate_series(1, 5000)")
    handlers = {"nap": shell("sleep 0.05"), "shared": {"python": "naps:nap", "concurrency": 5}}
    agents.start("--concurrency=1", *dsns([other]), handlers=handlers)
    done = "SELECT count(finished_at) FROM recurring.runs"
    wait_for(lambda: value(db, done) > (100 if "sql" in work else 5))
    assert finished(other, enqueue(other, "SELECT 1")).state == "succeeded"
    before = value(db, done)
    assert before < 5000
    wait_for(lambda: value(db, done) > before)


def test_a_free_slot_goes_to_the_database_that_has_the_fewest(agents, db, tenants, tmp_path):
    [other] = tenants(1)
    gated = shell("echo $$ >> pids; until [ -e open$RECURRING_RUN_ID ]; do sleep 0.02; done")
    busy = [enqueue(db, handler="gated") for _ in range(6)]
    agent = agents.start("--concurrency=3", "--poll=100ms", *dsns([other]), handlers={"gated": gated})
    agent.wait_for_log("connected to", times=2)
    pids_in(tmp_path / "pids", 3)
    other.execute("SELECT recurring.schedule('soon', sql => 'SELECT 1')")
    wait_for(lambda: value(other, "SELECT now() > enqueued_at + '0.5 s' FROM recurring.runs"))
    (tmp_path / f"open{busy[0]}").touch()
    assert finished(other, 1).finished_at < wait_for(
        lambda: value(db, "SELECT started_at FROM recurring.runs WHERE run_id = %s", busy[3])
    )


def test_a_database_that_ticks_while_it_waits_keeps_its_place(agents, db, tenants):
    [other] = tenants(1)
    db.execute("SELECT count(recurring.enqueue('SELECT pg_sleep(0.5)')) FROM generate_series(1, 20)")
    agents.start("--concurrency=1", *dsns([other]))
    sleeping_backend(db)
    first = enqueue(other, "SELECT 1")
    # Each enqueue is a NOTIFY, and so a tick.
    wait_for(lambda: enqueue(other, "SELECT 1") and run_row(other, first).finished_at)
    assert value(db, "SELECT count(finished_at) FROM recurring.runs") < 15


@pytest.mark.parametrize("settings", [{}, {"concurrency": 2}, {"reuse": False}], ids=str)
def test_databases_that_take_turns_use_each_worker_for_a_while(agents, db, tenants, tmp_path, settings):
    [other] = tenants(1)
    (tmp_path / "slow.py").write_text("import os, time\ntime.sleep(0.2)\nasync def pid(run): return os.getpid()")
    for conn in (db, other):
        conn.execute("SELECT count(recurring.enqueue(handler => 'pid')) FROM generate_series(1, 7)")
    agents.once("--concurrency=1", *dsns([other]), handlers={"pid": {"python": "slow:pid", **settings}})
    query = "SELECT count(DISTINCT result), min(started_at), max(started_at) FROM recurring.runs"
    workers, firsts, lasts = zip(*(conn.execute(query).fetchone() for conn in (db, other)), strict=True)
    if "reuse" in settings:
        assert max(firsts) < min(lasts)
    else:
        assert max(workers) <= 2
