"""The measure of Python jobs that fall due at once, against the Python schedulers and queues."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

from tests.bench import ours
from tests.bench.contenders import APSCHEDULER, PGQUEUER, Contender, Heat, python_peer
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Child
from tests.bench.race import burst_time

JOBS = 5000


def _start_agent(concurrency: int, heat: Heat) -> AbstractContextManager[Child]:
    """No worker exists before the due instant, so their start counts too."""
    heat.conn.execute(
        """SELECT count(recurring.schedule('job-' || n, %s, handler => 'insert', args => to_jsonb(n)))
           FROM generate_series(1, %s::int) n""",
        [ours.daily_at(heat.due), heat.jobs],
    )
    return ours.agent(heat.conn, heat.dsn, "--app=tests.bench.python_app:app", f"--concurrency={concurrency}")


def _check_record(heat: Heat) -> None:
    ours.check_history(heat.conn, heat.jobs, since=heat.due)


WORKERS = Contender("Python workers", partial(_start_agent, 8), 0.0003, _check_record)
# With the default of 8, a claim takes at most 8 runs, and the workers mostly wait for the next.
MORE_SLOTS = Contender("--concurrency 64", partial(_start_agent, 64), 0.0003, _check_record)
PROCRASTINATE = Contender("procrastinate", python_peer("procrastinate_peer"), 0.0005, is_slow=True)


def burst(bench: Bench) -> Iterator[Figure]:
    """5,000 Python jobs due at once, against APScheduler, procrastinate and pgqueuer"""
    jobs = bench.sized(JOBS)
    label, seconds = f"{jobs:,} Python jobs due at once", burst_time(bench, WORKERS, jobs)

    def time_of(peer: Contender) -> float | None:
        return burst_time(bench, peer, jobs) if bench.with_peers else None

    yield Figure(label, seconds, APSCHEDULER.name, time_of(APSCHEDULER), faster_by=1.5)
    if bench.with_peers:
        yield Figure(label, seconds, PROCRASTINATE.name, time_of(PROCRASTINATE), faster_by=3)
        yield Figure(label, seconds, PGQUEUER.name, time_of(PGQUEUER), within=2)
    label, seconds = f"{label}, {MORE_SLOTS.name}", burst_time(bench, MORE_SLOTS, jobs)
    for peer in (APSCHEDULER, PROCRASTINATE, PGQUEUER) if bench.with_peers else (PGQUEUER,):
        yield Figure(label, seconds, peer.name, time_of(peer))
