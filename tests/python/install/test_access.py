"""grant_access and revoke_access, and what roles can do without them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value
from tests.python.install import catalog

SCHEDULE = "SELECT recurring.schedule('a', '@daily', 'SELECT 1')"


@pytest.fixture
def installed(empty):
    db = empty()
    database.install(db.connect(), Scripts())
    return db


def test_a_role_is_let_in_and_shut_out(installed):
    app, bob = installed.connect(), installed.connect("bob")
    with pytest.raises(errors.InsufficientPrivilege):
        bob.execute(SCHEDULE)
    app.execute("SELECT recurring.grant_access('bob')")
    bob.execute(SCHEDULE)
    bob.execute("UPDATE recurring.jobs SET priority = 1")
    app.execute("SELECT recurring.revoke_access('bob')")
    assert catalog.grants(app, "bob") == set()
    with pytest.raises(errors.InsufficientPrivilege):
        bob.execute("SELECT recurring.tick()")
    app.execute("SELECT recurring.grant_access('bob')")
    assert rows(bob, "DELETE FROM recurring.jobs RETURNING name, priority") == [("a", 1)]


def test_members_of_a_group_get_in_with_it(installed):
    installed.connect().execute("SELECT recurring.grant_access('team')")
    assert value(installed.connect("carol"), SCHEDULE)


def test_what_is_granted(installed):
    app = installed.connect()
    app.execute("SELECT recurring.grant_access(%s)", ["Bob; --"])
    granted = catalog.grants(app, '"Bob; --"')
    assert {privilege for *_, privilege in granted} == {"USAGE", "EXECUTE", "SELECT", "INSERT", "UPDATE", "DELETE"}
    assert {privilege for name, _, privilege in granted if name == "jobs"} == {"SELECT", "UPDATE", "DELETE"}
    assert {privilege for name, _, privilege in granted if name == "runs"} == {"SELECT"}
    assert "_installers" not in {name for name, *_ in granted}


@pytest.mark.parametrize("function", ["grant_access", "revoke_access"])
def test_refusals(installed, function):
    app, call = installed.connect(), f"SELECT recurring.{function}(%s)"
    for role in "nobody", "public", "PUBLIC", "BOB", "":
        with pytest.raises(errors.UndefinedObject, match="no such role"):
            app.execute(call, [role])
    with pytest.raises(errors.InvalidParameterValue):
        app.execute(call, [None])
    app.execute("SELECT recurring.grant_access('bob')")
    with pytest.raises(errors.InsufficientPrivilege, match="may not change who has access"):
        installed.connect("bob").execute(call, ["carol"])


def test_the_owner_cannot_shut_itself_out(installed):
    with pytest.raises(errors.InvalidParameterValue, match="owns the installation"):
        installed.connect().execute("SELECT recurring.revoke_access('app')")


def test_grants_may_be_made_at_once(installed):
    connections = [installed.connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda conn: conn.execute("SELECT recurring.grant_access('bob')"), connections))
    assert value(installed.connect("bob"), SCHEDULE)


def test_default_privileges_neither_open_nor_break_it(empty, plain):
    db = empty()
    app = db.connect()
    for objects in "SCHEMAS", "TABLES", "SEQUENCES":
        app.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {objects} TO PUBLIC, bob")
    app.execute("ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC")
    database.install(app, Scripts(), plain=plain)
    assert catalog.grants(app) == set()
    app.execute("SELECT recurring.grant_access('bob')")
    assert value(db.connect("bob"), SCHEDULE)
