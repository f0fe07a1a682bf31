"""What each release stored comes through each way of upgrading, reads as it did, and goes on running."""

import re
import subprocess

import pytest
from psycopg import errors
from psycopg.rows import dict_row

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog
from tests.python.install.releases import RELEASES, Released
from tests.python.install.stories import STORIES, at, first_goes_on, second_goes_on, work
from tools.cluster import run

ROLES = ["app", "bob"]
VIEWS = ["jobs", "runs", "attempts", "skips", "ticks", "changes", "agents", "calendars"]
LATER_VIEWS = {"0.1.0": [], "0.2.0": ["queues", "joins", "versions"]}
SENTENCES = {"waiting_for", "description"}  # These are worded when they are read.
LATER_DEFAULTS = [("pause_on_failure", False)]


def connect(db, role, time="02:10"):
    conn = db.connect(role)
    at(conn, time)
    return conn


def released(empty, release="0.1.0"):
    conn = empty().connect()
    database.install(conn, Released(release))
    return conn


def old_database(empty, release, plain=False):
    db = empty()
    database.install(db.connect(), Released(release), plain=plain)
    db.connect().execute("SELECT recurring.grant_access('bob'), recurring.grant_access('team')")
    for role in ROLES:
        conn = db.connect(role)
        conn.execute("SELECT recurring.configure('test_clock', 'on')")
        for time in STORIES[release][0]:
            at(conn, time)
            for story in STORIES[release]:
                conn.execute(story[time])
    return db


def seen(db, views, like=None):
    """The rows of each view, for each role, in the columns that `like` has."""
    found = {}
    for role in [*ROLES, "carol"]:
        cursor = connect(db, role).cursor(row_factory=dict_row)
        for view in views:
            every = cursor.execute(f"TABLE recurring.{view}").fetchall()
            columns = like[role, view][0] if like else [c.name for c in cursor.description if c.name not in SENTENCES]
            found[role, view] = columns, sorted(repr([as_of_old(row[column]) for column in columns]) for row in every)
    return found


def as_of_old(cell):
    """A job's definition, as `changes` shows it, also lists the later options whose default is not NULL."""
    return dict(item for item in cell.items() if item not in LATER_DEFAULTS) if isinstance(cell, dict) else cell


def dump(db, path):
    run(db.cluster.bin / "pg_dump", "--format=custom", f"--file={path}", db.dsn("backup"))
    return path


def restore(db, archive, *options):
    command = [db.cluster.bin / "pg_restore", *options, f"--dbname={db.dsn()}", archive]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("way", ["command, plain", "alter extension", "restore, then upgrade"])
@pytest.mark.parametrize("release", RELEASES)
def test_everything_comes_through_and_goes_on(empty, tmp_path, release, way):
    db, views = old_database(empty, release, plain="plain" in way), VIEWS + LATER_VIEWS[release]
    before, grants = seen(db, views), catalog.grants(db.connect(), "bob")
    held = (
        "SELECT job, run_id, token FROM recurring._runs WHERE token IS NOT NULL AND job > '' AND owner = current_user"
    )
    tokens = {role: {job: attempt for job, *attempt in rows(db.connect(role), held)} for role in ROLES}
    assert {state for (state,) in rows(db.connect(), "SELECT state FROM recurring.runs")} == {
        *("queued", "running", "retrying", "succeeded", "failed", "cancelled")
    }
    assert all(before["bob", view][1] for view in views)

    if "restore" in way:
        archive, db = dump(db, tmp_path / "archive"), empty()
        db.connect().execute(f"CREATE EXTENSION pg_recurring VERSION '{release}'")
        assert restore(db, archive, "--exit-on-error").stderr == ""
    if way == "alter extension":
        db.connect().execute("ALTER EXTENSION pg_recurring UPDATE")
    else:
        assert db.command("upgrade").stdout.startswith(f"Upgraded to pg_recurring {Scripts().version}")

    assert seen(db, views, like=before) == before
    kept = {(name.partition("(")[0], privilege) for name, _, privilege in catalog.grants(db.connect(), "bob")}
    assert {(name, privilege) for name, _, privilege in grants if name in views or name == "_runs"} <= kept
    for role in ROLES:
        conn = connect(db, role)
        first_goes_on(conn, tokens[role])
        if release != "0.1.0":
            second_goes_on(conn)


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_job_is_unchanged_when_it_is_defined_again(empty, release):
    """Otherwise an application's first start would move its intervals, and put a change on record for every job."""
    db = old_database(empty, release)
    database.upgrade(db.connect(), Scripts())
    bob = connect(db, "bob")
    before = rows(bob, "TABLE recurring.changes"), rows(bob, "SELECT name, next_run_at FROM recurring.jobs ORDER BY 1")
    bob.execute(f"""
        SELECT recurring.schedule('interval', '90 minutes', 'SELECT 1', queue => 'interval', max_runs => 9,
                                  rerun_lost => {"true" if release == "0.1.0" else "NULL"});
        SELECT recurring.apply(NULL, recurring.export(NULL))""")
    assert rows(bob, "SELECT name, next_run_at FROM recurring.jobs ORDER BY 1") == before[1]
    assert sorted(rows(bob, "TABLE recurring.changes"), key=repr) == sorted(before[0], key=repr)


def test_a_key_goes_over_to_the_retry_of_its_run(empty):
    conn = released(empty)
    last = {}
    for key, retries in {"waits": 1, "waits too": 2, "done": 1, "cancelled": 1}.items():
        last[key] = value(conn, "SELECT recurring.enqueue('SELECT 1', key => %s, queue => %s)", key, key)
        for _ in range(retries):
            conn.execute("SELECT recurring.cancel(%s)", [last[key]])
            last[key] = value(conn, "SELECT recurring.retry(%s)", last[key])
    conn.execute("SELECT recurring.complete(run_id, token) FROM recurring.claim('old', 1, '{done}')")
    conn.execute("SELECT recurring.cancel(%s)", [last["cancelled"]])
    database.upgrade(conn, Scripts())
    assert {key: value(conn, "SELECT recurring.find_run(%s)", key) for key in last} == last | {"cancelled": None}
    assert value(conn, "SELECT recurring.cancel_key('waits')")
    assert value(conn, "SELECT recurring.find_run('waits')") is None


@pytest.mark.parametrize("sql", ["COPY (SELECT 1) TO STDOUT", "ANALYZE"])
def test_sql_that_is_retried_after_the_upgrade_runs_as_new_sql_does(empty, sql):
    conn = released(empty)
    failed = value(conn, "SELECT recurring.enqueue(%s)", sql)
    conn.execute("SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('old')")
    database.upgrade(conn, Scripts())
    conn.execute("SELECT recurring.retry(%s), recurring.enqueue(%s)", [failed, sql])
    retried, enqueued = rows(conn, "SELECT transactional, stepwise FROM recurring.claim('new', 2)")
    assert retried == enqueued


def test_health_reports_only_the_jobs_that_have_not_run_since_they_missed(empty):
    conn = released(empty)
    conn.execute("SELECT recurring.configure('test_clock', 'on')")
    at(conn, "00:30")
    conn.execute("""SELECT recurring.schedule(name, '@hourly', 'SELECT 1', queue => name, missed => 'skip')
                    FROM unnest('{behind,recovered}'::text[]) AS name""")
    for time in "01:30", "02:00", "03:30", "04:00":
        at(conn, time)
        work(conn, "recovered")
    at(conn, "04:10")
    conn.execute("SELECT recurring.tick()")
    database.upgrade(conn, Scripts())
    assert rows(conn, "SELECT job FROM recurring.health WHERE problem = 'missed'") == [("behind",)]
    # Each read of health looks into every one of these.
    assert rows(conn, "SELECT job FROM recurring._skips WHERE unresolved ORDER BY job") == [("behind",), ("recovered",)]


def test_stored_calls_become_atomic_unless_they_commit(empty):
    conn = released(empty, "0.2.0")
    conn.execute("""
        CREATE PROCEDURE rebuild() LANGUAGE plpgsql AS 'BEGIN END';
        CREATE PROCEDURE batches() LANGUAGE plpgsql AS 'BEGIN COMMIT; END';
        SELECT recurring.schedule(name, '@manual', sql, queue => name, transactional => told), recurring.run_now(name)
        FROM (VALUES ('beside', 'SELECT 1; CALL rebuild()', NULL), ('commits', 'SELECT 1; CALL batches()', NULL),
                     ('lone', 'CALL rebuild()', NULL), ('told', 'SELECT 1; CALL rebuild()', false),
                     ('under way', 'SELECT 1; CALL rebuild()', NULL)) AS jobs (name, sql, told);
        SELECT recurring.claim('old', 1, '{under way}')""")
    database.upgrade(conn, Scripts())
    assert rows(conn, "SELECT name FROM recurring.jobs WHERE transactional") == [("beside",)]
    conn.execute("SELECT recurring.complete(run_id, token) FROM recurring._runs WHERE token IS NOT NULL")
    conn.execute("CALL recurring.work()")
    assert rows(conn, "SELECT job FROM recurring.runs WHERE state = 'succeeded' ORDER BY 1") == [
        ("beside",),
        ("under way",),
    ]
    conn.execute("SELECT recurring.run_now('under way')")
    sent = value(conn, "SELECT recurring.begin_sql(run_id, token) FROM recurring.claim('new', 1, '{under way}')")
    assert sent == ["BEGIN", "SELECT 1", "CALL rebuild()", "COMMIT"]


def test_a_stored_rule_with_week_numbers_is_read_again(empty):
    conn = released(empty, "0.2.0")
    conn.execute("SELECT recurring.configure('test_clock', 'on')")
    at(conn, "00:30")
    conn.execute(
        "SELECT recurring.schedule('week', 'DTSTART:20270106T090000 FREQ=YEARLY;BYWEEKNO=20;COUNT=2', 'SELECT 1')"
    )
    database.upgrade(conn, Scripts())
    days = "SELECT to_char(scheduled_for, 'YYYY-MM-DD') FROM recurring.upcoming('5 years')"
    assert rows(conn, days) == [("2027-05-19",), ("2028-05-17",)]
    assert value(conn, "SELECT to_char(next_run_at, 'YYYY-MM-DD') FROM recurring.jobs") == "2027-05-19"


def test_a_report_that_waits_loses_the_failed_sql(empty):
    conn = released(empty, "0.2.0")
    conn.execute("""
        SELECT recurring.schedule('mail', '@manual', handler => 'mail');
        SELECT recurring.schedule('call', '@manual', 'SELECT s3cret', on_failure => 'mail'), recurring.run_now('call');
        SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('old')""")
    database.upgrade(conn, Scripts())
    report = value(conn, "SELECT args FROM recurring.claim('new')")
    assert (report["job"], report["error"], "s3cret" in str(report)) == ("call", "broken", False)


@pytest.mark.parametrize("release", RELEASES)
def test_an_old_dump_is_refused_with_the_steps_and_nobody_serves_the_rest(empty, tmp_path, release):
    archive = dump(old_database(empty, release), tmp_path / "archive")
    steps = f"CREATE EXTENSION pg_recurring VERSION '{release}'"
    for option in "--jobs=1", "--jobs=2", "--exit-on-error":
        db = empty()
        done = restore(db, archive, option)
        assert done.returncode == 1
        assert set(re.findall("CREATE EXTENSION pg_recurring VERSION '.*'", done.stderr)) == {steps}
        for role in ["app"] if option == "--exit-on-error" else ROLES:
            with pytest.raises(errors.ObjectNotInPrerequisiteState, match="half loaded") as refusal:
                db.connect(role).execute("SELECT recurring.version()")
            assert steps in refusal.value.diag.message_hint
    agent = db.command("agent", "--once")
    assert agent.returncode == 1
    assert "half loaded" in agent.stderr


def test_nobody_serves_a_restore_that_stopped_half_way(empty, tmp_path):
    archive, db = dump(old_database(empty, "0.1.0"), tmp_path / "archive"), empty()
    db.connect().execute("CREATE EXTENSION pg_recurring")
    assert restore(db, archive, "--data-only", "--table=_ticks").returncode == 0
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="a restore has not finished"):
        db.connect().execute("SELECT recurring.version()")
