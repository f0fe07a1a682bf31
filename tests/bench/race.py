"""One burst: load the jobs, wait for the due instant, and time the last row."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median_high
from typing import TypeVar

from tests.bench import hits
from tests.bench.conditions import Conditions
from tests.bench.contenders import Contender, Heat
from tests.bench.harness import Bench, Broken, sleep_until, value, wait_until

T = TypeVar("T")

START_SECONDS = 2.0  # for a program to start and the database to settle
QUIET_SECONDS = 0.3  # a contender waits at least this long for its jobs
PLAIN = Conditions()


@dataclass(frozen=True, order=True)
class Burst:
    seconds: float  # from the due instant to the last row
    wal_bytes: int
    history_bytes: int  # the size of the contender's records afterwards, with their indexes


def given_time_to_load(attempt: Callable[[float], T | None], guess: float) -> T:
    """The due instant is chosen before the jobs are loaded. An attempt that is late gives None, and gets longer."""
    for factor in (1, 2, 4, 8):
        if (result := attempt((START_SECONDS + guess) * factor)) is not None:
            return result
    raise Broken("the jobs fell due before they were loaded, four times")


def instant_after(seconds: float, multiple_of: int = 1) -> int:
    return math.ceil((time.time() + seconds) / multiple_of) * multiple_of


def is_in_time(due: int) -> bool:
    return time.time() < due - QUIET_SECONDS


def burst(bench: Bench, contender: Contender, jobs: int, conditions: Conditions = PLAIN) -> Burst:
    """The heat with the median time. Measures that ask for the same burst share it."""

    def measure() -> Burst:
        heats = 1 if contender.is_slow or conditions is not PLAIN else bench.repeats
        attempt = partial(_heat, bench, contender, jobs, conditions)
        guess = jobs * contender.seconds_to_load_a_job
        return sorted(given_time_to_load(attempt, guess) for _ in range(heats))[heats // 2]

    return bench.once((contender.name, jobs, conditions.name), measure)


def in_turns(
    bench: Bench, contenders: Sequence[Contender], jobs: int, conditions: Conditions = PLAIN
) -> dict[Contender, float]:
    """Measure close rivals with their heats in turn, so that a slow spell of the machine falls on all of them.

    Returns their median times. `burst` gives those too, except for a contender that it has measured before.
    """
    attempts = {each: partial(_heat, bench, each, jobs, conditions) for each in contenders}
    heats: dict[Contender, list[Burst]] = {each: [] for each in contenders}
    for _ in range(bench.repeats):
        for each in contenders:
            heats[each].append(given_time_to_load(attempts[each], jobs * each.seconds_to_load_a_job))
    for each in contenders:
        bench.once((each.name, jobs, conditions.name), partial(median_high, heats[each]))
    return {each: median_high(heats[each]).seconds for each in contenders}


def burst_time(bench: Bench, contender: Contender, jobs: int, conditions: Conditions = PLAIN) -> float:
    return burst(bench, contender, jobs, conditions).seconds


def _heat(bench: Bench, contender: Contender, jobs: int, conditions: Conditions, allowance: float) -> Burst | None:
    place = contender.database(bench) if contender.database else bench.database(conditions.template)
    with place as database, bench.connect(database) as conn:
        hits.create(conn)
        bench.settle(database)
        with conditions.surround(bench, database) as dsn:
            return _run(contender, Heat(bench, conn, dsn, jobs, instant_after(allowance, contender.due_on)))


def _run(contender: Contender, heat: Heat) -> Burst | None:
    conn = heat.conn
    with contender.start(heat) as program:
        heat.bench.settle(conn.info.dbname)
        wal_before = value(conn, "SELECT pg_current_wal_insert_lsn()")
        if not is_in_time(heat.due):
            return None
        sleep_until(heat.due + 0.2)
        wait = program.wait_until if program else wait_until
        wait(f"all rows of {contender.name}", lambda: hits.count(conn) >= heat.jobs, 60 + heat.jobs * 0.03)
    contender.check_record(heat)
    wal = value(conn, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", wal_before)
    history = value(conn, "SELECT coalesce(pg_total_relation_size(%s::regclass), 0)", contender.history_table)
    return Burst(hits.time_to_last(conn, heat.jobs, heat.due), int(wal), history)
