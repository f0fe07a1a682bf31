"""What calls cost as the database grows around them, counted in buffers and bytes. The tests use these too."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack

from tests.bench.figures import Figure
from tests.bench.harness import Bench, Connection, expect, sleep_until, value

SLOTS = 8
CLAIM = f"SELECT * FROM recurring.claim('a', {SLOTS}, handlers => '{{known}}')"
# The leases of finished runs come to their end while the snapshot is open, as the usual ones do after two minutes.
LEASE = "lease => '1 second'"
# What an agent does for each few runs, with the enqueuing.
ROUND = f"""
    SELECT (SELECT count(recurring.enqueue('SELECT')) FROM generate_series(1, {SLOTS})), recurring.tick('a'),
           (SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', {SLOTS}, {LEASE})),
           recurring.next_wake()"""


def cost(conn: Connection, query: str) -> tuple[int, int]:
    """The buffers that a statement reads, and the bytes of WAL that it writes."""
    plan = value(conn, f"EXPLAIN (ANALYZE, BUFFERS, WAL, TIMING OFF, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"], plan["WAL Bytes"]


def claim_cost(conn: Connection, *, queues: int = 1, runs: int, unserved: int = 0) -> tuple[float, float]:
    """Of one claim, beside that many runs in that many queues, and more urgent runs of a handler that it lacks."""
    conn.execute(f"""
        SELECT count(recurring.enqueue(handler => 'unknown', queue => 'q0', priority => 1))
        FROM generate_series(1, {unserved});
        SELECT count(recurring.enqueue('SELECT', queue => 'q' || n % {queues})) FROM generate_series(1, {runs}) n""")
    conn.execute("VACUUM ANALYZE")
    costs = [cost(conn, CLAIM) for _ in range(25)][5:]
    expect("claimed runs", value(conn, "SELECT sum(running) FROM recurring.queues"), 25 * SLOTS)
    buffers, wal = (sorted(column)[len(column) // 2] for column in zip(*costs, strict=True))
    return buffers, wal


def buffers_beside_a_snapshot(conn: Connection, holder: Connection, runs: int, sample: int) -> tuple[float, float]:
    """For each run, while `holder` keeps a snapshot open: in the first runs, and after that many."""

    def work(count: int) -> float:
        return sum(cost(conn, ROUND)[0] for _ in range(count // SLOTS)) / count

    work(10 * SLOTS)
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    conn.execute("SET synchronous_commit = off")
    first = work(25 * SLOTS)
    for _ in range(runs // 1000):
        conn.execute("SELECT count(recurring.enqueue('SELECT')) FROM generate_series(1, 1000)")
        conn.execute(f"SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', 1000, {LEASE})")
    work(50 * SLOTS)
    return first, work(sample)


def buffers_for_jobs_beside_a_snapshot(conn: Connection, holder: Connection, jobs: int, rounds: int) -> list[float]:
    """For each run of jobs that fall due again and again: in the first round, and in the last."""

    def one_round(at_once: int) -> float:
        sleep_until(value(conn, "SELECT extract(epoch FROM max(next_run_at))::float FROM recurring.jobs"))
        finishing = f"SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', {at_once})"
        buffers = cost(conn, "SELECT recurring.tick('a')")[0]
        # The one claim more processes the last wake-ups, which would otherwise count for the next round.
        return (buffers + sum(cost(conn, finishing)[0] for _ in range(math.ceil(jobs / at_once) + 1))) / jobs

    conn.execute(f"""
        SET synchronous_commit = off;
        SELECT count(recurring.schedule('job-' || n, '1 second', 'SELECT')) FROM generate_series(1, {jobs}) n""")
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    first, *_, last = [one_round(at_once) for at_once in (SLOTS, *[1000] * (rounds - 1), SLOTS)]
    expect("runs", value(conn, "SELECT count(finished_at) FROM recurring.runs"), jobs * (rounds + 1))
    return [first, last]


def growth(bench: Bench) -> Iterator[Figure]:
    """Buffers and WAL beside many queues, runs of a missing handler, an old snapshot, and cancelled runs"""
    runs, queues = max(bench.sized(10_000), 25 * SLOTS), bench.sized(1000)
    unserved, under_snapshot, cancelled = bench.sized(50_000), bench.sized(200_000), bench.sized(100_000)
    with ExitStack() as stack:

        def fresh() -> Connection:
            return stack.enter_context(bench.connect(stack.enter_context(bench.database())))

        buffers, wal = claim_cost(fresh(), runs=runs)
        many_buffers, many_wal = claim_cost(fresh(), runs=runs, queues=queues)
        label = f"claim from {runs:,} runs in {queues:,} queues"
        yield Figure(label, many_buffers, "in one", buffers, within=2, unit="buffers")
        yield Figure(f"{label}, WAL", many_wal, "in one", wal, within=2, unit="bytes")
        beside = claim_cost(fresh(), runs=runs, unserved=unserved)[0]
        label = f"claim beside {unserved:,} runs of a handler that it lacks"
        yield Figure(label, beside, "alone", buffers, within=2, unit="buffers")

        conn = fresh()
        with bench.connect(conn.info.dbname) as holder:
            first, later = buffers_beside_a_snapshot(conn, holder, under_snapshot, max(bench.sized(20_000), SLOTS))
        label = f"Each enqueued run after {under_snapshot:,}, an old snapshot open"
        yield Figure(label, later, "at first", first, within=3, unit="buffers")

        conn, jobs, rounds = fresh(), bench.sized(5000), bench.sized(40)
        with bench.connect(conn.info.dbname) as holder:
            first, later = buffers_for_jobs_beside_a_snapshot(conn, holder, jobs, rounds)
        label = f"Each run of {jobs:,} jobs after {jobs * rounds:,}, an old snapshot open"
        yield Figure(label, later, "at first", first, within=3, unit="buffers")

        conn = fresh()
        conn.execute(f"""
            SELECT count(recurring.cancel(recurring.enqueue('SELECT', run_at => '2999-01-01')))
            FROM generate_series(1, {cancelled});
            SELECT recurring.prune('0')""")
        left = value(conn, "SELECT count(*) FROM recurring._wakeups")
        yield Figure(f"Wake-ups left by {cancelled:,} future runs, cancelled and pruned", left, at_most=0, unit="rows")
