"""What 0.1.0 stored comes through each way of upgrading, reads as it did, and goes on running."""

import subprocess

import pytest
from psycopg import errors
from psycopg.rows import dict_row

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog
from tests.python.install.releases import Released
from tools.cluster import run

ROLES = ["app", "bob"]
VIEWS = ["jobs", "runs", "attempts", "skips", "ticks", "changes", "agents", "calendars"]
SENTENCES = {"waiting_for", "description"}  # These are worded when they are read.
LATER_DEFAULTS = [("pause_on_failure", False)]
FROM_FILE = '{"filed": {"schedule": "@hourly", "sql": "SELECT 1", "queue": "filed", "missed": "all"}}'

# Each step runs at its time of day on 2027-03-01. A job's queue has its name, so that it can be claimed on its own.
STORY = {
    "00:30": f"""
        SELECT recurring.configure('keep_history', '400 days'), recurring.register('old', handlers => '{{work}}');
        SELECT recurring.set_calendar('bank', '{{2027-03-02}}');
        SELECT recurring.schedule('page', '@manual', handler => 'work', queue => 'page');
        SELECT recurring.schedule(name, '@hourly', handler => 'work', queue => name, missed => 'all',
                                  max_attempts => attempts, retry_delay => '3 hours', on_failure => 'page')
        FROM (VALUES ('good', 1), ('bad', 1), ('flaky', 2), ('busy', 1), ('unwanted', 1)) AS jobs (name, attempts);
        SELECT recurring.schedule('follower', after => 'good', handler => 'work', queue => 'follower');
        SELECT recurring.schedule('stuck', '@hourly', 'VACUUM', queue => 'stuck');
        SELECT recurring.schedule('careful', '@manual', handler => 'work', rerun_lost => false);
        SELECT recurring.schedule('sparse', '*/10 * * * *', 'SELECT 1', queue => 'sparse', missed => 'skip');
        SELECT recurring.schedule('asleep', '@hourly', 'SELECT 1', queue => 'asleep', paused => true);
        SELECT recurring.schedule('once', NULL, 'SELECT 1', queue => 'once', start_at => '2027-03-01 05:00Z');
        SELECT recurring.schedule('payroll', '0 9 * * * Europe/London', 'SELECT 1', except_calendar => 'bank',
                                  jitter => '1 minute', args => '{{"to": "Zoë"}}', comment => 'it''s daily');
        SELECT recurring.schedule('window', '{{"repeat": {{"every": "PT7H"}}}}', 'SELECT 1', queue => 'window');
        SELECT recurring.schedule('interval', '90 minutes', 'SELECT 1', queue => 'interval', max_runs => 9);
        SELECT recurring.apply('file', '{FROM_FILE}');
        SELECT recurring.enqueue('SELECT 1', key => key, queue => key) FROM unnest('{{done,failed}}'::text[]) key;
        SELECT recurring.enqueue('SELECT 1', key => 'later', queue => 'later', run_at => '2027-03-01 05:00Z');
        SELECT recurring.cancel(recurring.enqueue('SELECT 1', key => 'cancelled'))""",
    "01:00": """
        SELECT recurring.tick();
        SELECT recurring.complete(run_id, token, 'fine') FROM recurring.claim('old', 9, '{good,done}');
        SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('old', 9, '{bad,flaky,failed}');
        SELECT recurring.claim('old', 9, '{busy,unwanted,stuck}', lease => '1 day');
        SELECT recurring.cancel(run_id) FROM recurring.runs WHERE job = 'unwanted' AND owner = current_user""",
    "02:10": """
        SELECT recurring.tick();
        SELECT recurring.backfill('good', '2027-02-28 22:00Z', '2027-02-28 23:00Z'), recurring.run_now('busy');
        SELECT recurring.apply('file', '{}');
        UPDATE recurring.jobs SET priority = 7 WHERE name = 'payroll' AND owner = current_user""",
}


def connect(db, role, time="02:10"):
    conn = db.connect(role)
    at(conn, time)
    return conn


def at(conn, time):
    conn.execute("SELECT set_config('recurring.now', %s, false)", [f"2027-03-01 {time}Z"])


def released(empty):
    conn = empty().connect()
    database.install(conn, Released("0.1.0"))
    return conn


def old_database(empty, plain=False):
    db = empty()
    database.install(db.connect(), Released("0.1.0"), plain=plain)
    db.connect().execute("SELECT recurring.grant_access('bob'), recurring.grant_access('team')")
    for role in ROLES:
        conn = db.connect(role)
        conn.execute("SELECT recurring.configure('test_clock', 'on')")
        for time, statements in STORY.items():
            at(conn, time)
            conn.execute(statements)
    return db


def seen(db, like=None):
    """The rows of each view, for each role, in the columns that `like` has."""
    found = {}
    for role in [*ROLES, "carol"]:
        cursor = connect(db, role).cursor(row_factory=dict_row)
        for view in VIEWS:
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


def work(conn, queue):
    """Completes that queue's runs until none is left, and returns their times of day."""
    times = []
    while True:
        conn.execute("SELECT recurring.tick()")
        claimed = rows(conn, "SELECT run_id, token FROM recurring.claim('new', 1, %s)", [queue])
        if not claimed:
            return times
        conn.execute("SELECT recurring.complete(%s, %s)", claimed[0])
        time = "SELECT to_char(scheduled_for AT TIME ZONE 'UTC', 'HH24:MI') FROM recurring.runs WHERE run_id = %s"
        times.append(value(conn, time, claimed[0][0]))


def goes_on(conn, tokens):
    mine = "FROM recurring.runs WHERE owner = current_user"
    assert work(conn, "flaky") == work(conn, "busy") == work(conn, "later") == []
    stop = rows(conn, "SELECT recurring.heartbeat('old', %s)", [token for _, token in tokens.values()])
    assert stop == [(tokens["unwanted"][1],)]
    for job in "busy", "stuck":
        conn.execute("SELECT recurring.complete(%s, %s)", tokens[job])
    assert sorted(work(conn, "busy")) == ["02:00", "02:10"]
    assert work(conn, "stuck") == ["02:00"]
    assert work(conn, "good") == ["02:00", "22:00", "23:00"]
    assert sorted(work(conn, "follower")) == ["01:00", "02:00", "22:00", "23:00"]
    assert work(conn, "page") == ["01:00"]
    assert ("failed", "bad") in rows(conn, "SELECT problem, job FROM recurring.health WHERE owner = current_user")

    for key in "done", "failed", "later":
        stored = value(conn, f"SELECT run_id {mine} AND key = %s", key)
        assert value(conn, "SELECT recurring.enqueue('SELECT 1', key => %s)", key) == stored
    conn.execute("SELECT recurring.apply('file', %s)", [FROM_FILE])
    assert work(conn, "filed") == ["01:00", "02:00"]

    at(conn, "05:00")
    assert work(conn, "flaky") == ["01:00", "02:00", "03:00", "04:00", "05:00"]
    assert work(conn, "later") == work(conn, "once") == work(conn, "sparse") == work(conn, "interval") == ["05:00"]
    assert work(conn, "asleep") == []
    conn.execute(f"SELECT recurring.retry(run_id) {mine} AND job = 'bad' AND state = 'failed'")
    assert "01:00" in work(conn, "bad")


@pytest.mark.parametrize("way", ["command, plain", "alter extension", "restore, then upgrade"])
def test_everything_comes_through_and_goes_on(empty, tmp_path, way):
    db = old_database(empty, plain="plain" in way)
    before, grants = seen(db), catalog.grants(db.connect(), "bob")
    held = "SELECT job, run_id, token FROM recurring._runs WHERE token IS NOT NULL AND owner = current_user"
    tokens = {role: {job: attempt for job, *attempt in rows(db.connect(role), held)} for role in ROLES}
    assert {state for (state,) in rows(db.connect(), "SELECT state FROM recurring.runs")} == {
        *("queued", "running", "retrying", "succeeded", "failed", "cancelled")
    }
    assert all(before["bob", view][1] for view in VIEWS)

    if "restore" in way:
        archive, db = dump(db, tmp_path / "archive"), empty()
        db.connect().execute("CREATE EXTENSION pg_recurring VERSION '0.1.0'")
        assert restore(db, archive, "--exit-on-error").stderr == ""
    if way == "alter extension":
        db.connect().execute("ALTER EXTENSION pg_recurring UPDATE")
    else:
        assert db.command("upgrade").stdout.startswith(f"Upgraded to pg_recurring {Scripts().version}")

    assert seen(db, like=before) == before
    kept = {(name.partition("(")[0], privilege) for name, _, privilege in catalog.grants(db.connect(), "bob")}
    assert {(name, privilege) for name, _, privilege in grants if name in VIEWS or name == "_runs"} <= kept
    for role in ROLES:
        goes_on(connect(db, role), tokens[role])


def test_a_stored_job_is_unchanged_when_it_is_defined_again(empty):
    """Otherwise an application's first start would move its intervals, and put a change on record for every job."""
    db = old_database(empty)
    database.upgrade(db.connect(), Scripts())
    bob = connect(db, "bob")
    before = rows(bob, "TABLE recurring.changes"), rows(bob, "SELECT name, next_run_at FROM recurring.jobs ORDER BY 1")
    bob.execute("""
        SELECT recurring.schedule('interval', '90 minutes', 'SELECT 1', queue => 'interval', max_runs => 9,
                                  rerun_lost => true);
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


@pytest.mark.parametrize("options", [["--jobs=1"], ["--jobs=2"], ["--exit-on-error"]], ids=" ".join)
def test_an_old_dump_is_refused_with_the_steps_and_nobody_serves_the_rest(empty, tmp_path, options):
    archive, db = dump(old_database(empty), tmp_path / "archive"), empty()
    done = restore(db, archive, *options)
    assert done.returncode == 1
    assert "CREATE EXTENSION pg_recurring VERSION '0.1.0'" in done.stderr
    for role in ["app"] if "--exit-on-error" in options else ROLES:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="half loaded"):
            db.connect(role).execute("SELECT recurring.version()")
    agent = db.command("agent", "--once")
    assert agent.returncode == 1
    assert "half loaded" in agent.stderr


def test_nobody_serves_a_restore_that_stopped_half_way(empty, tmp_path):
    archive, db = dump(old_database(empty), tmp_path / "archive"), empty()
    db.connect().execute("CREATE EXTENSION pg_recurring")
    assert restore(db, archive, "--data-only", "--table=_ticks").returncode == 0
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="a restore has not finished"):
        db.connect().execute("SELECT recurring.version()")
