"""Measures of Python jobs that fall due at once, against the Python schedulers and queues."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

from tests.bench import ours
from tests.bench.contenders import APSCHEDULER, PGQUEUER, Contender, Heat, python_peer
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Child
from tests.bench.race import burst_time, in_turns

JOBS = 5000


def _start_agent(module: str, heat: Heat, old: bool = False) -> AbstractContextManager[Child]:
    """No worker exists before the due instant, so their start counts too."""
    heat.conn.execute(
        """SELECT count(recurring.schedule('job-' || n, %s, handler => 'insert', args => to_jsonb(n)))
           FROM generate_series(1, %s::int) n""",
        [ours.daily_at(heat.due), heat.jobs],
    )
    return ours.agent(heat.conn, heat.dsn, f"--app=tests.bench.{module}:app", old=old)


def _check_record(heat: Heat) -> None:
    ours.check_history(heat.conn, heat.jobs, since=heat.due)


WORKERS = Contender("Python workers", partial(_start_agent, "python_app"), 0.0003, _check_record)
OLD_WORKERS = Contender(
    f"{ours.LAST_RELEASE}, Python", partial(_start_agent, "python_app", old=True), 0.0003, _check_record
)
SHARED = Contender("a shared worker", partial(_start_agent, "async_app"), 0.0003, _check_record)
OWN_POOL = Contender("a shared worker, asyncpg", partial(_start_agent, "asyncpg_app"), 0.0003, _check_record)
PROCRASTINATE = Contender("procrastinate", python_peer("procrastinate_peer"), 0.0005, is_slow=True)


def _against(bench: Bench, label: str, contender: Contender, peer: Contender, **target: float) -> Figure:
    jobs = bench.sized(JOBS)
    theirs = burst_time(bench, peer, jobs) if bench.with_peers else None
    return Figure(f"{jobs:,} {label}", burst_time(bench, contender, jobs), peer.name, theirs, **target)


def burst(bench: Bench) -> Iterator[Figure]:
    """5,000 Python jobs due at once, against APScheduler, procrastinate and the last release"""
    against = partial(_against, bench, "Python jobs due at once", WORKERS)
    if bench.with_peers:
        in_turns(bench, [WORKERS, OLD_WORKERS], bench.sized(JOBS))
        yield against(OLD_WORKERS, within=1.2)
        yield against(PROCRASTINATE)
    yield against(APSCHEDULER)


def async_burst(bench: Bench) -> Iterator[Figure]:
    """The same with an async function and concurrency=100, against pgqueuer and APScheduler"""
    jobs = bench.sized(JOBS)
    label = f"{jobs:,} async jobs due at once, concurrency=100"
    times = in_turns(bench, [OWN_POOL, *([PGQUEUER, APSCHEDULER] if bench.with_peers else []), SHARED], jobs)
    if bench.with_peers:
        yield Figure(f"{label}, asyncpg", times[OWN_POOL], APSCHEDULER.name, times[APSCHEDULER], faster_by=2)
    yield Figure(f"{label}, asyncpg", times[OWN_POOL], PGQUEUER.name, times.get(PGQUEUER), within=1.25)
    yield Figure(f"{label}, run.async_connection", times[SHARED], PGQUEUER.name, times.get(PGQUEUER))
