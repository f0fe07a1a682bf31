"""Moving a database to another server by logical replication, with the steps of docs/backups.md."""

import pytest
from psycopg import sql

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tools.cluster import Cluster, run

WORK = """
    SELECT recurring.schedule('hourly ' || %(n)s, '1 hour', 'SELECT 1'),
           recurring.enqueue('SELECT 1', key => 'done ' || %(n)s),
           recurring.enqueue('SELECT 1', key => 'later ' || %(n)s, run_at => now() + '1 day')"""
EVERYTHING = "SELECT run_id, job_id, owner, state, key FROM recurring.runs ORDER BY run_id"


@pytest.fixture(scope="module")
def servers():
    settings = {"fsync": "off", "wal_level": "logical", "wal_retrieve_retry_interval": "20ms"}
    with Cluster(settings) as old, Cluster(settings | {"max_sync_workers_per_subscription": "3"}) as new:
        old.psql("CREATE ROLE app LOGIN; CREATE ROLE bob LOGIN")
        new.psql("CREATE ROLE bob LOGIN; CREATE ROLE app LOGIN")
        yield old, new


def work(conn, n):
    conn.execute(WORK, {"n": str(n)})
    conn.execute("CALL recurring.work()")


@pytest.mark.parametrize(
    ("plain", "restorer"), [(False, "postgres"), (False, "app"), (True, "postgres")], ids=["extension", "own", "plain"]
)
def test_the_copy_goes_on_where_the_original_stopped(empty, servers, tmp_path, plain, restorer):
    old, new = (empty(server) for server in servers)
    app, publisher, subscriber = old.connect(), old.connect("postgres"), new.connect("postgres")
    database.install(app, Scripts(), plain=plain)
    app.execute("SELECT recurring.grant_access('bob')")
    owners = [app, old.connect("bob")]
    for conn in owners:
        work(conn, 1)

    run(old.cluster.bin / "pg_dump", "--schema-only", "-Fc", f"--file={tmp_path}/schema", old.dsn("postgres"))
    run(old.cluster.bin / "pg_restore", "--exit-on-error", f"--dbname={new.dsn(restorer)}", tmp_path / "schema")
    publisher.execute("CREATE PUBLICATION move FOR ALL TABLES")
    subscriber.execute(sql.SQL("CREATE SUBSCRIPTION move CONNECTION {} PUBLICATION move").format(old.dsn("postgres")))
    try:
        wait_for(lambda: value(subscriber, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"))
        publisher.execute("SELECT setval('recurring._run_ids', 50000)")
        for conn in owners:
            work(conn, 2)
        wait_for(lambda: rows(subscriber, EVERYTHING) == rows(publisher, EVERYTHING))
    finally:
        subscriber.execute("DROP SUBSCRIPTION move")

    before = rows(subscriber, EVERYTHING)
    for role in "app", "bob":
        conn = new.connect(role)
        assert value(conn, "SELECT recurring.version()") == Scripts().version
        for n in 2, 3:
            work(conn, n)
    after = rows(subscriber, EVERYTHING)
    assert after[: len(before)] == before
    assert sorted(state for *_, state, _ in after[len(before) :]) == ["queued"] * 2 + ["succeeded"] * 4
    assert value(subscriber, "SELECT count(DISTINCT job_id) FROM recurring.jobs") == 6
    new.connect().execute("SELECT recurring.grant_access('pg_monitor', read_only => true)")
