"""The schema "cron" through an installation's life, in both forms."""

import psycopg
import pytest
from psycopg import errors

from pg_recurring.base.errors import RecurringError
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import cluster_with_pg_cron, rows, value
from tests.python.install.conftest import Database
from tests.python.install.releases import RELEASES, Released
from tests.python.install.test_upgrade import future
from tools.cluster import Cluster, run

JOBS = "SELECT jobname, username FROM cron.job ORDER BY 1"


def use(conn, name):
    """Every kind of call."""
    conn.execute("SELECT cron.schedule(%s, '0 0 29 2 *', 'SELECT 1'), recurring.run_now(%s)", [name, name])
    conn.execute("CALL recurring.work()")
    conn.execute("SELECT cron.alter_job(id, '@daily'), cron.unschedule(id) FROM cron.schedule('@hourly', 'TABLE t') id")
    assert rows(conn, "DELETE FROM cron.job_run_details RETURNING status") == [("succeeded",)]


def test_it_follows_grant_access(empty, plain):
    db = empty()
    app, bob, carol = db.connect(), db.connect("bob"), db.connect("carol")
    app.execute(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO bob"
    )
    database.install(app, Scripts(), plain=plain)
    app.execute("SELECT recurring.install_cron(), recurring.grant_access('carol', read_only => true)")
    assert not value(bob, "SELECT has_schema_privilege('cron', 'CREATE') OR has_table_privilege('cron.job', 'TRIGGER')")

    def assert_refused(conn, *statements):
        for statement in statements:
            with pytest.raises(errors.InsufficientPrivilege):
                conn.execute(statement)

    schedule = "SELECT cron.schedule('@daily', 'SELECT 1')"
    assert_refused(bob, schedule, JOBS, "TABLE cron.job_run_details")
    app.execute("SELECT recurring.grant_access('bob')")
    use(app, "a")
    use(bob, "b")
    assert not value(bob, "SELECT recurring.install_cron()")
    assert_refused(bob, "SELECT recurring.install_cron(time_zone => 'Asia/Tokyo')")
    assert [rows(conn, JOBS) for conn in (app, bob, carol)] == [
        [("a", "app")],
        [("b", "bob")],
        [("a", "app"), ("b", "bob")],
    ]
    assert_refused(carol, schedule, "UPDATE cron.job SET active = false", "DELETE FROM cron.job")
    app.execute("SELECT recurring.revoke_access('bob')")
    assert_refused(bob, schedule, JOBS)


def test_a_grant_of_all_lets_no_role_run_code_as_another(empty):
    """Migrations for pg_cron often hold this grant. It includes TRIGGER, and a trigger has the rights of the writer."""
    db = empty()
    app, bob = db.connect(), db.connect("bob")
    database.install(app, Scripts(), cron=True)
    app.execute("GRANT ALL ON ALL TABLES IN SCHEMA cron TO bob; CREATE SCHEMA bob; GRANT ALL ON SCHEMA bob TO bob")
    bob.execute("""CREATE FUNCTION bob.tell() RETURNS trigger LANGUAGE plpgsql
                   AS $$ BEGIN RAISE 'bob''s code runs as %', current_user; END $$""")
    for view in "cron.job", "cron.job_run_details":
        for name, when, each in ("a", "BEFORE", "STATEMENT"), ("b", "INSTEAD OF", "ROW"), ("c", "AFTER", "STATEMENT"):
            bob.execute(f"""CREATE TRIGGER {name} {when} INSERT OR UPDATE OR DELETE ON {view}
                            FOR EACH {each} EXECUTE FUNCTION bob.tell()""")
    use(app, "job")
    assert rows(app, "UPDATE cron.job SET active = false RETURNING jobname, active") == [("job", False)]
    for statement in "INSERT INTO cron.job_run_details VALUES (1)", "UPDATE cron.job_run_details SET status = 'failed'":
        with pytest.raises(psycopg.Error, match=r"cannot (insert into|update) view"):
            app.execute(statement)


def test_it_survives_upgrades(tmp_path, plain):
    """Roles that an earlier release let in can use it, and the next release keeps it with what is built on it."""
    with Cluster({"fsync": "off"}) as server, server.database() as name:
        server.psql(f"CREATE ROLE app LOGIN; CREATE ROLE bob LOGIN; ALTER DATABASE {name} OWNER TO app")
        with (
            psycopg.connect(server.dsn(name, "app"), autocommit=True) as app,
            psycopg.connect(server.dsn(name, "bob"), autocommit=True) as bob,
        ):
            database.install(app, Released(RELEASES[-1]), plain=plain)
            app.execute("SELECT recurring.grant_access('bob')")
            database.upgrade(app, Scripts())
            app.execute("SELECT recurring.install_cron('Asia/Tokyo'); CREATE VIEW mine AS TABLE cron.job")
            use(bob, "before")
            server.install_extension(future(tmp_path))
            database.upgrade(app, Scripts(tmp_path))
            use(bob, "later")
            assert rows(bob, "SELECT name, time_zone FROM recurring.jobs ORDER BY 1") == [
                ("before", "Asia/Tokyo"),
                ("later", "Asia/Tokyo"),
            ]
            assert rows(app, "TABLE mine") == []


def test_what_was_imported_before_the_upgrade_is_in_it(empty):
    app = empty().connect()
    database.install(app, Released("0.2.0"))
    app.execute("""SELECT recurring.apply('pg_cron', '{"imported": {"schedule": "@daily", "sql": "SELECT 1"}}'),
                          recurring.schedule('own', '@daily', 'SELECT 1')""")
    database.upgrade(app, Scripts())
    app.execute("SELECT recurring.install_cron()")
    assert rows(app, JOBS) == [("imported", "app")]


@pytest.mark.parametrize("restorer", ["app", "postgres"])
def test_it_survives_dump_and_restore(empty, tmp_path, plain, restorer):
    source, target, archive = empty(), empty(), tmp_path / "archive"
    app = source.connect()
    database.install(app, Scripts(), plain=plain)
    app.execute("SELECT recurring.install_cron('Asia/Tokyo', true), recurring.grant_access('bob')")
    app.execute("CREATE VIEW failures AS SELECT * FROM cron.job_run_details WHERE status = 'failed'")
    use(source.connect("bob"), "before")
    run(source.cluster.bin / "pg_dump", "--format=custom", f"--file={archive}", source.dsn("backup"))
    run(source.cluster.bin / "pg_restore", "-j2", "--exit-on-error", f"--dbname={target.dsn(restorer)}", archive)

    bob = target.connect("bob")
    use(bob, "later")
    bob.execute("SELECT cron.schedule('later', '0 3 1-7 * 1', 'SELECT 1')")
    assert rows(bob, "SELECT name, schedule, time_zone FROM recurring.jobs ORDER BY 1") == [
        ("before", "0 0 29 2 *", "Asia/Tokyo"),
        ("later", "0 3 1-7 * 1&", "Asia/Tokyo"),
    ]
    assert not value(target.connect(), "SELECT recurring.install_cron()")


def test_it_comes_with_install_and_goes_with_uninstall(empty, plain):
    db = empty()
    app = db.connect()
    for _ in range(2):
        done = db.command("install", "--cron", *["--plain"] * plain)
        assert (done.returncode, 'schema "cron"' in done.stdout) == (0, True), done.stderr
    use(app, "job")
    app.execute("CREATE VIEW mine AS TABLE cron.job")
    with pytest.raises(RecurringError, match=r"view public\.mine"):
        database.uninstall(app, Scripts())
    app.execute("DROP VIEW mine")
    database.uninstall(app, Scripts())
    assert rows(app, "SELECT to_regnamespace('cron'), to_regnamespace('recurring')") == [(None, None)]

    app.execute(db.command("install", "--cron", "--print").stdout)
    use(app, "job")


def test_a_superuser_is_not_made_to_run_the_owners_code(empty):
    db = empty()
    db.command("install")
    assert "--role" in db.command("install", "--cron", user="postgres").stderr
    assert db.command("install", "--cron", "--role", "app", user="postgres").returncode == 0


@pytest.mark.parametrize(
    "other", ["CREATE SCHEMA cron AUTHORIZATION bob", "CREATE SCHEMA cron AUTHORIZATION app CREATE TABLE job ()"]
)
def test_another_schema_of_that_name_is_left_alone(empty, other):
    db = empty()
    db.connect("postgres").execute(other)
    assert 'schema "cron" exists' in db.command("install", "--cron").stderr
    app = db.connect()
    assert database.find(app) is None
    database.install(app, Scripts())
    database.uninstall(app, Scripts())
    assert value(app, "SELECT to_regnamespace('cron')")


def test_moving_from_a_real_pg_cron_as_the_manual_says(tmp_path):
    with cluster_with_pg_cron() as server, psycopg.connect(server.dsn(), autocommit=True) as conn:
        command = Database(server, "postgres", None).command
        conn.execute("CREATE EXTENSION pg_cron; SELECT cron.schedule('old', '0 0 29 2 *', 'VACUUM')")
        assert "pg_cron is installed" in command("install", "--cron", user="postgres").stderr
        (tmp_path / "jobs.yml").write_text(command("import", "pg_cron", user="postgres").stdout)
        conn.execute("DROP EXTENSION pg_cron")
        for step in ("install", "--cron"), ("apply", tmp_path / "jobs.yml"):
            assert command(*step, user="postgres").returncode == 0
        assert value(conn, "SELECT to_regclass('cron.job') IS NOT NULL")
        conn.execute("SELECT cron.schedule('old', '@daily', 'ANALYZE')")
        assert rows(conn, "SELECT jobname, schedule, command FROM cron.job") == [("old", "@daily", "ANALYZE")]
        assert value(conn, "SELECT cron.unschedule('old')")


def test_the_zone_defaults_to_pg_crons_setting(db):
    db.execute("SET cron.timezone = '+03:00'")
    with pytest.raises(errors.InvalidParameterValue, match="westwards"):
        db.execute("SELECT recurring.install_cron()")
    db.execute("SET cron.timezone = 'Asia/Tokyo'; SELECT recurring.install_cron(); RESET cron.timezone")
    use(db, "job")
    assert value(db, "SELECT time_zone FROM recurring.jobs") == "Asia/Tokyo"
