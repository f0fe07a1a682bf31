"""Claims and runs cost no more as the database grows around them. The benchmark measures the same at full size."""

import psycopg
import pytest

from support import rows, value, wait_for
from tests.bench.growth import buffers_beside_a_snapshot, claim_cost, cost


@pytest.fixture(scope="module")
def alone(cluster):
    with cluster.database("app", "installed") as name, psycopg.connect(cluster.dsn(name, "app"), autocommit=True) as db:
        return claim_cost(db, runs=3000)


@pytest.mark.parametrize("beside", [{"queues": 1000}, {"unserved": 10_000}], ids=str)
def test_a_claim_reads_and_locks_only_what_it_takes(db, alone, beside):
    buffers, wal = claim_cost(db, runs=3000, **beside)
    assert buffers <= 2 * alone[0]
    assert wal <= 2 * alone[1]


def test_an_old_snapshot_makes_runs_no_dearer_and_none_is_passed_over(db, dsn):
    with psycopg.connect(dsn, autocommit=True) as holder:
        first, later = buffers_beside_a_snapshot(db, holder, 30_000, 2400)
        assert later <= 3 * first

        # These go behind the places where the scans now start.
        db.execute("""
            SELECT recurring.enqueue('SELECT 1', priority => 1), recurring.enqueue(handler => 'new', queue => 'new'),
                   recurring.enqueue('SELECT 1', run_at => now() - interval '1 day'),
                   recurring.schedule('old', sql => 'SELECT 1', start_at => now() - interval '1 day')""")

        def all_done():
            db.execute("SELECT recurring.tick(), recurring.enqueue('SELECT')")
            db.execute("SELECT recurring.complete(run_id, token) FROM recurring.claim('a', 1000)")
            return value(
                db,
                "SELECT count(*) = 4 FROM recurring.runs WHERE state = 'succeeded' AND sql IS DISTINCT FROM 'SELECT'",
            )

        wait_for(all_done)

        def leases_read():
            count = "SELECT pg_stat_get_xact_tuples_returned('recurring._leases_by_expiry'::regclass)"
            with db.transaction():
                db.execute("SELECT recurring.tick()")
                before = value(db, count)
                db.execute("SELECT recurring.next_wake('1 hour')")
                return value(db, count) - before

        # Only a full scan reads the leases of finished runs, and it does find one that has run out.
        wait_for(lambda: leases_read() == 0)
        abandoned = value(db, "SELECT recurring.enqueue(handler => 'lost')")
        wait_for(lambda: rows(db, "SELECT FROM recurring.claim('b', 1, NULL, '{lost}', false, '1 millisecond')"))
        lost = "SELECT outcome = 'lost', recurring.tick() FROM recurring.attempts WHERE run_id = %s"
        wait_for(lambda: value(db, lost, abandoned))


def test_a_run_reads_only_a_few_buffers_for_each_earlier_run_of_its_job_beside_a_snapshot(db, dsn):
    jobs, rounds = 200, 20

    def one_round(minute):
        db.execute(f"SET recurring.now = '2030-01-01 00:{minute}Z'")
        finishing = f"SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', {jobs})"
        return sum(cost(db, query)[0] for query in ("SELECT recurring.tick()", finishing)) / jobs

    db.execute(f"""
        SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2030-01-01 00:00:30Z';
        SELECT count(recurring.schedule('job-' || n, '* * * * *', 'SELECT')) FROM generate_series(1, {jobs}) n""")
    with psycopg.connect(dsn, autocommit=True) as holder:
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        _, first, *_, last = [one_round(minute) for minute in range(1, rounds + 3)]
    assert value(db, "SELECT count(finished_at) FROM recurring.runs") == jobs * (rounds + 2)
    assert (last - first) / rounds <= 8
