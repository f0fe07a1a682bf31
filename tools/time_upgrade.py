"""Time the upgrade of a database with a million runs of history: python -m tools.time_upgrade [RUNS]."""

import sys
import time

import psycopg

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from tools.cluster import Cluster

# The last release works off 1,000 runs. Their rows are then copied under new ids, since that is much quicker.
# One run in ten is enqueued, with a key and a definition of its own.
FILL = """
    SELECT recurring.schedule('job ' || n, '1 hour', 'SELECT ' || n) FROM generate_series(1, 900) AS n;
    SELECT recurring.enqueue('SELECT ' || n, key => 'order ' || n) FROM generate_series(1, 100) AS n;
    SELECT recurring.tick();
    SELECT CASE WHEN run_id % 50 = 0 THEN recurring.fail(run_id, token, 'broken')::text
                ELSE recurring.complete(run_id, token, 'SELECT 1')::text END
    FROM recurring.claim('agent', 1000);
    CREATE TEMP TABLE history AS SELECT h.*, n FROM recurring._history h, generate_series(1, {copies}) AS n;
    UPDATE history SET run_id = run_id + n * 1000, finished_at = finished_at - n * interval '1 hour',
        definition_id = definition_id + CASE WHEN job IS NULL THEN n * 1000 ELSE 0 END;
    CREATE TEMP TABLE definitions AS
        SELECT d.*, n FROM recurring._definitions d, generate_series(1, {copies}) AS n WHERE d.name IS NULL;
    UPDATE definitions SET definition_id = definition_id + n * 1000, key = key || '.' || n;
    ALTER TABLE history DROP n;
    ALTER TABLE definitions DROP n;
    INSERT INTO recurring._history TABLE history;
    INSERT INTO recurring._definitions TABLE definitions;
    INSERT INTO recurring._keys (run_id, aged_from, owner, key)
    SELECT run_id + n * 1000, aged_from, owner, key || '.' || n
    FROM recurring._keys, generate_series(1, {copies}) AS n"""


def main(runs: int) -> None:
    with Cluster() as cluster, psycopg.connect(cluster.dsn(), autocommit=True) as conn:
        conn.execute("CREATE EXTENSION pg_recurring VERSION '0.2.0'")
        conn.execute(FILL.format(copies=runs // 1000 - 1))
        conn.execute("VACUUM ANALYZE")
        conn.execute("CHECKPOINT")
        began = time.monotonic()
        database.upgrade(conn, Scripts())
        seconds = time.monotonic() - began
        (stored,) = conn.execute("SELECT count(*) FROM recurring.runs").fetchall()[0]
        print(f"{seconds:.1f} s with {stored:,} runs of history")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
