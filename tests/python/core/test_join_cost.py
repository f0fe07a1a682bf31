"""What joins and open failures cost a tick and health, in buffers."""

import pytest

from support import value

START = "SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-01 00:00Z'"


@pytest.fixture
def db(db):
    """With the plans that empty tables give, and under row-level security as for any role but the installer."""
    for table in value(db, "SELECT array_agg(tablename) FROM pg_tables WHERE schemaname = 'recurring'"):
        db.execute(f"ALTER TABLE recurring.{table} SET (autovacuum_enabled = off), FORCE ROW LEVEL SECURITY")
        db.execute(f"VACUUM ANALYZE recurring.{table}")
    db.execute(START)
    db.execute("""
        SELECT recurring.register('a', alive_for => '1 year'), recurring.schedule('tell', '@manual', 'SELECT 1')""")
    return db


def buffers(db, query):
    plan = value(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def later(db, by):
    db.execute("SELECT set_config('recurring.now', (recurring._now() + %s::interval)::text, false)", [by])


def finish(db, queue, count=100_000, call="complete(run_id, token)"):
    db.execute("SELECT recurring.tick()")
    return value(db, f"SELECT count(recurring.{call}) FROM recurring.claim('a', %s, ARRAY[%s])", count, queue)


def sweep(db):
    """The least of a few, since the first also makes the plans and passes over dead rows."""
    costs = []
    for _ in range(3):
        later(db, "2 minutes")
        costs.append(buffers(db, "SELECT recurring.tick()"))
    return min(costs)


def waiting_join(db, width, nested):
    """The costs beside a join for which half of the steps have succeeded. With "nested", those that it waits for
    wait in turn for a join as wide."""
    db.execute("DELETE FROM recurring.jobs WHERE name <> 'tell'")
    db.execute(f"""
        SELECT recurring.schedule('first', '@daily', 'SELECT 1', queue => 'first');
        SELECT recurring.schedule('quick ' || n, after => 'first', sql => 'SELECT 1', queue => 'quick'),
               recurring.schedule('slow ' || n, after => 'first', sql => 'SELECT 1', queue => 'slow')
        FROM generate_series(1, {width // 2}) n""")
    if nested:
        db.execute(f"""
            SELECT recurring.schedule('inner', after_all => array_agg(name), sql => 'SELECT 1')
            FROM recurring.jobs WHERE queue = 'slow';
            SELECT recurring.schedule('last ' || n, after => 'inner', sql => 'SELECT 1', queue => 'last')
            FROM generate_series(1, {width // 2}) n""")
    db.execute("""
        SELECT recurring.schedule('join', after_all => array_agg(name), sql => 'SELECT 1')
        FROM recurring.jobs WHERE queue IN ('quick', 'slow', 'last')""")
    later(db, "1 day")
    finish(db, "first")
    finish(db, "quick", width // 2 - 1)
    costs = {"sweep": sweep(db)}
    assert finish(db, "quick") == 1
    costs["arrival"] = buffers(db, "SELECT recurring.tick()")
    assert value(db, "SELECT state FROM recurring.joins WHERE job = 'join'") == "waiting"
    costs["health"] = min(buffers(db, "SELECT FROM recurring.problems('stuck_join')") for _ in "12")
    return costs


@pytest.mark.parametrize("nested", [False, True])
def test_a_waiting_join_costs_at_most_in_line_with_its_width(db, nested):
    narrow, wide = waiting_join(db, 20, nested), waiting_join(db, 200, nested)
    assert wide["sweep"] < 3000
    assert wide["arrival"] < 500
    # Ten times as wide, and the indexes are a level deeper.
    assert wide["health"] < 20 * narrow["health"]


def test_a_tick_settles_only_so_many_owed_runs_of_a_wide_join(db):
    db.execute("""
        SELECT recurring.schedule('step ' || n, '* * * * *', 'SELECT 1', missed => 'all')
        FROM generate_series(1, 201) n;
        SELECT recurring.schedule('join', after_all => array_agg(name), sql => 'SELECT 1')
        FROM recurring.jobs WHERE missed = 'all'""")
    later(db, "15 minutes")
    db.execute("UPDATE recurring.jobs SET after_all = after_all[2:] WHERE name = 'join'; SELECT recurring.tick()")
    looked_at = "SELECT count(*) FROM recurring._owed_runs WHERE check_at > recurring._now()"
    assert value(db, looked_at) == 10


def test_old_stuck_occurrences_cost_no_more_beside_more_history(db):
    db.execute("""
        SELECT recurring.configure('on_problem', 'tell');
        SELECT recurring.schedule(name, '* * * * *', 'SELECT 1', missed => 'all', overlap => 'allow', queue => name)
        FROM unnest('{b,c}'::text[]) name;
        SELECT recurring.schedule('d', after_all => '{b,c}', sql => 'SELECT 1')""")
    later(db, "100 minutes")
    assert (finish(db, "b"), finish(db, "c", call="fail(run_id, token, 'x')")) == (100, 100)
    db.execute("SELECT recurring.pause('b'), recurring.pause('c'); SELECT recurring.tick()")
    db.execute("SELECT recurring.cancel(run_id) FROM recurring.runs WHERE unresolved")
    before = sweep(db)

    # Later runs of the missing job, finished and not, none of which helps the join.
    db.execute("""
        UPDATE recurring.jobs SET paused = false WHERE name = 'c';
        SET recurring.now = '2027-01-05 00:00Z'""")
    assert finish(db, "c", 3000, "fail(run_id, token, 'x')") == 3000
    db.execute("SELECT recurring.pause('c'), count(recurring.cancel(run_id)) FROM recurring.runs WHERE unresolved")
    while not value(db, "SELECT recurring.tick() = 0 AND recurring.next_wake() > '0'"):
        pass
    assert value(db, "SELECT run_count FROM recurring.problems('stuck_join')") == 100
    db.execute("SELECT recurring.configure('on_problem', NULL)")
    plain = sweep(db)
    db.execute("SELECT recurring.configure('on_problem', 'tell')")
    assert plain < before
    assert sweep(db) < 3 * before


def test_health_does_not_look_up_each_failed_run(db):
    db.execute("""
        SELECT count(recurring.enqueue(handler => 'h' || n % 2)) FROM generate_series(1, 4000) n;
        SELECT recurring.enqueue('SELECT 1')""")
    finish(db, "default", call="fail(run_id, token, 'x')")
    query = "SELECT array_agg(run_count) FROM recurring.problems('failed')"
    assert value(db, query) == [2000, 2000, 1]
    assert buffers(db, query) < 4000 / 5
