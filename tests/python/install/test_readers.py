"""Roles that see every owner's rows and change none: those let in read-only, and members of pg_read_all_data."""

import pytest
from psycopg import errors

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog
from tools.cluster import run

TRACES = """
    SELECT recurring.set_calendar('c', '{}'), recurring.register('agent'),
           recurring.schedule('j', '1 hour', 'SELECT 1', start_at => now() - interval '3 hours', grace => '1 day');
    SELECT recurring.tick();
    SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('agent')"""
VIEWS = ["jobs", "runs", "attempts", "skips", "ticks", "changes", "agents", "calendars", "health"]


@pytest.fixture
def plain():
    return False


@pytest.fixture
def shared(empty, plain):
    """app and bob have jobs. The group "team", with carol in it, may read."""
    db = empty()
    app = db.connect()
    database.install(app, Scripts(), plain=plain)
    app.execute("SELECT recurring.grant_access('bob'), recurring.grant_access('team', read_only => true)")
    for conn in app, db.connect("bob"):
        conn.execute(TRACES)
    return db


def owners(conn, view="jobs"):
    return {owner for (owner,) in rows(conn, f"SELECT owner FROM recurring.{view}")}


@pytest.mark.parametrize("role", ["carol", "auditor"])
def test_a_reader_sees_everything_and_changes_nothing(shared, role):
    reader = shared.connect(role)
    assert {view: owners(reader, view) for view in VIEWS} == {view: {"app", "bob"} for view in VIEWS}
    assert owners(shared.connect("bob")) == {"bob"}
    assert rows(reader, "SELECT DISTINCT job FROM recurring.upcoming(name => 'j', owner => 'bob')") == [("j",)]
    assert "failed" in shared.command("status", user=role).stdout
    run_id = value(reader, "SELECT max(run_id) FROM recurring.runs")
    for statement in [
        "SELECT recurring.schedule('k', '@daily', 'SELECT 1')",
        "SELECT recurring.enqueue('SELECT 1')",
        "SELECT recurring.pause('j', 'bob')",
        "SELECT recurring.configure('keep_history', '1 day', 'bob')",
        "SELECT recurring.tick()",
        f"SELECT recurring.retry({run_id})",
        f"SELECT recurring.cancel({run_id})",
        "SELECT recurring.reassign('bob', current_user)",
        "SELECT recurring.grant_access(current_user)",
        "DELETE FROM recurring.jobs",
        "DELETE FROM recurring._history",
        "SELECT nextval('recurring._run_ids')",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(statement)


def test_a_reader_that_has_jobs_too_writes_only_its_own(shared):
    shared.connect().execute("SELECT recurring.grant_access('auditor')")
    auditor = shared.connect("auditor")
    auditor.execute(TRACES)
    assert owners(auditor) == {"app", "bob", "auditor"}
    assert rows(auditor, "DELETE FROM recurring._attempts RETURNING owner") == [("auditor",)]
    assert auditor.execute("UPDATE recurring._jobs SET owner = current_user WHERE owner = 'bob'").rowcount == 0
    with pytest.raises(errors.InsufficientPrivilege):
        auditor.execute("UPDATE recurring.jobs SET priority = 1 WHERE owner = 'bob'")


def test_the_last_grant_decides(shared):
    app, bob = shared.connect(), shared.connect("bob")
    as_writer = catalog.grants(app, "bob")
    app.execute("SELECT recurring.grant_access('bob', read_only => true)")
    assert owners(bob) == {"app", "bob"}
    assert {privilege for *_, privilege in catalog.grants(app, "bob")} == {"USAGE", "EXECUTE", "SELECT"}
    app.execute("SELECT recurring.grant_access('bob')")
    assert owners(bob) == {"bob"}
    assert catalog.grants(app, "bob") == as_writer
    app.execute("SELECT recurring.revoke_access('team')")
    assert catalog.grants(app, "team") == set()
    for arguments in "'app', true", "'bob', NULL":
        with pytest.raises(errors.InvalidParameterValue):
            app.execute(f"SELECT recurring.grant_access({arguments})")


@pytest.mark.parametrize("plain", [False, True], ids=["extension", "plain"])
def test_a_dump_with_row_security_has_every_row_and_keeps_the_readers(shared, empty, tmp_path):
    copy, archive, programs = empty(), tmp_path / "archive", shared.cluster.bin
    run(programs / "pg_dump", "--enable-row-security", "-Fc", f"--file={archive}", shared.dsn("auditor"))
    run(programs / "pg_restore", "--exit-on-error", f"--dbname={copy.dsn('postgres')}", archive)
    assert owners(copy.connect("carol"), "runs") == {"app", "bob"}
    assert owners(copy.connect("bob"), "runs") == {"bob"}
    copy.connect().execute("SELECT recurring.grant_access('restorer', read_only => true)")
    assert owners(copy.connect("restorer")) == {"app", "bob"}


def test_install_says_which_backups_must_change(empty):
    said = empty().command("install").stderr
    assert "BYPASSRLS" in said
    assert said.endswith("--enable-row-security. That concerns these roles: auditor.\n")
