"""status says OK only when it has looked, and all is well."""

import pytest
from psycopg.conninfo import make_conninfo

FAIL_ALL = (
    "SELECT recurring.tick(), (SELECT count(recurring.fail(run_id, token, 'boom')) FROM recurring.claim('a', 500))"
)


@pytest.fixture
def stranger(db, admin, dsn, dbname):
    """The name of a role that was let in, and its connection string."""
    role = f"stranger_{dbname}"
    admin.execute(f"CREATE ROLE {role} LOGIN")
    db.execute("SELECT recurring.grant_access(%s)", [role])
    return role, make_conninfo(dsn, user=role)


def test_a_role_that_sees_nobody_is_told_the_grant_to_make(cli, db, stranger):
    role, dsn = stranger
    assert cli("status", "--dsn", dsn).stdout.startswith("OK: ")  # there is nothing that it could miss
    db.execute(f"SELECT recurring.register('a'), recurring.enqueue('SELECT 1'); {FAIL_ALL}")
    said = " ".join(cli("status", "--dsn", dsn, code=3).stdout.split())
    assert said.startswith("UNKNOWN: ")
    assert cli("status", "--dsn", dsn, "--owner", "app", code=3).stdout.startswith("UNKNOWN: ")
    assert cli("status", "--dsn", dsn, "--owner", role, code=3).stdout.startswith("UNKNOWN: ")
    db.execute(said[said.index("SELECT") :].rstrip("."))
    assert cli("status", "--dsn", dsn, code=2).stdout.startswith("ERROR: 1 error; 1 live agent")


def test_a_misspelt_owner_is_unknown(cli):
    assert "no such role" in cli("status", "--owner", "ap", code=3).stderr


def test_every_database_is_checked(cli, db, admin, dsn, dbname, tmp_path):
    admin.execute(f"CREATE DATABASE other_{dbname} TEMPLATE installed")
    healthy, down = make_conninfo(dsn, dbname=f"other_{dbname}"), f"host={tmp_path} password=hunter2"
    db.execute("SELECT recurring.schedule('a', '@daily', 'SELECT 1')")
    said = cli("status", "--dsn", dsn, "--dsn", down, "--dsn", "oops =", "--dsn", healthy, code=2).output
    assert "ERROR: of 4 databases, 1 error, 2 unknown, 1 ok\n" in said
    assert ("no_agent" in said, "hunter2" in said) == (True, False)
    told = cli.json("status", "--dsn", down, "--dsn", healthy, code=3)
    assert (told["status"], [one["status"] for one in told["databases"]]) == ("unknown", ["unknown", "ok"])
    admin.execute(f"DROP DATABASE other_{dbname}")


def test_totals_are_exact(cli, db):
    db.execute("SELECT recurring.schedule('n' || n, sql => 'SELECT 1') FROM generate_series(1, 100) n")
    db.execute(f"SELECT recurring.tick(); {FAIL_ALL}")
    said = cli("status", code=2).stdout
    assert said.startswith("ERROR: 100 errors")
    assert (said.count("boom"), "And 80 more" in said) == (20, True)


def test_an_owner_that_cannot_log_in_or_was_renamed(cli, db, admin, dbname, dsn):
    role = f"group_{dbname}"
    admin.execute(f"CREATE ROLE {role}")
    db.execute("SELECT recurring.grant_access(%s)", [role])
    admin.execute("SELECT recurring.schedule('a', '@daily', 'SELECT 1', owner => %s)", [role])
    [problem] = cli.json("status", code=2)["problems"]
    assert f"--role {role}" in problem["hint"]

    admin.execute(f"ALTER ROLE {role} RENAME TO new_{role}; ALTER ROLE new_{role} LOGIN")
    for viewer in (dsn, make_conninfo(dsn, user=f"new_{role}")):
        [problem] = cli.json("status", "--dsn", viewer, code=2)["problems"]
        assert (problem["problem"], "reassign" in problem["hint"]) == ("orphaned", True)


def test_a_paused_job_that_must_succeed_is_an_error(cli, set_clock):
    set_clock("2027-01-01T00:00Z")
    cli("schedule", "backup", "@daily", "SELECT 1", "--succeed-within", "26 hours", "--paused")
    cli("status")
    set_clock("2027-01-02T02:00Z")
    assert 'error: no_success "backup"' in cli("status", code=2).stdout
