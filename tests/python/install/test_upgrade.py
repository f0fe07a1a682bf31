"""An upgraded installation equals a fresh one: for each release kept in tests/releases, and for a made-up future."""

import shutil

import pytest
from psycopg import errors

from pg_recurring.base.errors import RecurringError
from pg_recurring.install import check_version, database
from pg_recurring.install.scripts import Scripts
from support import value
from tests.python.install import catalog
from tools.cluster import PROJECT, Cluster, run

NOW = Scripts().version
RELEASES = sorted(PROJECT.glob("tests/releases/*"))
NEW_VERSION = "CREATE OR REPLACE FUNCTION recurring.version() RETURNS text IMMUTABLE PARALLEL SAFE RETURN '{}';\n"
NEW_INDEX = "CREATE INDEX _by_length ON recurring._installers (length(installer));\n"
NEW_COMMENT = "COMMENT ON INDEX recurring._by_length IS 'New.';\n"


def copy_of(source, root):
    shutil.copytree(source / "sql", root / "sql")
    shutil.copy(source / "pg_recurring.control", root)
    shutil.copy(PROJECT / "Makefile", root)
    return root


def future(root, last_step=NEW_COMMENT):
    """Version 90.10, two steps from this one. Its folder also has a detour, a dead end and a way back."""
    control = copy_of(PROJECT, root) / "pg_recurring.control"
    control.write_text(control.read_text().replace(NOW, "90.10"))
    (root / "sql/95_rights/99_new.sql").write_text(NEW_INDEX + NEW_COMMENT)
    (root / "sql/upgrade").mkdir(exist_ok=True)
    for step, script in {
        f"{NOW}--90.9": NEW_INDEX + NEW_VERSION.format("90.9"),
        "90.9--90.10": last_step + NEW_VERSION.format("90.10"),
        **dict.fromkeys([f"{NOW}--90.1", "90.1--90.9", f"{NOW}--90.2", f"90.9--{NOW}"], "SELECT 1 / 0;"),
    }.items():
        (root / f"sql/upgrade/pg_recurring--{step}.sql").write_text(script)
    return root


@pytest.fixture(scope="module")
def server():
    """A server of this file's own, since it gets other versions' files."""
    with Cluster({"fsync": "off"}) as cluster:
        cluster.psql("CREATE ROLE app LOGIN; CREATE ROLE bob LOGIN")
        yield cluster


def installed(db, root, plain):
    db.cluster.install_extension(root)
    conn = db.connect()
    database.install(conn, Scripts(root), plain=plain)
    conn.execute("SELECT recurring.grant_access('bob')")
    return conn


def description(db):
    """The dump shows grants that an upgrade script has turned into initial privileges, which a restore would lose."""
    conn = db.connect()
    dump = run(db.cluster.bin / "pg_dump", "--schema-only", db.dsn())
    dumped_grants = {line for line in dump.splitlines() if line.startswith(("GRANT", "REVOKE"))}
    return catalog.objects(conn), catalog.grants(conn), catalog.dumped(conn), dumped_grants


def upgraded_and_fresh(empty, old, new, plain):
    upgraded, fresh = empty(), empty()
    conn = installed(upgraded, old, plain)
    installed(fresh, new, plain)
    assert database.upgrade(conn, Scripts(new))
    assert not database.upgrade(conn, Scripts(new))
    assert database.find(conn).is_extension != plain
    return description(upgraded), description(fresh)


@pytest.mark.parametrize("release", [PROJECT, *RELEASES], ids=["made-up", *(release.name for release in RELEASES)])
def test_upgraded_equals_fresh(empty, tmp_path, plain, release):
    new = future(tmp_path / "new") if release == PROJECT else copy_of(PROJECT, tmp_path / "new")
    upgraded, fresh = upgraded_and_fresh(empty, copy_of(release, tmp_path / "old"), new, plain)
    assert upgraded == fresh


@pytest.mark.parametrize(
    "last_step",
    ["", NEW_COMMENT + "GRANT SELECT ON recurring.jobs TO bob;"],
    ids=["a forgotten comment", "grants that left the dump"],
)
def test_the_comparison_sees(empty, tmp_path, last_step):
    upgraded, fresh = upgraded_and_fresh(empty, PROJECT, future(tmp_path, last_step), plain=False)
    assert upgraded != fresh


def test_a_failing_step_undoes_the_earlier_ones(empty, tmp_path, plain):
    db, new = empty(), future(tmp_path, "SELECT 1 / 0;")
    conn = installed(db, PROJECT, plain)
    installed(empty(), new, plain)
    before = description(db)
    with pytest.raises(errors.DivisionByZero):
        database.upgrade(conn, Scripts(new))
    assert description(db) == before


def test_printed_sql_applies_only_to_its_own_version(empty, tmp_path):
    conn = installed(empty(), PROJECT, plain=True)
    statement = database.upgrade_statement(database.find(conn), Scripts(future(tmp_path)))
    conn.execute(statement)
    assert value(conn, "SELECT recurring.version()") == "90.10"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match=f"upgrades pg_recurring {NOW} only"):
        conn.execute(statement)


def test_only_the_owner_upgrades(empty, tmp_path, plain):
    db = empty()
    installed(db, PROJECT, plain)
    with pytest.raises(RecurringError, match="only its owner"):
        database.upgrade(db.connect("postgres"), Scripts(future(tmp_path)))


def test_an_extension_needs_the_new_files_on_the_server(db, tmp_path):
    with pytest.raises(RecurringError, match=r"lacks the files of pg_recurring 90\.10"):
        database.upgrade(db, Scripts(future(tmp_path)))


def test_an_older_database_is_told_to_upgrade(tmp_path):
    with pytest.raises(RecurringError, match=r"needs 90\.10") as refusal:
        check_version(NOW, Scripts(future(tmp_path)))
    assert refusal.value.hint == "Run: pg-recurring upgrade"
