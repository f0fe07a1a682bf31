"""Claims and runs cost no more as the database grows around them. The benchmark measures the same at full size."""

import psycopg
import pytest

from support import value, wait_for
from tests.bench.growth import buffers_beside_a_snapshot, claim_cost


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
