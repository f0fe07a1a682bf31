"""One burst: load the jobs, wait for the due instant, and time the last row."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from tests.bench import hits, pg_cron
from tests.bench.conditions import Conditions
from tests.bench.contenders import PG_CRON, Contender, Heat
from tests.bench.harness import Bench, Broken, sleep_until, wait_until

START_SECONDS = 2.0  # for a program to start and the database to settle
QUIET_SECONDS = 0.3  # a contender waits at least this long for its jobs
PLAIN = Conditions()


def given_time_to_load(attempt: Callable[[float], float | None], guess: float) -> float:
    """The due instant is chosen before the jobs are loaded. An attempt that is late gives None, and gets longer."""
    for factor in (1, 2, 4, 8):
        if (seconds := attempt((START_SECONDS + guess) * factor)) is not None:
            return seconds
    raise Broken("the jobs fell due before they were loaded, four times")


def instant_after(seconds: float, multiple_of: int = 1) -> int:
    return math.ceil((time.time() + seconds) / multiple_of) * multiple_of


def is_in_time(due: int) -> bool:
    return time.time() < due - QUIET_SECONDS


def burst_time(bench: Bench, contender: Contender, jobs: int, conditions: Conditions = PLAIN) -> float:
    """The median time from the due instant to the last row. Measures that ask for the same burst share it."""

    def measure() -> float:
        heats = 1 if contender.is_slow else bench.repeats
        attempt = partial(_heat, bench, contender, jobs, conditions)
        return median(given_time_to_load(attempt, jobs * contender.seconds_to_load_a_job) for _ in range(heats))

    return bench.once((contender.name, jobs, conditions.name), measure)


def _heat(bench: Bench, contender: Contender, jobs: int, conditions: Conditions, allowance: float) -> float | None:
    place = pg_cron.database(bench) if contender is PG_CRON else bench.database(conditions.template)
    with place as database, bench.connect(database) as conn:
        hits.create(conn)
        bench.settle(database)
        with conditions.surround(bench, database) as dsn:
            return _run(contender, Heat(bench, conn, dsn, jobs, instant_after(allowance, contender.due_on)))


def _run(contender: Contender, heat: Heat) -> float | None:
    with contender.start(heat) as program:
        heat.bench.settle(heat.conn.info.dbname)
        if not is_in_time(heat.due):
            return None
        sleep_until(heat.due + 0.2)
        wait = program.wait_until if program else wait_until
        wait(f"all rows of {contender.name}", lambda: hits.count(heat.conn) >= heat.jobs, 60 + heat.jobs * 0.03)
    contender.check_record(heat)
    return hits.time_to_last(heat.conn, heat.jobs, heat.due)
