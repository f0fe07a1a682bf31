"""install and uninstall, with and without the extension's files on the server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from pg_recurring.base.errors import NotInstalled, RecurringError
from pg_recurring.install import UpgradeNeeded, check_version, database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog
from tools.cluster import PROJECT, pg_config, run

VERSION = Scripts().version
HAS_SCHEMA = "SELECT to_regnamespace('recurring') IS NOT NULL"


def test_a_database_owner_installs_on_a_managed_server(empty, managed):
    db = empty(managed)
    assert db.command("install").stdout == f"Installed pg_recurring {VERSION} (plain SQL, owned by app).\n"
    assert value(db.connect(), "SELECT recurring.version()") == VERSION
    assert db.command("install").stdout.startswith("Already installed")
    assert db.command("upgrade").stdout.startswith("Up to date")


def test_the_extension_is_used_where_the_server_has_it(empty):
    db = empty()
    assert db.command("install").stdout == f"Installed pg_recurring {VERSION} (an extension, owned by app).\n"
    assert value(db.connect(), "SELECT extversion FROM pg_extension WHERE extname = 'pg_recurring'") == VERSION


def test_a_member_installs_for_a_role_that_cannot_log_in(empty):
    done = empty(owner="team").command("install", "--role=team", user="carol")
    assert done.stdout == f"Installed pg_recurring {VERSION} (an extension, owned by team).\n"


def test_both_forms_are_equal(empty, managed):
    extension, plain = empty().connect(), empty(managed).connect()
    managed.psql("CREATE ROLE bob")
    for conn in extension, plain:
        database.install(conn, Scripts())
        conn.execute("SELECT recurring.grant_access('bob')")
    assert ("function", "recurring.grant_access(name,boolean)") in catalog.objects(plain)
    assert catalog.objects(plain) == catalog.objects(extension)
    assert catalog.grants(plain) == catalog.grants(extension)


def test_make_and_python_build_the_same_scripts(server):
    share = server.root / pg_config("sharedir").relative_to("/")
    assert (share / f"extension/pg_recurring--{VERSION}.sql").read_text() == Scripts().install()
    assert (share / f"extension/pg_recurring--0.2.0--{VERSION}.sql").read_text() == Scripts().upgrade("0.2.0")


def test_printed_sql_runs_in_psql(empty, managed, tmp_path):
    db, script = empty(managed), tmp_path / "migration.sql"
    for command, installed in ("install", True), ("uninstall", False):
        script.write_text(db.command(command, "--print").stdout)
        assert value(db.connect(), HAS_SCHEMA) != installed
        run(managed.bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={script}", db.dsn())
        assert value(db.connect(), HAS_SCHEMA) == installed


def test_printed_sql_leaves_a_migration_its_transaction_and_settings(empty):
    db = empty()
    conn = db.connect()
    settings = "SELECT current_setting('search_path'), current_setting('check_function_bodies')"
    before = rows(conn, settings)
    with conn.transaction(force_rollback=True):
        conn.execute(db.command("install", "--print").stdout)
        assert rows(conn, settings) == before
    assert not value(conn, HAS_SCHEMA)


def test_the_callers_settings_do_not_reach_the_installation(empty, plain):
    usual, odd = empty().connect(), empty().connect()
    odd.execute("""
        CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz RETURN 'epoch'::timestamptz;
        SET search_path = public, pg_catalog; SET standard_conforming_strings = off; SET DateStyle = German;
        SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Kathmandu'""")
    for conn in usual, odd:
        database.install(conn, Scripts(), plain=plain)
    odd.execute("RESET ALL; DROP FUNCTION public.clock_timestamp()")
    assert catalog.objects(odd) == catalog.objects(usual)


def test_create_extension_refuses_to_misread_its_strings(empty):
    conn = empty().connect()
    conn.execute("SET standard_conforming_strings = off")
    with pytest.raises(errors.FeatureNotSupported, match="standard_conforming_strings"):
        conn.execute("CREATE EXTENSION pg_recurring")


def test_replicas_may_install_at_once(empty, plain):
    db = empty()
    db.connect().execute(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")
    connections = [db.connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda conn: database.install(conn, Scripts(), plain=plain), connections)) == 1


@pytest.mark.parametrize("installer", ["app", "postgres"])
def test_a_schema_of_another_role_is_refused(empty, plain, installer):
    db = empty()
    db.connect("postgres").execute("CREATE SCHEMA recurring AUTHORIZATION bob")
    with pytest.raises(errors.InsufficientPrivilege, match='belongs to another role, "bob"'):
        database.install(db.connect(installer), Scripts(), plain=plain)


def test_a_schema_in_use_is_refused(empty, plain):
    conn = empty().connect()
    conn.execute("CREATE SCHEMA recurring CREATE TABLE invoices ()")
    with pytest.raises(errors.DuplicateSchema, match="not empty"):
        database.install(conn, Scripts(), plain=plain)


def test_an_empty_schema_of_the_installer_is_adopted(empty, plain):
    conn = empty().connect()
    conn.execute("CREATE SCHEMA recurring; GRANT CREATE ON SCHEMA recurring TO PUBLIC")
    database.install(conn, Scripts(), plain=plain)
    assert not value(conn, "SELECT has_schema_privilege('bob', 'recurring', 'CREATE')")
    database.uninstall(conn, Scripts())
    assert not value(conn, HAS_SCHEMA)


def test_a_role_that_may_not_install_is_told_so(empty, managed):
    done = empty(managed, owner="postgres").command("install")
    assert done.returncode == 1
    assert "permission denied for database" in done.stderr
    assert "Install as the database's owner" in done.stderr
    assert "Traceback" not in done.stderr


def test_uninstall_asks_first(empty, plain):
    db = empty()
    conn = db.connect()
    database.install(conn, Scripts(), plain=plain)
    for answer in "", "\n", "n\n":
        assert db.command("uninstall", answer=answer).returncode == 1
        assert value(conn, HAS_SCHEMA)
    assert db.command("uninstall", answer="y\n").returncode == 0
    assert not value(conn, HAS_SCHEMA)
    assert "not installed" in db.command("uninstall", "--yes").stdout


def test_uninstall_keeps_what_users_built_on_it(empty, plain):
    conn = empty().connect()
    database.install(conn, Scripts(), plain=plain)
    for definition in [
        "CREATE VIEW mine AS SELECT * FROM recurring.jobs",
        "CREATE TABLE mine (run recurring.runs)",
        "CREATE TABLE mine (run_id bigint DEFAULT recurring.run_id())",
        "CREATE FUNCTION mine() RETURNS text RETURN recurring.version()",
        "CREATE TABLE recurring.mine ()",
        "CREATE FUNCTION recurring.mine() RETURNS int RETURN 1",
    ]:
        conn.execute(definition)
        with pytest.raises(RecurringError, match=r"other objects depend on pg_recurring: .*mine"):
            database.uninstall(conn, Scripts())
        conn.execute("DROP " + " ".join(definition.split()[1:3]))
    database.uninstall(conn, Scripts())
    assert not value(conn, HAS_SCHEMA)


def test_uninstall_leaves_an_unrelated_schema_of_that_name(empty):
    db = empty()
    db.connect().execute("CREATE SCHEMA recurring CREATE TABLE jobs ()")
    assert "not installed" in db.command("uninstall", "--yes").stdout
    with pytest.raises(errors.UndefinedObject, match="not installed"):
        db.connect().execute(db.command("uninstall", "--print").stdout)
    assert value(db.connect(), "SELECT count(*) FROM recurring.jobs") == 0


def test_check_version():
    check_version(VERSION)
    with pytest.raises(NotInstalled):
        check_version(None)
    check_version("0.10.0")
    with pytest.raises(UpgradeNeeded, match=rf"has pg_recurring 0\.1\.0, and this program needs {VERSION}") as refusal:
        check_version("0.1.0")
    assert refusal.value.hint == "Run: pg-recurring upgrade"


def test_pgxn_metadata_names_this_version():
    meta = json.loads((PROJECT / "META.json").read_text())
    assert meta["version"] == meta["provides"]["pg_recurring"]["version"] == VERSION
