"""Calls that wake agents can be part of a two-phase commit."""

import psycopg
import pytest

from support import value
from tools.cluster import Cluster


@pytest.fixture(scope="module")
def dsn():
    with Cluster({"fsync": "off", "max_prepared_transactions": "2"}) as cluster:
        cluster.psql("CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app")
        cluster.psql("CREATE EXTENSION pg_recurring", user="app")
        yield cluster.dsn(user="app")


@pytest.mark.parametrize("before_and_after", ["SELECT", "SET CONSTRAINTS ALL IMMEDIATE"])
def test_a_transaction_can_be_prepared(dsn, db, before_and_after):
    with psycopg.connect(dsn) as conn:
        conn.tpc_begin("order")
        conn.execute(before_and_after)
        run_id = value(conn, "SELECT recurring.enqueue('SELECT 1')")
        conn.execute("""
            SELECT recurring.schedule('a', '1 second', 'SELECT 1'), recurring.cancel(recurring.run_now('a')),
                   recurring.pause('a'), recurring.resume('a'), recurring.unschedule('a')""")
        conn.execute(before_and_after)
        conn.tpc_prepare()
        assert value(db, "SELECT run_id FROM recurring.claim('test')") is None
        conn.tpc_commit()
    assert value(db, "SELECT run_id FROM recurring.claim('test')") == run_id


def test_an_ordinary_commit_still_wakes_agents(dsn, db):
    db.execute("LISTEN pg_recurring")
    with psycopg.connect(dsn, autocommit=True) as conn:
        for _ in range(2):
            conn.execute("SELECT recurring.enqueue('SELECT 1', queue => 'other')")
            assert [notify.channel for notify in db.notifies(timeout=30, stop_after=1)] == ["pg_recurring"]
    assert value(db, "SELECT count(*) FROM recurring._notifications") == 0
