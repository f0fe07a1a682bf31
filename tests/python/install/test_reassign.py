"""Jobs belong to a role and not to its name, and reassign gives them to another."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tools.cluster import run

WORK = """
    SELECT recurring.set_calendar('c', '{}'), recurring.configure('keep_history', '7 days');
    SELECT recurring.schedule('j', '1 hour', 'SELECT 1', except_calendar => 'c', max_attempts => 2);
    SELECT recurring.apply('file', '{"gone": {"schedule": "@daily", "sql": "SELECT 1"}}');
    SELECT recurring.apply('file', '{}'), recurring.tick();
    SELECT recurring.complete(run_id, token, 'secret') FROM recurring.claim('agent');
    SELECT recurring.enqueue('SELECT 1', key => 'k')"""
numbers = itertools.count()


class Scene:
    """A database in which the role `old` has jobs. The name `new` is free."""

    def __init__(self, db):
        number = next(numbers)
        self.db, self.old, self.new = db, f"old_{number}", f"new_{number}"
        self.app, self.admin = db.connect(), db.connect("postgres")
        self.app.execute("CREATE EXTENSION pg_recurring")
        self.app.execute("SELECT recurring.grant_access('team'), recurring.grant_access('bob')")
        self.create_old()
        self.owner = db.connect(self.old)
        self.owner.execute(WORK)

    def create_old(self):
        """It gets in through a group, so pg_recurring is not told of it."""
        self.admin.execute(f"CREATE ROLE {self.old} LOGIN IN ROLE team")

    def rename(self):
        self.admin.execute(f"ALTER ROLE {self.old} RENAME TO {self.new}")

    def drop(self):
        self.owner.close()
        self.admin.execute(f"DROP ROLE {self.old}")

    def owners(self):
        """Of any row in any table."""
        tables = rows(self.admin, "SELECT recurring._owned_tables()::text")
        query = " UNION ".join(f"SELECT owner FROM {table}" for (table,) in tables)
        return {owner for (owner,) in rows(self.admin, query)}


@pytest.fixture
def scene(empty):
    return Scene(empty())


def sees(conn):
    return rows(conn, "SELECT name FROM recurring.jobs UNION ALL SELECT output FROM recurring.runs ORDER BY 1")


def has_it_all(conn):
    """The job, its history, the waiting run with its key, and the removed job's remains."""
    assert sees(conn) == [("j",), ("secret",), (None,)]
    waiting = value(conn, "SELECT recurring.enqueue('SELECT 1', key => 'k')")
    conn.execute("SELECT recurring.tick()")
    assert rows(conn, "SELECT run_id FROM recurring.claim('agent', 5)") == [(waiting,)]
    removed = value(conn, "SELECT job_id FROM recurring.changes WHERE action = 'removed'")
    conn.execute("""SELECT recurring.apply('file', '{"gone": {"schedule": "@daily", "sql": "SELECT 1"}}')""")
    assert value(conn, "SELECT job_id FROM recurring.jobs WHERE name = 'gone' AND owner = current_user") == removed


@pytest.mark.parametrize("event", ["rename", "drop"])
def test_a_later_role_of_the_same_name_gets_nothing(scene, event):
    getattr(scene, event)()
    scene.create_old()
    scene.admin.execute(f"CREATE ROLE member_of_{scene.old} LOGIN IN ROLE {scene.old}")
    later = scene.db.connect(scene.old)
    assert sees(later) == sees(scene.db.connect(f"member_of_{scene.old}")) == []
    assert later.execute("DELETE FROM recurring._history").rowcount == 0
    assert later.execute("DELETE FROM recurring._roles").rowcount == 0
    for call in "tick()", "claim('agent')", "enqueue('SELECT 1')":
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="an earlier role"):
            later.execute(f"SELECT recurring.{call}")
    for statement in [
        "SELECT recurring.reassign(current_user, current_user)",
        "INSERT INTO recurring._roles (name) VALUES (current_user)",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            later.execute(statement)
    assert rows(scene.app, "SELECT job FROM recurring.health WHERE problem = 'orphaned' AND job = 'j'") == [("j",)]


@pytest.mark.parametrize("event", ["rename", "drop"])
def test_a_cached_plan_does_not_carry_one_roles_rows_to_another(scene, event):
    """Row-level security works out the caller's name when a query is planned."""
    session = scene.db.connect("postgres")
    tables = rows(session, "SELECT recurring._owned_tables()::text")
    owners = " UNION ".join(f"SELECT owner FROM {table}" for (table,) in [*tables, ("recurring.runs",)])

    def seen_by(role):
        session.execute(f"SET ROLE {role}")
        return session.execute(owners, prepare=True).fetchall()

    assert seen_by(scene.old) == [(scene.old,)]
    assert seen_by("bob") == []
    assert seen_by(scene.old) == [(scene.old,)]
    getattr(scene, event)()
    scene.create_old()
    assert seen_by(scene.old) == []


def test_an_open_session_gains_nothing_by_taking_the_name(scene):
    scene.admin.execute(f"CREATE ROLE other_{scene.old} LOGIN IN ROLE team")
    other = scene.db.connect(f"other_{scene.old}")
    count = "SELECT count(*) FROM recurring._jobs"
    assert other.execute(count, prepare=True).fetchone() == (0,)
    scene.rename()
    scene.admin.execute(f"ALTER ROLE other_{scene.old} RENAME TO {scene.old}")
    assert other.execute(count, prepare=True).fetchone() == (0,)


def test_a_renamed_role_is_told_at_once_and_can_fetch_its_jobs(scene):
    scene.rename()
    for conn in scene.owner, scene.app:
        (hint,) = {hint for (hint,) in rows(conn, "SELECT hint FROM recurring.health WHERE problem = 'orphaned'")}
        assert hint == f"SELECT recurring.reassign('{scene.old}', '{scene.new}');"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="was renamed") as refusal:
        scene.owner.execute("SELECT recurring.tick()")
    assert value(scene.owner, refusal.value.diag.message_hint.rstrip(".")) == 1
    assert scene.owners() == {scene.new}
    has_it_all(scene.owner)


def test_letting_a_later_role_in_sends_the_jobs_after_the_renamed_one(scene):
    scene.rename()
    scene.create_old()
    scene.app.execute("SELECT recurring.grant_access(%s)", [scene.old])
    later = scene.db.connect(scene.old)
    assert sees(later) == []
    later.execute(WORK)
    has_it_all(scene.owner)


def test_letting_a_later_role_in_sets_a_dropped_roles_jobs_aside(scene):
    scene.drop()
    scene.create_old()
    hints = []
    scene.app.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    scene.app.execute("SELECT recurring.grant_access(%s)", [scene.old])
    later = scene.db.connect(scene.old)
    assert sees(later) == []
    assert value(later, "SELECT recurring.tick()") == 0
    scene.app.execute(hints[0].partition("present role, ")[2].rstrip("."))
    has_it_all(later)


def test_the_installer_may_give_a_later_role_the_jobs(scene):
    scene.drop()
    scene.create_old()
    scene.app.execute("SELECT recurring.reassign(%s, %s)", [scene.old, scene.old])
    has_it_all(scene.db.connect(scene.old))


def test_an_agents_refused_jobs_are_no_problem_of_the_new_owner(scene):
    scene.owner.execute("SELECT recurring.register('both'), recurring.offer_failed('both', 'no')")
    bob = scene.db.connect("bob")
    bob.execute("SELECT recurring.register('both')")
    scene.app.execute("SELECT recurring.reassign(%s, 'bob')", [scene.old])
    assert rows(bob, "SELECT detail FROM recurring.problems('not_applied')") == []


def test_reassign_moves_everything(scene):
    assert value(scene.app, "SELECT recurring.reassign(%s, 'bob')", scene.old) == 1
    assert scene.owners() == {"bob"}
    assert sees(scene.owner) == []
    bob = scene.db.connect("bob")
    has_it_all(bob)
    assert value(bob, "SELECT old_value FROM recurring.changes WHERE action = 'reassigned'") == {"owner": scene.old}
    assert value(bob, "SELECT keep_history = '7 days' FROM recurring._owners")


def test_what_the_old_owner_adds_in_the_same_transaction_is_guarded_too(scene):
    schedule = "SELECT recurring.schedule(%s, '@daily', 'SELECT 1', owner => %s)"
    with scene.admin.transaction():
        scene.admin.execute(schedule, ["before", scene.old])
        scene.admin.execute("SELECT recurring.reassign(%s, 'bob')", [scene.old])
        scene.admin.execute(schedule, ["after", scene.old])
    assert sees(scene.owner) == [("after",)]
    scene.drop()
    scene.create_old()
    assert sees(scene.db.connect(scene.old)) == []


def test_an_owner_with_jobs_keeps_its_own_settings(scene):
    bob = scene.db.connect("bob")
    bob.execute("SELECT recurring.schedule('own', '@daily', 'SELECT 1')")
    scene.owner.execute("SELECT recurring.pause_all()")
    scene.app.execute("SELECT recurring.reassign(%s, 'bob')", [scene.old])
    assert rows(bob, "SELECT name FROM recurring.jobs ORDER BY 1") == [("j",), ("own",)]
    assert rows(bob, "SELECT FROM recurring.health WHERE problem = 'paused_all'") == []


def test_a_key_that_both_have_used_stays_in_use(scene):
    bob, enqueue = scene.db.connect("bob"), "SELECT recurring.enqueue('SELECT 1', key => 'k')"
    scene.owner.execute("CALL recurring.work()")
    bobs = value(bob, enqueue)
    scene.app.execute("SELECT recurring.reassign(%s, 'bob')", [scene.old])
    assert value(bob, enqueue) == bobs


def test_refusals_change_nothing(scene):
    bob, call = scene.db.connect("bob"), "SELECT recurring.reassign(%s, %s)"
    for conn, arguments, error, match in [
        (scene.app, ["nobody", "bob"], errors.UndefinedObject, "old_owner"),
        (scene.app, [None, "bob"], errors.UndefinedObject, "old_owner"),
        (scene.app, [scene.old, "nobody"], errors.UndefinedObject, "new_owner"),
        (scene.app, [scene.old, "restorer"], errors.ObjectNotInPrerequisiteState, "not been let in"),
        (bob, [scene.old, "bob"], errors.InsufficientPrivilege, "may not give"),
        (scene.owner, [scene.old, "bob"], errors.InsufficientPrivilege, "may not give"),
    ]:
        with pytest.raises(error, match=match):
            conn.execute(call, arguments)
    for clash, named in [
        ("enqueue('SELECT 1', key => 'k')", 'key "k"'),
        ("schedule('j', '@daily', 'SELECT 1')", 'job "j"'),
        ("set_calendar('c', '{}')", 'calendar "c"'),
    ]:
        bob.execute(f"SELECT recurring.{clash}")
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match=named):
            scene.app.execute(call, [scene.old, "bob"])
    has_it_all(scene.owner)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="is running"):
        scene.app.execute(call, [scene.old, "app"])


def test_a_ready_run_does_not_join_the_running_one_of_a_removed_job_with_its_name(scene):
    scene.owner.execute("SELECT recurring.run_now('j'), recurring.tick()")
    scene.db.connect("bob").execute("""
        SELECT recurring.schedule('j', '1 hour', 'SELECT 1'), recurring.tick();
        SELECT recurring.claim('agent'), recurring.unschedule('j')""")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match='run of "j"'):
        scene.app.execute("SELECT recurring.reassign(%s, 'bob')", [scene.old])


def test_reassign_waits_for_the_owners_open_transactions_and_holds_up_nobody_else(scene):
    with ThreadPoolExecutor(1) as pool:
        with scene.owner.transaction():
            scene.owner.execute("SELECT recurring.run_now('j')")
            moving = pool.submit(value, scene.app, "SELECT recurring.reassign(%s, 'bob')", scene.old)
            wait_for(lambda: value(scene.admin, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            scene.db.connect("carol").execute("SET lock_timeout = '10s'; SELECT recurring.enqueue('SELECT 1')")
        assert moving.result() == 1
    assert scene.owners() == {"bob", "carol"}


def test_a_dump_restores_on_a_cluster_with_other_role_ids(empty, managed, server, tmp_path):
    source, copy = empty(), empty(managed)
    database.install(source.connect(), Scripts(), plain=True)
    source.connect().execute("SELECT recurring.grant_access('team')")
    source.connect("carol").execute(WORK)
    managed.psql("CREATE ROLE carol LOGIN; CREATE ROLE team ROLE carol; CREATE ROLE dave LOGIN IN ROLE carol")
    role_id = "SELECT 'carol'::regrole::oid"
    assert value(source.connect(), role_id) != value(copy.connect(), role_id)
    run(server.bin / "pg_dump", "-Fc", f"--file={tmp_path}/archive", source.dsn("backup"))
    run(server.bin / "pg_restore", "--exit-on-error", f"--dbname={copy.dsn('postgres')}", tmp_path / "archive")
    assert sees(copy.connect("dave")) == sees(source.connect("carol"))
    has_it_all(copy.connect("carol"))
    managed.psql("ALTER ROLE carol RENAME TO caroline; CREATE ROLE carol LOGIN IN ROLE team")
    assert sees(copy.connect("carol")) == []


def test_a_login_that_acts_as_a_role_without_login(scene):
    """As after ALTER ROLE ... SET role."""
    scene.admin.execute(f"ALTER ROLE {scene.old} SET role = team")
    conn, hints = scene.db.connect(scene.old), []
    conn.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    conn.execute("SELECT recurring.schedule('shared', '1 hour', 'SELECT recurring.run_id()')")
    assert hints[0].startswith('Start "pg-recurring agent --role team" as a member of that role')
    assert "--role team" in value(conn, "SELECT hint FROM recurring.health WHERE problem = 'no_agent'")
    conn.execute("CALL recurring.work()")
    assert rows(conn, "SELECT job, owner, state FROM recurring.runs") == [("shared", "team", "succeeded")]
