"""Who sees and may do what."""

import itertools
from types import SimpleNamespace

import psycopg
import pytest

from support import rows, value

VIEWS = ["jobs", "runs", "attempts", "skips", "ticks", "changes", "agents", "calendars", "health"]
numbers = itertools.count()


@pytest.fixture
def roles(cluster, dbname, db, admin):
    """Connections as alice and bob; as lead, who inherits from alice; and as guest, a member who does not."""
    number = next(numbers)
    names = {who: f"{who}_{number}" for who in ("alice", "bob", "lead", "guest")}
    admin.execute(
        "CREATE ROLE {alice} LOGIN; CREATE ROLE {bob} LOGIN; CREATE ROLE {lead} LOGIN IN ROLE {alice};"
        "CREATE ROLE {guest} LOGIN NOINHERIT IN ROLE {alice}".format(**names)
    )
    for who in ("alice", "bob", "guest"):
        db.execute("SELECT recurring.grant_access(%s)", [names[who]])
    connections = {who: psycopg.connect(cluster.dsn(dbname, name), autocommit=True) for who, name in names.items()}
    yield SimpleNamespace(**connections)
    for connection in connections.values():
        connection.close()


def leave_traces(conn):
    conn.execute("""
        SELECT recurring.set_calendar('c', '{}'), recurring.register('agent'),
               recurring.schedule('j', '1 hour', 'SELECT 1', start_at => now() - interval '3 hours', grace => '1 day');
        SELECT recurring.tick();
        SELECT recurring.fail(run_id, token, 'secret') FROM recurring.claim('agent')""")


@pytest.mark.parametrize("view", VIEWS)
def test_a_role_sees_what_it_inherits_and_no_more(roles, view):
    leave_traces(roles.alice)
    # A role that sees nobody's rows is told so by health, in a row that says nothing about alice.
    query = f"SELECT FROM recurring.{view}" + (" WHERE problem <> 'no_access'" if view == "health" else "")
    seen = {who: bool(rows(conn, query)) for who, conn in vars(roles).items()}
    assert seen == {"alice": True, "lead": True, "bob": False, "guest": False}


def test_another_roles_jobs_and_runs_are_out_of_reach(roles):
    alice = roles.alice.info.user
    job_id = value(roles.alice, "SELECT recurring.schedule('j', '1 hour', 'SELECT 1')")
    run_id = value(roles.alice, "SELECT recurring.run_now('j')")
    for conn in roles.bob, roles.guest:
        assert rows(conn, "SELECT * FROM recurring.pending() UNION SELECT * FROM recurring.upcoming()") == []
        assert rows(conn, "SELECT recurring.unschedule(%s), recurring.cancel(%s)", job_id, run_id) == [(False, False)]
        assert conn.execute("DELETE FROM recurring.jobs").rowcount == 0
        for call in ["pause('j', {})", "pause_all({})", "enqueue('SELECT 1', {})", "schedule('k', sql => 'END', {})"]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                conn.execute("SELECT recurring." + call.format(f"owner => '{alice}'"))
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            conn.execute("INSERT INTO recurring._wakeups (owner) VALUES (%s)", [alice])


def test_work_is_only_ever_done_by_its_owner(roles, admin):
    roles.lead.execute("SELECT recurring.schedule('j', '1 hour', 'SELECT 1', owner => %s)", [roles.alice.info.user])
    roles.alice.execute("SELECT recurring.enqueue('SELECT 1')")
    for conn in roles.lead, admin:
        assert value(conn, "SELECT count(*) FROM recurring.pending()") == 1
        assert value(conn, "SELECT recurring.tick()") == 0
        assert rows(conn, "SELECT * FROM recurring.claim('a')") == []
        assert value(conn, "SELECT recurring.unschedule('j')") is False
    run_id, token = rows(roles.alice, "SELECT run_id, token FROM recurring.claim('a')")[0]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        admin.execute("SELECT recurring.execute(%s, %s)", [run_id, token])


def test_names_and_keys_are_per_owner(roles):
    query = "SELECT recurring.schedule('j', '1 hour', 'SELECT 1'), recurring.enqueue('SELECT 1', key => 'k')"
    (alices,), (bobs,) = rows(roles.alice, query), rows(roles.bob, query)
    assert alices[0] != bobs[0]
    assert alices[1] != bobs[1]
    roles.bob.execute("SELECT recurring.pause_all()")
    assert value(roles.alice, "SELECT recurring.tick()") == 1


def test_a_dropped_role_harms_nobody_and_its_jobs_can_be_removed(roles, db, admin):
    bob = roles.bob.info.user
    leave_traces(roles.bob)
    roles.bob.close()
    admin.execute(f"DROP OWNED BY {bob}; DROP ROLE {bob}")
    leave_traces(roles.alice)
    assert rows(roles.alice, "SELECT problem FROM recurring.health") == [("failed",)]
    orphaned = "SELECT job, owner FROM recurring.health WHERE problem = 'orphaned'"
    assert rows(db, orphaned) == [("j", bob)]
    assert db.execute("DELETE FROM recurring.jobs WHERE owner = %s", [bob]).rowcount == 1
    assert rows(db, orphaned) == []


def test_schedule_says_once_a_transaction_that_no_agent_would_take_the_job(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("SELECT recurring.schedule('j' || n, '@daily', 'SELECT 1') FROM generate_series(1, 3) n")
    db.execute("SELECT recurring.register('a', handlers => '{known}')")
    db.execute("SELECT recurring.schedule('served', '@daily', handler => 'known')")
    db.execute("SELECT recurring.schedule('stray', '@daily', handler => 'unknown')")
    assert notices == ['no live agent would take the job "j1"', 'no live agent would take the job "stray"']
