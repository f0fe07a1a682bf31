"""No call reads more as the tables grow, whatever their statistics said when its plans were made."""

import psycopg
import pytest

from support import value

JOB = "'SELECT 1', missed => 'skip', max_attempts => 2, retry_delay => '0'"
CLAIMED = "FROM recurring.claim('a', queues => '{default}')"
CALLS = [
    "SELECT recurring.tick()",
    "SELECT recurring.next_wake()",
    "SELECT * FROM recurring.pending()",
    f"SELECT * {CLAIMED}",
    f"SELECT recurring.schedule('probe', '1 second', {JOB})",
    f"SELECT recurring.schedule('probe', '1 second', {JOB})",
    "SELECT recurring.schedule('follower', after => 'probe', sql => 'SELECT 1', priority => 200)",
    "SELECT * FROM recurring.pending()",
    "SELECT recurring.tick()",
    f"SELECT recurring.heartbeat('a', ARRAY[token]), recurring.fail(run_id, token, 'x') {CLAIMED}",
    f"SELECT recurring.release(run_id, token, false) {CLAIMED}",
    f"SELECT recurring.execute(run_id, token), recurring.add_output(run_id, token, 'x') {CLAIMED}",
    f"SELECT recurring.fail(run_id, token, 'x'), recurring.cancel(recurring.retry(run_id)) {CLAIMED}",
    "SELECT recurring.pause('probe'), recurring.resume('probe'), recurring.cancel(recurring.run_now('probe'))",
    "SELECT recurring.backfill('probe', '2027-01-01 00:00:00Z', '2027-01-01 00:00:01Z')",
    "SELECT recurring.cancel(recurring.enqueue('SELECT 1', key => gen_random_uuid()::text))",
    "SELECT * FROM recurring.upcoming(name => 'probe', max_count => 3)",
    "SELECT recurring.unschedule('follower'), recurring.unschedule('probe')",
    """SELECT * FROM recurring.apply('probes', '{"applied": {"schedule": "@yearly", "sql": "SELECT 1"}}')""",
    "SELECT * FROM recurring.apply('probes', '{}')",
    "SELECT recurring.complete(run_id, token) FROM recurring.claim('a', queues => '{line}')",
    """SELECT recurring.record_outcomes(jsonb_build_array(to_jsonb(c) || '{"call": "complete"}'))
       FROM recurring.claim('a', queues => '{line}') c""",
    "SELECT recurring.tick()",
]
VIEWS = [
    "SELECT * FROM recurring.jobs WHERE name = 'done 7'",
    "SELECT * FROM recurring.jobs WHERE name = 'line'",
    "SELECT * FROM recurring.jobs WHERE job_id = 77",
    "SELECT * FROM recurring.runs WHERE run_id = 77",
    "SELECT * FROM recurring.runs WHERE job = 'done 7'",
    "SELECT * FROM recurring.runs ORDER BY run_id DESC LIMIT 3",
    "SELECT * FROM recurring.attempts WHERE run_id = 77",
    "SELECT * FROM recurring.changes WHERE job = 'done 7'",
]
SIZE = 3000


def buffers(db, query):
    plan = value(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def fill(dsn):
    """Jobs that are done, held back by a running run, and queued elsewhere; runs for later; failures; a long line."""
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(f"""
            SET recurring.now = '2027-01-01 00:30Z';
            SELECT count(recurring.schedule(kind || ' ' || n, schedule, 'SELECT 1', queue => kind))
            FROM generate_series(1, {SIZE}) n,
                 (VALUES ('done', '0 1 * * *'), ('held', '0 * * * *'), ('queued', '0 1 * * *')) v(kind, schedule);
            SELECT count(recurring.enqueue('SELECT 1', run_at => '2028-01-01', priority => 1))
            FROM generate_series(1, {SIZE});
            SELECT recurring.backfill('line', '2026-12-31 20:00Z', '2026-12-31 23:00Z');
            SET recurring.now = '2027-01-01 01:00Z';
            SELECT recurring.tick();
            SELECT count(CASE WHEN run_id % 2 = 0 THEN recurring.complete(run_id, token)
                              ELSE recurring.fail(run_id, token, 'x') END)
            FROM recurring.claim('a', {SIZE}, '{{done}}');
            SELECT count(*) FROM recurring.claim('a', {SIZE}, '{{held}}', lease => '1 year');
            SET recurring.now = '2027-01-01 02:00Z';
        """)
        while not value(db, "SELECT recurring.tick() = 0 AND recurring.next_wake() > '0'"):
            pass


def one_round(db):
    return [buffers(db, call) for call in CALLS]


@pytest.mark.parametrize("statistics", ["none", "of empty tables", "of full tables"])
def test_calls_read_no_more_beside_a_backlog(db, dsn, statistics):
    for table in value(db, "SELECT array_agg(tablename) FROM pg_tables WHERE schemaname = 'recurring'"):
        db.execute(f"ALTER TABLE recurring.{table} SET (autovacuum_enabled = off)")
        db.execute(f"ALTER TABLE recurring.{table} FORCE ROW LEVEL SECURITY")  # as for any role but the installer
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-01 00:00Z'")
    if statistics == "of empty tables":
        db.execute("VACUUM ANALYZE")
    db.execute("""
        SELECT recurring.schedule('line', '1 second', 'SELECT 1', queue => 'line'),
               recurring.backfill('line', '2026-12-31 19:00:00Z', '2026-12-31 19:00:09Z')""")
    one_round(db)
    db.execute("SET recurring.now = '2027-01-01 00:00:10Z'")
    alone = one_round(db)

    fill(dsn)
    if statistics == "of full tables":
        db.execute("VACUUM ANALYZE")
    db.execute("SET recurring.now = '2027-01-01 02:00:01Z'")
    one_round(db)
    db.execute("SET recurring.now = '2027-01-01 02:00:02Z'")
    beside = one_round(db)

    # The indexes are a level deeper now. A scan of a backlog would read hundreds of pages more.
    grown = {
        f"{n} {call}": (a, b) for n, (call, a, b) in enumerate(zip(CALLS, alone, beside, strict=True)) if b > 2 * a + 50
    }
    assert grown == {}
    if statistics == "of full tables":
        assert {query: read for query in VIEWS if buffers(db, query) and (read := buffers(db, query)) > 60} == {}
