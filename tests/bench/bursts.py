"""Measures of many one-row INSERT jobs that fall due at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tests.bench import race
from tests.bench.conditions import Conditions, database_with_history, slow_commits, slow_round_trips
from tests.bench.contenders import AGENT, APSCHEDULER, OLD_AGENT, PG_CRON_MODES, PGQUEUER, WORK, Contender
from tests.bench.figures import Figure
from tests.bench.harness import Bench
from tests.bench.race import PLAIN, burst_time, in_turns

JOBS = 5000


def _against(
    bench: Bench, ours: Contender, peer: Contender, conditions: Conditions = PLAIN, within: float | None = None
) -> Figure:
    jobs = bench.sized(JOBS)
    label = f"{jobs:,} SQL jobs due at once, {ours.name}" + ("" if conditions is PLAIN else f", {conditions.name}")
    seconds = burst_time(bench, ours, jobs, conditions)
    theirs = burst_time(bench, peer, jobs, conditions) if bench.with_peers else None
    return Figure(label, seconds, peer.name, theirs, within=within)


def _against_plain(bench: Bench, ours: Contender, conditions: Conditions) -> Figure:
    jobs = bench.sized(JOBS)
    label = f"{jobs:,} SQL jobs due at once, {ours.name}, {conditions.name}"
    return Figure(label, burst_time(bench, ours, jobs, conditions), "without", burst_time(bench, ours, jobs))


def _faster_pg_cron(bench: Bench) -> Contender:
    if not bench.with_peers:
        return PG_CRON_MODES[0]
    return min(PG_CRON_MODES, key=lambda mode: burst_time(bench, mode, bench.sized(JOBS)))


def burst(bench: Bench) -> Iterator[Figure]:
    """5,000 SQL jobs due at once, one agent, against pg_cron, APScheduler, pgqueuer and the last release"""
    if bench.with_peers:
        # pg_cron fires only on whole minutes. In this order the other heats fill the waits for those.
        for contender in (APSCHEDULER, PG_CRON_MODES[0]):
            burst_time(bench, contender, bench.sized(JOBS))
        in_turns(bench, [AGENT, OLD_AGENT, PGQUEUER], bench.sized(JOBS))
    yield _against(bench, AGENT, _faster_pg_cron(bench))
    if bench.with_peers:
        yield _against(bench, AGENT, APSCHEDULER)
        yield _against(bench, AGENT, PGQUEUER)
        yield _against(bench, AGENT, OLD_AGENT, within=1.1)


def work(bench: Bench) -> Iterator[Figure]:
    """The same through work(), against pg_cron"""
    yield _against(bench, WORK, _faster_pg_cron(bench))


def storage(bench: Bench) -> Iterator[Figure]:
    """The WAL and the history that each run of that burst leaves, against pg_cron"""
    jobs = bench.sized(JOBS)
    ours = race.burst(bench, AGENT, jobs)
    theirs = race.burst(bench, _faster_pg_cron(bench), jobs) if bench.with_peers else None
    wal, history = (theirs.wal_bytes / jobs, theirs.history_bytes / jobs) if theirs else (None, None)
    yield Figure("WAL for each run", ours.wal_bytes / jobs, "pg_cron", wal, unit="bytes")
    yield Figure("History for each run, with indexes", ours.history_bytes / jobs, "pg_cron", history, unit="bytes")


def large_burst(bench: Bench) -> Iterator[Figure]:
    """50,000 due at once, for each job, against 5,000"""
    few, many = bench.sized(JOBS), bench.sized(JOBS) * 10
    for ours in (AGENT, WORK):
        each_of_many = burst_time(bench, replace(ours, is_slow=True, seconds_to_load_a_job=0.00018), many) / many
        each_of_few = in_turns(bench, [ours], few)[ours] / few
        yield Figure(
            f"Each of {many:,} due at once, {ours.name}", each_of_many, f"of {few:,}", each_of_few, within=1.25
        )


def history(bench: Bench) -> Iterator[Figure]:
    """The burst with a million runs on record"""
    jobs, runs_each = bench.sized(JOBS), 200
    conditions = Conditions(f"{jobs * runs_each:,} runs on record", database_with_history(bench, jobs, runs_each))
    yield _against_plain(bench, AGENT, conditions)


def slow_disk(bench: Bench) -> Iterator[Figure]:
    """The burst with 1 ms added to each commit"""
    conditions = Conditions("1 ms more for each commit")
    burst_time(bench, WORK, bench.sized(JOBS))  # This one must be taken without the delay.
    with slow_commits(bench):
        if bench.with_peers:
            in_turns(bench, [AGENT, OLD_AGENT], bench.sized(JOBS), conditions)
            yield _against(bench, AGENT, OLD_AGENT, conditions, within=1.2)
        yield _against(bench, AGENT, PGQUEUER, conditions)
        yield _against_plain(bench, WORK, conditions)


def slow_network(bench: Bench) -> Iterator[Figure]:
    """The burst with 1 ms added to each round trip"""
    yield _against(bench, AGENT, PGQUEUER, Conditions("1 ms more for each round trip", surround=slow_round_trips))


def chart_bars(bench: Bench) -> dict[str, float]:
    """The plain burst's time for each contender."""
    names = {AGENT: "pg_recurring agent", WORK: "pg_recurring work()", _faster_pg_cron(bench): "pg_cron"}
    names |= {peer: peer.name for peer in (APSCHEDULER, PGQUEUER)}
    return {name: burst_time(bench, contender, bench.sized(JOBS)) for contender, name in names.items()}
