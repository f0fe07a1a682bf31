"""An upgraded installation equals a fresh one, and leaves alone what users have built on it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from pg_recurring.base.errors import RecurringError
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tests.python.install import catalog
from tests.python.install.releases import RELEASES, Released
from tools.cluster import PROJECT, Cluster, run

NOW = Scripts().version
OLD = Released("0.1.0")
NEW_SOURCES = """
CREATE TABLE recurring._notes (owner name NOT NULL, note text);
CREATE VIEW recurring.notes WITH (security_invoker) AS SELECT * FROM recurring._notes;
CREATE INDEX _by_length ON recurring._notes (length(note));
"""


def future(root, step=""):
    """A checkout of version 90.10, in which this version is a release. It has a new table and view."""
    shutil.copytree(PROJECT / "sql", root / "sql", ignore=shutil.ignore_patterns(RELEASES[-1]))
    shutil.copy(PROJECT / "Makefile", root)
    (root / "pg_recurring.control").write_text((PROJECT / "pg_recurring.control").read_text().replace(NOW, "90.10"))
    (root / f"sql/releases/pg_recurring--{NOW}.sql").write_text(Scripts().install())
    (root / f"sql/releases/pg_recurring--{RELEASES[-1]}--{NOW}.sql").write_text(Scripts().upgrade(RELEASES[-1]))
    (root / "sql/30_tables/41_notes.sql").write_text(NEW_SOURCES)
    (root / f"sql/upgrade/{NOW}").mkdir()
    (root / f"sql/upgrade/{NOW}/10_step.sql").write_text(step)
    return root


@pytest.fixture(scope="module")
def server():
    """A server of this file's own, since it gets other versions' files."""
    with Cluster({"fsync": "off"}) as cluster:
        cluster.psql("CREATE ROLE app LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE carol LOGIN")
        yield cluster


def installed(db, scripts, plain):
    conn = db.connect()
    database.install(conn, scripts, plain=plain)
    conn.execute("SELECT recurring.grant_access('bob')")
    return conn


def description(db):
    """The dump shows grants that an upgrade script has turned into initial privileges, which a restore would lose."""
    conn = db.connect()
    dump = run(db.cluster.bin / "pg_dump", "--schema-only", db.dsn("postgres"))
    parts = {
        "grant": catalog.grants(conn),
        "member": catalog.members(conn),
        "dumped": catalog.dumped(conn),
        "dumped grant": {line for line in dump.splitlines() if line.startswith(("GRANT", "REVOKE"))},
    }
    return catalog.objects(conn) | {(kind, item): "present" for kind, items in parts.items() for item in items}


def differences(upgraded, fresh):
    upgraded, fresh = description(upgraded), description(fresh)
    return "".join(
        f"{key}\n  upgraded: {upgraded.get(key)}\n  fresh:    {fresh.get(key)}\n"
        for key in sorted(upgraded.keys() | fresh.keys(), key=str)
        if upgraded.get(key) != fresh.get(key)
    )


def upgraded_and_fresh(empty, old, new, plain):
    upgraded, fresh = empty(), empty()
    conn = installed(upgraded, old, plain)
    installed(fresh, new, plain)
    assert database.upgrade(conn, new)
    assert not database.upgrade(conn, new)
    assert database.find(conn) == database.Installation(new.version, "app", not plain)
    return upgraded, fresh


@pytest.mark.parametrize("release", RELEASES)
def test_upgraded_equals_fresh(empty, plain, release):
    if found := differences(*upgraded_and_fresh(empty, Released(release), Scripts(), plain)):
        pytest.fail(f"a step in sql/upgrade/{RELEASES[-1]} is missing or wrong:\n{found}", pytrace=False)


def test_two_releases_are_crossed_at_once(empty, server, tmp_path, plain):
    server.install_extension(future(tmp_path))
    assert differences(*upgraded_and_fresh(empty, OLD, Scripts(tmp_path), plain)) == ""


@pytest.mark.parametrize(
    ("step", "seen"),
    [
        ("ALTER TABLE recurring._ticks ADD extra text;\n", "_ticks.extra"),
        ("GRANT SELECT ON recurring.jobs TO bob;\n", "dumped grant"),
    ],
    ids=["a stray column", "grants that left the dump"],
)
def test_the_comparison_sees(empty, server, tmp_path, step, seen):
    server.install_extension(future(tmp_path, step))
    assert seen in differences(*upgraded_and_fresh(empty, Scripts(), Scripts(tmp_path), plain=False))


def test_a_failing_step_undoes_the_earlier_ones(empty, server, tmp_path, plain):
    db = empty()
    conn = installed(db, OLD, plain)
    server.install_extension(future(tmp_path, "SELECT 1 / 0;\n"))
    before = description(db)
    with pytest.raises(errors.DivisionByZero):
        database.upgrade(conn, Scripts(tmp_path))
    assert description(db) == before


def test_what_users_built_survives(empty, plain):
    db = empty()
    app, bob = installed(db, OLD, plain), db.connect("bob")
    app.execute("""
        GRANT CREATE ON SCHEMA public TO bob;
        CREATE TABLE recurring.mine AS SELECT 1 AS n;
        CREATE FUNCTION recurring.count_mine() RETURNS bigint RETURN (SELECT count(*) FROM recurring.mine);
        CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER mine AFTER INSERT ON recurring._history EXECUTE FUNCTION nothing();
        CREATE INDEX mine_by_agent ON recurring._history (agent)""")
    bob.execute("""
        SELECT recurring.schedule('j', '@daily', 'SELECT 1'), recurring.run_now('j');
        CREATE VIEW overview AS
            SELECT j.name, r.state, recurring.describe(j.schedule) IS NOT NULL AS described, recurring.version()
            FROM recurring.jobs j JOIN recurring.runs r USING (job_id);
        CREATE MATERIALIZED VIEW problems AS TABLE recurring.health;
        CREATE TABLE archive (run recurring.runs, written_by bigint DEFAULT recurring.run_id())""")
    database.upgrade(app, Scripts())

    assert rows(bob, "TABLE overview") == [("j", "queued", True, NOW)]
    bob.execute("REFRESH MATERIALIZED VIEW problems; INSERT INTO archive SELECT r FROM recurring.runs r")
    assert rows(bob, "SELECT (run).job, written_by FROM archive") == [("j", None)]
    assert value(app, "SELECT recurring.count_mine()") == 1
    assert {("trigger", "_history mine"), ("relation", "mine_by_agent")} <= catalog.objects(app).keys()


def test_grants_made_by_hand_survive_and_default_privileges_open_nothing(empty, plain):
    app = installed(empty(), OLD, plain)
    app.execute("""
        GRANT SELECT (name) ON recurring.jobs TO carol;
        GRANT EXECUTE ON FUNCTION recurring.pause TO carol WITH GRANT OPTION;
        REVOKE EXECUTE ON FUNCTION recurring.backfill FROM PUBLIC, bob;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO carol;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO carol""")
    database.upgrade(app, Scripts())

    assert [name.partition("(")[0] for name, *_ in catalog.grants(app, "carol")] == ["recurring.pause"]
    assert {privilege for *_, privilege in catalog.grants(app, "-")} == {"EXECUTE"}
    assert rows(
        app,
        """SELECT has_column_privilege('carol', 'recurring.jobs', 'name', 'SELECT'),
                  has_function_privilege('carol', 'recurring.pause'::regproc, 'EXECUTE WITH GRANT OPTION'),
                  has_function_privilege('bob', 'recurring.backfill'::regproc, 'EXECUTE')""",
    ) == [(True, True, False)]


OBSTACLES = {
    "CREATE VIEW mine AS SELECT recurring._settle('app', now())": "because of view public.mine",
    "CREATE FUNCTION mine() RETURNS bigint RETURN recurring.enqueue('END')": r"(?s)public.mine\(\).*recurring.enqueue",
    "CREATE TABLE mine (step recurring._step)": "column step of table public.mine depends on",
    "CREATE FUNCTION recurring.version(int) RETURNS int RETURN 1": r"function recurring.version\(integer\)",
    "CREATE TABLE recurring._refused_dumps ()": "because of table recurring._refused_dumps",
}


def test_an_object_in_the_way_is_named_and_nothing_changes(empty, plain):
    db = empty()
    conn = installed(db, OLD, plain)
    for definition, named in OBSTACLES.items():
        conn.execute(definition)
        before = catalog.objects(conn)
        with pytest.raises(errors.DependentObjectsStillExist, match=named):
            database.upgrade(conn, Scripts())
        assert catalog.objects(conn) == before
        conn.execute("DROP " + " ".join(definition.split()[1:3]))
    assert database.upgrade(conn, Scripts())


def test_printed_sql_applies_only_to_its_own_version(empty):
    db = empty()
    conn = installed(db, OLD, plain=True)
    statement = db.command("upgrade", "--print").stdout
    conn.execute(statement)
    assert value(conn, "SELECT recurring.version()") == NOW
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match=r"upgrades pg_recurring 0\.1\.0 only"):
        conn.execute(statement)


def test_only_the_owner_upgrades(empty, plain):
    db = empty()
    installed(db, OLD, plain)
    admin = db.connect("postgres")
    with pytest.raises(errors.InsufficientPrivilege, match="only its owner") as refusal:
        database.upgrade(admin, Scripts())
    admin.execute(refusal.value.diag.message_hint.partition("run: ")[2])
    assert database.upgrade(admin, Scripts())


def test_an_old_snapshot_is_refused(empty):
    conn = installed(empty(), OLD, plain=False)
    conn.execute("SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(errors.FeatureNotSupported, match="READ COMMITTED"):
        conn.execute("ALTER EXTENSION pg_recurring UPDATE")
    assert database.upgrade(conn, Scripts())


def test_it_waits_for_a_job_without_holding_up_others(empty):
    db = empty()
    conn, job, other = installed(db, OLD, plain=False), db.connect(), db.connect()
    other.execute("SET lock_timeout = '20s'; SELECT recurring.enqueue('SELECT 1')")
    (claimed,) = rows(job, "SELECT run_id, token FROM recurring.claim('agent')")
    with ThreadPoolExecutor(1) as pool:
        with job.transaction():
            job.execute("SELECT FROM recurring.ticks")
            conn.execute("SET lock_timeout = '10ms'")
            with pytest.raises(errors.LockNotAvailable, match=f"server processes {job.info.backend_pid}"):
                database.upgrade(conn, Scripts())
            conn.execute("RESET lock_timeout")
            upgrading = pool.submit(database.upgrade, conn, Scripts())
            wait_for(lambda: value(other, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            other.execute("SELECT recurring.enqueue('SELECT 2')")
            job.execute("SELECT recurring.complete(%s, %s)", claimed)
        assert upgrading.result()
    assert rows(other, "SELECT state FROM recurring.runs ORDER BY run_id") == [("succeeded",), ("queued",)]


def test_an_extension_needs_the_new_files_on_the_server(db, tmp_path):
    with pytest.raises(RecurringError, match=r"lacks the files of pg_recurring 90\.10"):
        database.upgrade(db, Scripts(future(tmp_path)))


def test_a_newer_database_is_left_as_it_is(db):
    assert not database.install(db, OLD)
    assert not database.upgrade(db, OLD)
