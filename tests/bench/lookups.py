"""Measures of small calls, whose cost must not depend on what else the database holds."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from tests.bench import hits, ours
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Connection, expect, value
from tests.bench.timing import SAMPLES, WARM_UP, Probe, medians, timed

DUE_SOON = 50
IN_TWO_DAYS = "date_trunc('day', now(), 'UTC') + interval '48 hours'"


def idle_tick(conn: Connection) -> Probe:
    def probe() -> float:
        seconds, rows = timed(conn, "SELECT recurring.tick('bench')")
        expect("runs from an idle tick", rows, [(0,)])
        return seconds

    return probe


def claim(conn: Connection) -> Probe:
    """Each call takes one run from the default queue. Completing it is not timed."""
    conn.execute(f"SELECT count(recurring.enqueue('SELECT')) FROM generate_series(1, {WARM_UP + SAMPLES})")

    def probe() -> float:
        seconds, rows = timed(conn, "SELECT run_id, token, sql FROM recurring.claim('bench', queues => '{default}')")
        expect("the SQL of the claimed runs", [sql for _, _, sql in rows], ["SELECT"])
        conn.execute("SELECT recurring.complete(%s, %s)", rows[0][:2])
        return seconds

    return probe


def pending_soon(conn: Connection) -> Probe:
    soon = value(conn, "SELECT next_run_at FROM recurring.jobs WHERE name = 'soon-1'")

    def probe() -> float:
        seconds, rows = timed(conn, "SELECT * FROM recurring.pending(%s)", soon)
        expect("pending occurrences", len(rows), DUE_SOON)
        return seconds

    return probe


def job_by_name(conn: Connection) -> Probe:
    jobs, draw = value(conn, "SELECT count(*) FROM recurring.jobs") - DUE_SOON, random.Random(1)

    def probe() -> float:
        name = f"job-{draw.randint(1, jobs)}"
        seconds, rows = timed(conn, "SELECT name, * FROM recurring.jobs WHERE name = %s", name)
        expect("the job found", [row[0] for row in rows], [name])
        return seconds

    return probe


def health_view(conn: Connection) -> Probe:
    conn.execute("SELECT recurring.register('bench', alive_for => '1 hour')")

    def probe() -> float:
        seconds, rows = timed(conn, "SELECT * FROM recurring.health")
        expect("problems", rows, [])
        return seconds

    return probe


def million(bench: Bench) -> Iterator[Figure]:
    """Idle tick, pending(), claim and a job by name at 1,000,000 jobs, against 10,000"""
    calls = {"Idle tick": idle_tick, "pending()": pending_soon, "claim": claim, "A job by name": job_by_name}
    for name, call in calls.items():
        yield _large_against_small(bench, name, call, within=2)


def health(bench: Bench) -> Iterator[Figure]:
    """The health view at 1,000,000 jobs, against 10,000"""
    yield _large_against_small(bench, "health", health_view, samples=bench.repeats + 2, warm_up=1)


def _large_against_small(
    bench: Bench,
    name: str,
    call: Callable[[Connection], Probe],
    within: float | None = None,
    samples: int = SAMPLES,
    warm_up: int = WARM_UP,
) -> Figure:
    sizes = many, few = bench.sized(1_000_000), bench.sized(10_000)
    large, small = (bench.once(("jobs", jobs), partial(_database_of_jobs, bench, jobs)) for jobs in sizes)
    with bench.connect(large) as to_large, bench.connect(small) as to_small:
        at_many, at_few = medians([call(to_large), call(to_small)], samples, warm_up)
    return Figure(f"{name} at {many:,} jobs", at_many, f"at {few:,}", at_few, within=within)


def _database_of_jobs(bench: Bench, jobs: int) -> str:
    """None is due, but a few will be in two days."""
    database = bench.lasting_database(f"jobs_{jobs}")
    call = f"recurring.schedule('job-' || n, {ours.distant_schedule('n')}, {hits.JOB_SQL})"

    def load(first: int) -> None:
        with bench.connect(database) as conn:
            conn.execute(f"SELECT count({call}) FROM generate_series({first}, {min(first + 9999, jobs)}) n")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load, range(1, jobs + 1, 10_000)))
    with bench.connect(database) as conn:
        conn.execute(
            f"""SELECT count(recurring.schedule('soon-' || n, '0 0 * * *', 'SELECT', start_at => {IN_TWO_DAYS}))
                FROM generate_series(1, {DUE_SOON}) n"""
        )
    bench.settle(database)
    return database


def backlog(bench: Bench) -> Iterator[Figure]:
    """claim and an idle tick beside 100,000 runs of another queue or 10,000 held-back jobs, against alone"""
    runs, jobs = bench.sized(100_000), bench.sized(10_000)
    with ExitStack() as stack:
        conns = [stack.enter_context(bench.connect(stack.enter_context(bench.database()))) for _ in range(3)]
        for conn in conns:
            ours.set_clock(conn, "2030-01-08 00:00Z")
        _fill_another_queue(conns[1], runs)
        _hold_jobs_back(conns[2], jobs)
        for conn in conns:
            bench.settle(conn.info.dbname)
        for name, call in {"claim": claim, "Idle tick": idle_tick}.items():
            alone, beside_runs, beside_jobs = medians([call(conn) for conn in conns])
            yield Figure(f"{name} beside {runs:,} runs of another queue", beside_runs, "alone", alone, within=2)
            yield Figure(f"{name} beside {jobs:,} held-back jobs", beside_jobs, "alone", alone, within=2)


def _fill_another_queue(conn: Connection, runs: int) -> None:
    conn.execute(f"SELECT count(recurring.enqueue('SELECT 2', queue => 'another')) FROM generate_series(1, {runs})")


def _hold_jobs_back(conn: Connection, jobs: int) -> None:
    """Each is due again while its last run is still at work."""
    conn.execute(
        f"SELECT count(recurring.schedule('job-' || n, '1 minute', 'SELECT 2')) FROM generate_series(1, {jobs}) n"
    )
    while value(conn, "SELECT recurring.tick()"):
        pass
    expect(
        "runs at work", value(conn, f"SELECT count(*) FROM recurring.claim('slow', {jobs}, lease => '1 hour')"), jobs
    )
    ours.set_clock(conn, "2030-01-08 00:01:30Z")
    expect("runs of held-back jobs", value(conn, "SELECT recurring.tick()"), 0)
    overdue = "SELECT count(*) FROM recurring.jobs WHERE next_run_at < '2030-01-08 00:01:30Z'"
    expect("held-back jobs", value(conn, overdue), jobs)
