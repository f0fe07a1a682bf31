"""Measures of many one-row INSERT jobs that fall due at once."""

from __future__ import annotations

from collections.abc import Iterator

from tests.bench.conditions import Conditions, database_with_history, old_snapshot, slow_commits, slow_round_trips
from tests.bench.contenders import AGENT, APSCHEDULER, PG_CRON, PGQUEUER, WORK, Contender
from tests.bench.figures import Figure
from tests.bench.harness import Bench
from tests.bench.race import PLAIN, burst_time

JOBS = 5000


def _against(
    bench: Bench, ours: Contender, peer: Contender, conditions: Conditions = PLAIN, faster_by: float | None = None
) -> Figure:
    jobs = bench.sized(JOBS)
    label = f"{jobs:,} due at once, {ours.name}" + ("" if conditions is PLAIN else f", {conditions.name}")
    seconds = burst_time(bench, ours, jobs, conditions)
    theirs = burst_time(bench, peer, jobs, conditions) if bench.with_peers else None
    return Figure(label, seconds, peer.name, theirs, faster_by=faster_by)


def _against_plain(bench: Bench, conditions: Conditions) -> Iterator[Figure]:
    jobs = bench.sized(JOBS)
    for ours in (AGENT, WORK):
        label = f"{jobs:,} due at once, {ours.name}, {conditions.name}"
        yield Figure(label, burst_time(bench, ours, jobs, conditions), "without", burst_time(bench, ours, jobs))


def burst(bench: Bench) -> Iterator[Figure]:
    """5,000 jobs due at once, one agent, against pg_cron, APScheduler and pgqueuer"""
    yield _against(bench, AGENT, PG_CRON, faster_by=10)
    if bench.with_peers:
        yield _against(bench, AGENT, APSCHEDULER, faster_by=2)
        yield _against(bench, AGENT, PGQUEUER, faster_by=2)


def work(bench: Bench) -> Iterator[Figure]:
    """The same through work(), against pg_cron"""
    yield _against(bench, WORK, PG_CRON, faster_by=20)


def large_burst(bench: Bench) -> Iterator[Figure]:
    """50,000 due at once, for each job, against 5,000"""
    few, many = bench.sized(JOBS), bench.sized(JOBS) * 10
    for ours in (AGENT, WORK):
        each_of_many = burst_time(bench, ours, many) / many
        each_of_few = burst_time(bench, ours, few) / few
        yield Figure(
            f"Each of {many:,} due at once, {ours.name}", each_of_many, f"of {few:,}", each_of_few, within=1.25
        )


def snapshot(bench: Bench) -> Iterator[Figure]:
    """The burst while an old snapshot is held open"""
    yield from _against_plain(bench, Conditions("an old snapshot open", surround=old_snapshot))


def history(bench: Bench) -> Iterator[Figure]:
    """The burst with a million runs on record"""
    jobs, runs_each = bench.sized(JOBS), 200
    template = database_with_history(bench, jobs, runs_each)
    yield from _against_plain(bench, Conditions(f"{jobs * runs_each:,} runs on record", template))


def slow_disk(bench: Bench) -> Iterator[Figure]:
    """The burst with 1 ms added to each commit"""
    conditions = Conditions("1 ms more for each commit")
    with slow_commits(bench):
        yield _against(bench, AGENT, PG_CRON, conditions)
        if bench.with_peers:
            yield _against(bench, AGENT, PGQUEUER, conditions)
        yield _against(bench, WORK, PG_CRON, conditions)


def slow_network(bench: Bench) -> Iterator[Figure]:
    """The burst with 1 ms added to each round trip"""
    yield _against(bench, AGENT, PGQUEUER, Conditions("1 ms more for each round trip", surround=slow_round_trips))


def chart_bars(bench: Bench) -> dict[str, float]:
    """The plain burst's time for each contender."""
    names = {AGENT: "pg_recurring agent", WORK: "pg_recurring work()"}
    contenders = (AGENT, WORK, PG_CRON, APSCHEDULER, PGQUEUER)
    return {names.get(each, each.name): burst_time(bench, each, bench.sized(JOBS)) for each in contenders}
