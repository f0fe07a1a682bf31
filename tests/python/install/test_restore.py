"""pg_dump and pg_restore bring back every row, grant and sequence."""

import psycopg
import pytest
from psycopg import errors

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog
from tools.cluster import run


def contents(db):
    """A count and a checksum of each table's rows, and each sequence's value."""
    conn = db.connect("postgres")
    tables = rows(conn, "SELECT tablename FROM pg_tables WHERE schemaname = 'recurring' AND tablename <> '_installers'")
    summary = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM recurring.{} t"
    sequences = rows(conn, "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'recurring'")
    return {table: rows(conn, summary.format(table))[0] for (table,) in tables} | dict(sequences)


@pytest.fixture
def restored(empty, tmp_path):
    def restored(source, restorer):
        """Dump as the backup role, and restore into a new database."""
        target, archive = empty(owner=restorer), tmp_path / "archive"
        run(source.cluster.bin / "pg_dump", "--format=custom", f"--file={archive}", source.dsn("backup"))
        command = [source.cluster.bin / "pg_restore", "-j2", "--exit-on-error", f"--dbname={target.dsn(restorer)}"]
        run(*command, archive)
        return target

    return restored


def at(conn, instant):
    conn.execute("SELECT set_config('recurring.now', %s, false)", [instant])


def work(conn):
    conn.execute("SELECT recurring.tick()")
    conn.execute("SELECT recurring.complete(run_id, token) FROM recurring.claim('test')")


@pytest.fixture
def plain():
    """The restoring role comes to own the objects only in an extension, so that is the form to test most."""
    return False


@pytest.fixture
def source(empty, plain):
    """Jobs and history of app's and bob's. "hourly" has run at 01:00."""
    db = empty()
    app, bob = db.connect(), db.connect("bob")
    database.install(app, Scripts(), plain=plain)
    app.execute("SELECT recurring.grant_access('bob')")
    for conn in app, bob:
        conn.execute("SELECT recurring.configure('test_clock', 'on')")
        at(conn, "2027-03-01 00:30Z")
        conn.execute("SELECT recurring.set_calendar('bank', '{2027-12-25}')")
        conn.execute("SELECT recurring.schedule('hourly', '@hourly', 'SELECT 1', missed => 'all', overlap => 'allow')")
        at(conn, "2027-03-01 01:00Z")
        work(conn)
        conn.execute("SELECT recurring.enqueue('SELECT 2', run_at => '2030-01-01 00:00Z', key => 'later')")
    return db


@pytest.mark.parametrize(("plain", "jobs"), [(False, 100_000), (True, 1000)], ids=["extension", "plain"])
def test_everything_comes_back_and_catches_up(source, restored, jobs):
    app = source.connect()
    at(app, "2027-03-01 01:00Z")
    app.execute(f"""
        SELECT count(recurring.schedule('customer ' || n, n % 60 || ' 12 * * *', 'SELECT ' || n))
        FROM generate_series(3, {jobs}) AS n""")
    target = restored(source, "postgres")
    assert contents(target) == contents(source)
    assert value(target.connect("postgres"), "SELECT count(*) FROM recurring.jobs") == jobs
    assert catalog.grants(target.connect(), "bob") == catalog.grants(app, "bob") != set()

    for role in "app", "bob":
        conn = target.connect(role)
        at(conn, "2027-03-01 04:10Z")
        assert value(conn, "SELECT recurring.tick()") == 3
        hours = "SELECT to_char(scheduled_for AT TIME ZONE 'UTC', 'HH24'), state FROM recurring.runs"
        assert rows(conn, f"{hours} WHERE job = 'hourly' AND owner = current_user ORDER BY run_id") == [
            ("01", "succeeded"),
            *((hour, "queued") for hour in ("02", "03", "04")),
        ]
        assert value(conn, "SELECT recurring.schedule('new', '@daily', 'SELECT 1')") > jobs


def test_a_backup_role_reads_everything_and_schedules_nothing(source):
    backup = source.connect("backup")
    assert rows(backup, "SELECT owner FROM recurring.jobs ORDER BY 1") == [("app",), ("bob",)]
    for statement in [
        "SELECT recurring.schedule('a', '@daily', 'SELECT 1')",
        "SELECT recurring.enqueue('SELECT 1')",
        "SELECT recurring.grant_access('backup')",
        "UPDATE recurring.jobs SET sql = 'SELECT 2'",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            backup.execute(statement)


@pytest.mark.parametrize("restorer", ["app", "restorer", "postgres"])
def test_the_installer_keeps_its_access_whoever_restores(source, restored, restorer):
    target = restored(source, restorer)
    assert contents(target) == contents(source)
    app = target.connect()
    app.execute("SELECT recurring.grant_access('carol')")
    target = restored(target, "postgres")
    for role in "app", "bob", "carol":
        assert value(target.connect(role), "SELECT recurring.schedule('new', '@daily', 'SELECT 1')")
    target.connect().execute("SELECT recurring.grant_access('team'); SELECT recurring.revoke_access('team')")
    assert catalog.grants(target.connect(), "team") == set()


def test_a_grant_that_the_installer_cannot_revoke_is_an_error(source, restored):
    target = restored(source, "restorer")
    with pytest.raises(errors.InsufficientPrivilege, match="let in by another role"):
        target.connect().execute("SELECT recurring.revoke_access('bob')")


def test_an_installer_that_was_shut_out_stays_out_and_takes_nobody_along(source, restored):
    target = restored(source, "restorer")
    target.connect().execute("SELECT recurring.grant_access('carol')")
    target.connect("restorer").execute("SELECT recurring.revoke_access('app')")
    target = restored(target, "postgres")
    assert catalog.grants(target.connect("postgres"), "app") == set()
    assert value(target.connect("carol"), "SELECT recurring.schedule('new', '@daily', 'SELECT 1')")


def test_a_restore_survives_an_installer_that_no_longer_exists(empty, restored, server):
    server.psql("CREATE ROLE leaver LOGIN")
    source = empty(owner="leaver")
    with psycopg.connect(source.dsn("leaver")) as conn:
        conn.execute("CREATE EXTENSION pg_recurring; SELECT recurring.schedule('a', '@daily', 'SELECT 1')")
    server.psql("ALTER ROLE leaver RENAME TO somebody_else")
    assert rows(restored(source, "postgres").connect("postgres"), "SELECT owner FROM recurring.jobs") == [("leaver",)]


def test_a_restore_readmits_the_installer_and_not_a_later_role_of_its_name(empty, restored, server):
    server.psql("CREATE ROLE founder LOGIN")
    source = empty(owner="founder")
    conn = source.connect("founder")
    conn.execute("CREATE EXTENSION pg_recurring; SELECT recurring.schedule('a', '@daily', 'SELECT 1')")
    server.psql("ALTER ROLE founder RENAME TO emeritus; CREATE ROLE founder LOGIN")
    assert catalog.grants(restored(source, "postgres").connect("postgres"), "founder") == set()
    conn.execute("SELECT recurring.reassign('founder', 'emeritus')")
    assert rows(restored(source, "postgres").connect("emeritus"), "SELECT name FROM recurring.jobs") == [("a",)]
