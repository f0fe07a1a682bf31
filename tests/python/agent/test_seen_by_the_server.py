"""What the server's log and statistics show of an agent's work."""

import psycopg
import pytest

from agents import Agents, enqueue, sleeping_backend
from support import need_extension, rows, value
from tools.cluster import Cluster

HANDLERS = """
def plain(run): run.connection.execute("SELECT 1")
async def shared(run): await run.async_connection.execute("SELECT 1")
"""


@pytest.fixture(scope="module")
def server():
    need_extension("pg_stat_statements")
    with Cluster({"fsync": "off", "shared_preload_libraries": "pg_stat_statements"}) as cluster:
        yield cluster


@pytest.fixture
def watched(server, tmp_path):
    with server.database() as name, psycopg.connect(server.dsn(name), autocommit=True) as db:
        db.execute(
            "CREATE EXTENSION pg_recurring; CREATE EXTENSION pg_stat_statements; CREATE TABLE customers (id int)"
        )
        db.execute("SELECT pg_stat_statements_reset()")
        with Agents(tmp_path, server.dsn(name)) as agents:
            yield db, agents


def burst(db, count):
    db.execute("SELECT count(recurring.enqueue('DELETE FROM customers')) FROM generate_series(1, %s)", [count])


def calls(db, start):
    return value(db, "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE starts_with(query, %s)", start)


def test_a_jobs_sql_is_a_statement_of_its_own_unless_it_is_in_a_burst(watched):
    db, agents = watched
    burst(db, 20)
    agents.once()
    assert (calls(db, "DELETE FROM customers"), calls(db, "CALL recurring.execute_each")) == (20, 0)
    burst(db, 1000)
    agents.once()
    assert calls(db, "CALL recurring.execute_each") > 0
    assert rows(db, "SELECT DISTINCT state, output FROM recurring.runs") == [("succeeded", "0 rows")]
    enqueue(db, "SELECT pg_sleep(600)")
    agents.start()
    assert (
        value(db, "SELECT query FROM pg_stat_activity WHERE pid = %s", sleeping_backend(db)) == "SELECT pg_sleep(600)"
    )


def test_nothing_is_batched_while_statements_are_logged(watched, server):
    db, agents = watched
    burst(db, 300)
    db.execute(f"ALTER DATABASE {db.info.dbname} SET log_statement = 'mod'")
    agents.once()
    assert server.log.read_text().count("LOG:  statement: DELETE FROM customers\n") == 300


def test_neither_another_agent_nor_another_attempt_adds_entries_to_pg_stat_statements(watched, tmp_path):
    db, agents = watched
    (tmp_path / "jobs.py").write_text(HANDLERS)
    handlers = {"plain": {"python": "jobs:plain"}, "shared": {"python": "jobs:shared", "concurrency": 2}}

    def entries_after_a_round():
        for work in ({"sql": "SELECT 1"}, {"sql": "SELECT 1; SELECT 2"}, {"handler": "plain"}, {"handler": "shared"}):
            for transactional in (True, False):
                enqueue(db, **work, transactional=transactional)
        agents.once("--concurrency=1", "--poll=1m", handlers=handlers)
        return {query for (query,) in rows(db, "SELECT query FROM pg_stat_statements WHERE query !~ 'pg_stat_stat'")}

    first = entries_after_a_round() | entries_after_a_round()
    assert entries_after_a_round() - first == set()
