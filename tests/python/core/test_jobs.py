"""What takes other roles, notices or real transactions to see about jobs."""

import re

import psycopg
import pytest

from support import rows, value
from tools.cluster import PROJECT


def test_resume_says_what_it_skipped_and_how_to_run_it(db):
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-20Z'")
    db.execute("SELECT recurring.schedule('it''s monthly', '@monthly', 'SELECT 1', paused => true)")
    db.execute("SET recurring.now = '2027-02-02Z'")
    notices = []
    db.add_notice_handler(lambda notice: notices.append((notice.message_primary, notice.message_hint)))
    db.execute("SELECT recurring.resume('it''s monthly')")
    ((message, hint),) = notices
    assert message == 'the job "it\'s monthly" skipped its occurrence of 2027-02-01T00:00:00Z while it was paused'
    assert value(db, hint.removeprefix("To run what it skipped: ")) == 1


def test_whoever_sees_a_job_sees_what_is_coming(cluster, dbname, db, admin):
    writer, reader, stranger = (f"{role}_{dbname}" for role in ("writer", "reader", "stranger"))
    for role in (writer, reader, stranger):
        admin.execute(f"CREATE ROLE {role} LOGIN")
        db.execute("SELECT recurring.grant_access(%s, read_only => %s)", [role, role == reader])
    cluster.psql("SELECT recurring.schedule('theirs', '@hourly', 'SELECT 1')", dbname, writer)
    calls = ["upcoming(max_count => 1)", f"upcoming('1 day', 1, 'theirs', '{writer}')"]

    for role in ("app", reader):
        with psycopg.connect(cluster.dsn(dbname, role), autocommit=True) as conn:
            assert [rows(conn, f"SELECT job FROM recurring.{call}") for call in calls] == [[("theirs",)]] * 2
    with psycopg.connect(cluster.dsn(dbname, stranger), autocommit=True) as conn:
        assert rows(conn, f"SELECT job FROM recurring.{calls[0]}") == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            conn.execute(f"SELECT recurring.{calls[1]}")


def test_asking_for_the_previous_occurrence_keeps_no_lock(db):
    db.execute("SELECT recurring.schedule('a', '@daily', 'SELECT 1')")
    run_id = value(db, "SELECT recurring.run_now('a')")
    with db.transaction():
        assert value(db, "SELECT recurring.previous_scheduled_for(%s) = date_trunc('day', now(), 'UTC')", run_id)
        locked = "SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL"
        assert rows(db, locked) == [("pg_locks",)]


def test_a_job_may_purge_itself(db):
    db.execute("SELECT recurring.schedule('last', NULL, $$SELECT recurring.unschedule('last', purge => true)$$)")
    db.execute("CALL recurring.work()")
    assert rows(db, "SELECT action FROM recurring.changes UNION ALL SELECT state FROM recurring.runs") == [("purged",)]


def test_the_examples_of_the_page_on_pipelines(db):
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-04Z'")
    db.execute("CREATE TABLE sales (sold_at timestamptz, amount integer)")
    for block in re.findall(r"^```sql\n(.*?)^```", (PROJECT / "docs/pipelines.md").read_text(), re.M | re.S):
        db.execute(block)
    db.execute("SET recurring.now = '2027-01-04 02:00Z'; SELECT recurring.tick()")
    step = """
        SELECT CASE WHEN sql IS NULL THEN recurring.complete(run_id, token) ELSE recurring.execute(run_id, token) END
        FROM recurring.claim('test')"""
    while rows(db, step):
        pass
    assert value(db, "SELECT string_agg(job, ' ' ORDER BY job) FROM recurring.runs WHERE state = 'succeeded'") == (
        "by_product by_region extract new-sales report transform"
    )
