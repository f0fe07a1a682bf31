"""Driving pg_cron. It serves one database, so that one is emptied after each use."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tests.bench import hits
from tests.bench.harness import CRON_DATABASE, Bench, Connection, restart

RELOAD_SECONDS = 1.2  # its launcher looks for changed jobs once a second


@contextmanager
def database(bench: Bench, *, background_workers: bool = False) -> Iterator[str]:
    if background_workers:
        bench.administer("postgres", "ALTER SYSTEM SET cron.use_background_workers = on")
        restart(bench.cluster)
    try:
        yield CRON_DATABASE
    finally:
        bench.administer(CRON_DATABASE, "TRUNCATE cron.job, cron.job_run_details")
        if background_workers:
            bench.administer("postgres", "ALTER SYSTEM RESET cron.use_background_workers")
            restart(bench.cluster)
        else:
            time.sleep(RELOAD_SECONDS)


def schedule(conn: Connection, jobs: int, cron: str) -> None:
    """pg_cron 1.4 misses jobs that come more than about 1,000 to a transaction, or faster than it takes notice.

    So they come in small transactions, and a last change after a pause makes it read them all again.
    """
    statement = f"SELECT count(cron.schedule('job-' || n, %s, {hits.JOB_SQL})) FROM generate_series(%s::int, %s::int) n"
    for first in range(1, jobs + 1, 250):
        conn.execute(statement, [cron, first, min(first + 249, jobs)])
    time.sleep(RELOAD_SECONDS)
    conn.execute(statement, [cron, 1, 1])
    time.sleep(RELOAD_SECONDS)
