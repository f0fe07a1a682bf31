"""Jobs of the schema "cron" behave as under pg_cron, and are ordinary jobs."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors

from agents import sleeping_backend
from support import rows, value, wait_for
from tools.cluster import PROJECT


@pytest.fixture
def at(db):
    db.execute("SELECT recurring.configure('test_clock', 'on')")

    def at(instant):
        """Set the clock, and run what is due."""
        db.execute("SELECT set_config('recurring.now', %s, false)", [f"2027-03-{instant}Z"])
        db.execute("CALL recurring.work()")

    at("01 00:00")
    return at


def starts(db):
    return value(
        db,
        "SELECT array_agg(to_char(timezone('UTC', start_time), 'DD HH24:MI:SS') ORDER BY runid) "
        "FROM cron.job_run_details",
    )


def test_one_zone_and_nothing_made_up_for(db, at):
    db.execute("SELECT recurring.install_cron(time_zone => 'Asia/Tokyo'); SET TimeZone = 'America/Denver'")
    db.execute("SELECT cron.schedule('noon', '0 12 * * *', 'SELECT 1')")
    for instant in "01 03:00", "03 09:00", "04 03:00":
        at(instant)
    assert starts(db) == ["01 03:00:00", "04 03:00:00"]


def test_an_interval_first_waits_and_scheduling_it_again_changes_nothing(db, at):
    for instant in "01 00:00:00", "01 00:00:20", "01 00:00:30", "01 00:01:00":
        at(instant)
        db.execute("SELECT cron.schedule('often', '30 seconds', 'SELECT 1')")
    assert starts(db) == ["01 00:00:30", "01 00:01:00"]
    assert rows(db, "SELECT action FROM recurring.changes WHERE job = 'often'") == [("created",)]


def test_an_inactive_job_does_not_run_or_catch_up(db, at):
    db.execute("SELECT cron.alter_job(cron.schedule('@hourly', 'SELECT 1'), active := false)")
    at("01 02:00")
    at("01 02:10")
    db.execute("UPDATE cron.job SET active = true")
    at("01 02:11")
    at("01 03:00")
    assert starts(db) == ["01 03:00:00"]


def test_scheduling_again_keeps_added_options(db):
    db.execute("""
        SELECT cron.schedule('load', '0 3 * * *', 'SELECT 1');
        SELECT recurring.schedule('report', sql => 'SELECT 2', after => 'load');
        UPDATE recurring.jobs SET timeout = '1h', max_attempts = 3, time_zone = 'Asia/Tokyo', missed = 'latest',
                                  transactional = false WHERE name = 'load';
        SELECT cron.schedule('load', '0 4 * * *', 'SELECT 3; SELECT 4')""")
    query = """SELECT schedule, sql, timeout::text, max_attempts, time_zone, missed, transactional, followers
               FROM recurring.jobs WHERE name = 'load'"""
    assert rows(db, query) == [
        ("0 4 * * *", "SELECT 3; SELECT 4", "01:00:00", 3, "Asia/Tokyo", "latest", False, ["report"])
    ]
    for removal in "SELECT cron.unschedule('load')", "UPDATE cron.job SET jobname = 'other'":
        with pytest.raises(psycopg.Error, match="report"):
            db.execute(removal)


def test_each_new_command_gets_its_own_meaning(db):
    for command, transactional in ("SELECT 1", True), ("SELECT 1; VACUUM", True), ("VACUUM", False), ("TABLE t", True):
        db.execute("SELECT cron.schedule('job', '@daily', %s)", [command])
        assert rows(db, "SELECT sql, transactional FROM recurring.jobs") == [(command, transactional)]


@pytest.mark.parametrize("reset", ["DELETE FROM cron.job", "SELECT cron.unschedule(jobid) FROM cron.job"])
def test_jobs_made_in_other_ways_are_out_of_its_reach(db, at, reset):
    db.execute("""
        SELECT recurring.schedule('own', '@hourly', 'SELECT 1'),
               recurring.apply('app', '{"declared": {"schedule": "@hourly", "sql": "SELECT 1"}}'),
               recurring.apply('pg_cron', '{"imported": {"schedule": "@hourly", "sql": "SELECT 1"}}'),
               cron.schedule('made', '@hourly', 'SELECT 1'), recurring.schedule('made', '@hourly', 'SELECT 2')""")
    for instant in "01 01:00", "01 02:00":
        at(instant)
    for name in "own", "declared":
        with pytest.raises(errors.UniqueViolation, match=r"not in cron\.job"):
            db.execute("SELECT cron.schedule(%s, '@daily', 'SELECT 3')", [name])
        with pytest.raises(errors.InternalError, match="could not find valid entry"):
            db.execute("SELECT cron.unschedule(%s::text)", [name])
    assert rows(db, "SELECT jobname FROM cron.job ORDER BY 1") == [("imported",), ("made",)]

    db.execute(f"UPDATE cron.job SET active = false; {reset}")
    assert rows(db, "SELECT name, state FROM recurring.jobs ORDER BY 1") == [("declared", "active"), ("own", "active")]
    assert db.execute("DELETE FROM cron.job_run_details").rowcount == 4
    assert rows(db, "SELECT job, count(*) FROM recurring.runs GROUP BY 1 ORDER BY 1") == [("declared", 2), ("own", 2)]


def test_one_delete_removes_jobs_that_name_each_other(db):
    db.execute("""
        SELECT cron.schedule(name, '@daily', 'SELECT 1') FROM unnest('{a,b,c}'::text[]) name;
        UPDATE recurring.jobs SET on_failure = 'b' WHERE name <> 'b'""")
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("DELETE FROM cron.job WHERE jobname <> 'c'")
    assert db.execute("DELETE FROM cron.job").rowcount == 3


def test_an_unnamed_job_replaces_no_imported_one(db):
    db.execute("""SELECT recurring.apply('pg_cron', '{"pg_cron-2": {"schedule": "@daily", "sql": "SELECT 1"}}')""")
    db.execute("SELECT cron.schedule('@daily', 'SELECT 2')")
    assert rows(db, "SELECT jobid, jobname, command FROM cron.job ORDER BY 1") == [
        (1, None, "SELECT 1"),
        (3, None, "SELECT 2"),
    ]


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        (
            "SELECT cron.schedule_in_database('x', '@daily', 'SELECT 1', 'postgres')",
            "install --cron.* in that database",
        ),
        ("UPDATE cron.job SET database = 'postgres'", "install --cron.* in that database"),
        ("UPDATE cron.job SET nodename = 'warehouse.example'", "on the server that holds it"),
        ("UPDATE cron.job SET schedule = 'soon', active = false", "invalid schedule: soon"),
        ("UPDATE cron.job SET active = NULL", "only jobname can be NULL"),
        ("UPDATE cron.job SET active = DEFAULT", "only jobname can be NULL"),
        ("UPDATE cron.job SET (schedule, active) = (SELECT '@hourly', false)", "multiple assignment"),
        ("UPDATE cron.job SET jobid = 9", "cannot be changed"),
        ("UPDATE cron.job SET jobname = 'b' WHERE jobname = 'a'", "has a job of that name"),
    ],
)
def test_refusals_change_nothing(db, statement, said):
    db.execute("SELECT cron.schedule(name, '@daily', 'SELECT 1') FROM unnest('{a,b}'::text[]) name")
    before = rows(db, "TABLE cron.job ORDER BY 1")
    with pytest.raises(psycopg.Error, match=said):
        db.execute(statement)
    assert rows(db, "TABLE cron.job ORDER BY 1") == before


def test_writes_count_and_return_their_rows_as_on_a_table(db):
    db.execute("SELECT cron.schedule(name, '0 0 29 2 *', 'SELECT 1') FROM unnest('{a,b,c}'::text[]) name")
    db.execute("SELECT recurring.run_now(jobname) FROM cron.job")
    db.execute("CALL recurring.work()")
    db.execute("CREATE TABLE archive AS TABLE cron.job_run_details WITH NO DATA")
    for statement, count in {
        "INSERT INTO cron.job (schedule, command) VALUES ('@daily', 'SELECT 1'), ('@daily', 'SELECT 2')": 2,
        "INSERT INTO cron.job (schedule, command) SELECT schedule, command FROM cron.job WHERE jobname IS NULL": 2,
        "UPDATE cron.job SET active = false FROM unnest('{a,b,z}'::text[]) name WHERE jobname = name": 2,
        "DELETE FROM cron.job_run_details WHERE runid IN (SELECT runid FROM cron.job_run_details LIMIT 1)": 1,
        "WITH old AS (DELETE FROM cron.job_run_details RETURNING *) INSERT INTO archive TABLE old": 2,
        "WITH old AS (DELETE FROM archive RETURNING jobid) DELETE FROM cron.job WHERE jobid IN (TABLE old)": 2,
    }.items():
        written = db.execute(f"{statement} RETURNING jobid")
        assert (written.rowcount, len(set(written))) == (count, count), statement
    assert (value(db, "SELECT count(*) FROM cron.job"), rows(db, "TABLE cron.job_run_details")) == (5, [])


def test_two_migrations_at_once_make_one_job(db, dsn, admin):
    with psycopg.connect(dsn) as first, ThreadPoolExecutor() as pool:
        job_id = value(first, "SELECT cron.schedule('job', '@daily', 'SELECT 1')")
        second = pool.submit(value, db, "SELECT cron.schedule('job', '@daily', 'SELECT 2')")
        wait_for(lambda: value(admin, "SELECT pg_blocking_pids(%s)", db.info.backend_pid))
        first.commit()
        assert second.result() == job_id
    assert rows(db, "SELECT command FROM cron.job") == [("SELECT 2",)]


def test_a_clean_up_clears_no_alarm_and_no_history_that_a_job_keeps(db, at):
    db.execute("""
        SELECT cron.schedule('fine', '@hourly', 'SELECT 1'), cron.schedule('failing', '0 1 1 * *', 'SELECT 1 / 0'),
               cron.schedule('audited', '@hourly', 'SELECT 1'), recurring.enqueue('SELECT 1');
        UPDATE recurring.jobs SET keep_history = '1 year' WHERE name = 'audited';""")
    for instant in "01 01:00", "01 02:00", "01 03:00":
        at(instant)
    kept = "SELECT job, count(*) FROM recurring.runs GROUP BY job ORDER BY job"
    assert db.execute("DELETE FROM cron.job_run_details").rowcount == 7
    assert rows(db, "TABLE cron.job_run_details") == []
    assert rows(db, kept) == [("audited", 3), ("failing", 1), ("fine", 1), (None, 1)]
    assert rows(db, "SELECT job FROM recurring.health WHERE job IS NOT NULL") == [("failing",)]

    at("01 04:00")
    db.execute("DELETE FROM cron.job_run_details WHERE false")
    assert ("fine", 1) in rows(db, kept)


def test_a_retry_is_one_row(db, at):
    db.execute("SELECT cron.schedule('0 1 * * *', 'SELECT 1 / 0'); UPDATE recurring.jobs SET max_attempts = 2")
    details = "SELECT status, return_message FROM cron.job_run_details"
    at("01 01:00")
    assert rows(db, details) == [("starting", None)]
    at("01 01:01")
    ((status, message),) = rows(db, details)
    assert (status, message.splitlines()[0]) == ("failed", "ERROR:  division by zero")


def test_a_running_job_shows_its_process_and_cannot_be_deleted(db, agents):
    db.execute("SELECT cron.schedule('slow', '0 0 29 2 *', 'SELECT pg_sleep(600)'), recurring.run_now('slow')")
    agents.start()
    backend = sleeping_backend(db)
    assert db.execute("DELETE FROM cron.job_run_details").rowcount == 0
    assert rows(db, "SELECT status, job_pid, end_time FROM cron.job_run_details") == [("running", backend, None)]
    db.execute("SELECT recurring.cancel(runid) FROM cron.job_run_details")
    wait_for(
        lambda: rows(db, "SELECT status, return_message FROM cron.job_run_details") == [("failed", "job canceled")]
    )


def test_the_manuals_examples(db):
    schedule, add_options = re.findall(r"```sql\n(.*?)```", (PROJECT / "docs/pg_cron.md").read_text(), re.S)
    db.execute(schedule + add_options + schedule)
    assert rows(db, "SELECT name, max_attempts FROM recurring.jobs") == [("purge-sessions", 3)]
