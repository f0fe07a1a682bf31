"""CALL recurring.work(): jobs with no agent."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from agents import enqueue, outcomes, run_row, sleeping_backend
from support import need_extension, rows, value, wait_for
from tools.cluster import Cluster

RECORD = "INSERT INTO effects VALUES (recurring.run_id(), txid_current())"


@pytest.fixture(autouse=True)
def effects(db):
    db.execute("CREATE TABLE effects (run_id bigint, transaction bigint)")


def work(dsn, duration="0"):
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute("CALL recurring.work(%s)", [duration])


def test_psql_runs_what_it_may_with_a_commit_for_each(cluster, dbname, db):
    db.execute("SELECT recurring.schedule('first', '1 hour', %s)", [RECORD])
    db.execute("SELECT recurring.schedule('second', after => 'first', sql => %s)", [RECORD])
    failing = enqueue(db, f"{RECORD}; DO 'BEGIN ASSERT false; END'")
    left = [enqueue(db, "VACUUM"), enqueue(db, RECORD, timeout="1 hour"), enqueue(db, handler="h")]
    cluster.psql("CALL recurring.work()", dbname, "app")
    assert rows(db, "SELECT count(*), count(DISTINCT transaction) FROM effects") == [(2, 2)]
    assert "assertion failed" in run_row(db, failing).error
    assert [run_row(db, run_id).state for run_id in left] == ["queued"] * 3


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_several_at_once_run_each_job_once(db, dsn, dbname, isolation):
    db.execute(f"ALTER DATABASE {dbname} SET default_transaction_isolation = '{isolation}'")
    db.execute("SELECT recurring.schedule('j' || n, '1 hour', %s) FROM generate_series(1, 500) n", [RECORD])
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [dsn] * 3))
    assert rows(db, "SELECT count(*), count(DISTINCT run_id) FROM effects") == [(500, 500)]
    assert rows(db, "SELECT outcome, count(*) FROM recurring.attempts GROUP BY 1") == [("succeeded", 500)]


def test_it_waits_for_what_falls_due_within_its_duration(db, dsn):
    db.execute("SELECT recurring.schedule('j', '1 second', %s, missed => 'all', max_runs => 2)", [RECORD])
    work(dsn, "2 seconds")
    assert value(db, "SELECT count(*) FROM effects") == 2
    assert rows(db, "TABLE recurring.health") == []


def test_jobs_leave_nothing_behind_and_the_caller_keeps_its_session(db):
    db.execute("CREATE SCHEMA mine; SET search_path = mine, public; SET work_mem = '77MB'; PREPARE mine AS SELECT 1")
    for _ in range(2):
        enqueue(db, f"{RECORD}; CREATE TEMP TABLE scratch (); SET search_path = ''; SET lock_timeout = '9s'")
    db.execute("CALL recurring.work()")
    assert value(db, "SELECT count(*) FROM effects") == 2
    settings = [value(db, f"SHOW {name}") for name in ("search_path", "work_mem", "lock_timeout")]
    assert settings == ["mine, public", "77MB", "0"]
    assert value(db, "EXECUTE mine") == 1


def test_its_lease_lasts_as_long_as_its_backend(db, dsn):
    db.execute("SELECT recurring.configure('test_clock', 'on')")
    run_id = enqueue(db, "SELECT pg_sleep(600)")
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work, dsn)
        backend = sleeping_backend(db)
        db.execute("SET recurring.now = '2100-01-01'; SELECT recurring.tick()")
        while_alive = outcomes(db, run_id)
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [backend])
        assert isinstance(working.exception(), psycopg.errors.AdminShutdown)
    db.execute("SET recurring.now = '2100-01-02'; SELECT recurring.tick()")
    assert (while_alive, outcomes(db, run_id)) == ([None], ["lost"])


def test_inside_a_transaction_it_does_nothing(db):
    run_id = enqueue(db, RECORD)
    with pytest.raises(psycopg.errors.InvalidTransactionTermination), db.transaction():
        db.execute("CALL recurring.work()")
    assert run_row(db, run_id).state == "queued"


def test_pg_cron_drives_it():
    need_extension("pg_cron")
    server = Cluster({"shared_preload_libraries": "pg_cron"})
    server.settings["cron.host"] = server.host
    with server, psycopg.connect(server.dsn(), autocommit=True) as conn:
        conn.execute("""
            CREATE EXTENSION pg_cron; CREATE EXTENSION pg_recurring; CREATE ROLE app LOGIN;
            SELECT recurring.grant_access('app'); GRANT USAGE ON SCHEMA cron TO app; SET ROLE app;
            SELECT recurring.enqueue('SELECT 1'), cron.schedule('@reboot', 'CALL recurring.work()')""")
        # pg_cron starts "@reboot" jobs at once, where any other would wait for the next minute.
        server.stop()
        server.start()
        wait_for(lambda: server.psql("SELECT state FROM recurring.runs", user="app").strip() == "succeeded")
