"""Measures of single statements that deal with many jobs."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import partial
from zoneinfo import ZoneInfo

from cronsim import CronSim

from tests.bench import hits, ours, pg_cron
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Connection, expect, value
from tests.bench.timing import timed, versus

MIDNIGHT = "2030-01-08 00:00Z"

BARE_TABLES = """
    CREATE TABLE cursors (job_id bigint PRIMARY KEY, next_run_at timestamptz NOT NULL);
    CREATE INDEX ON cursors (next_run_at);
    CREATE TABLE runs (run_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, job_id bigint, scheduled_for timestamptz)
"""
BARE_TICK = f"""
    WITH moved AS (
        UPDATE cursors SET next_run_at = next_run_at + interval '1 hour' WHERE next_run_at <= '{MIDNIGHT}'
        RETURNING job_id, next_run_at - interval '1 hour' AS scheduled_for
    ), made AS (INSERT INTO runs (job_id, scheduled_for) SELECT * FROM moved RETURNING 1)
    SELECT count(*) FROM made
"""


def tick(bench: Bench) -> Iterator[Figure]:
    """Ticking 10,000 due jobs with 1,000 distinct schedules, against one bare statement"""
    jobs, schedules = bench.sized(10_000), bench.sized(1000)
    with bench.database() as loaded:
        with bench.connect(loaded) as conn:
            _load_for_tick(conn, jobs, schedules)
        ticking = partial(_time_tick, bench, loaded, jobs, "SELECT recurring.tick()", "recurring.runs")
        bare = partial(_time_tick, bench, loaded, jobs, BARE_TICK, "runs")
        seconds, theirs = versus(ticking, bare if bench.with_peers else None, bench.repeats + 2)
    yield Figure(f"Tick of {jobs:,} due jobs, {schedules:,} schedules", seconds, "a bare statement", theirs)


def _load_for_tick(conn: Connection, jobs: int, schedules: int) -> None:
    ours.set_clock(conn, "2030-01-07 23:59:59Z")
    conn.execute(
        """SELECT count(recurring.schedule('job-' || n, '0,' || 1 + mod(kind, 59) || ' 0,' || 1 + kind / 59 || ' * * *',
                                           'SELECT'))
           FROM generate_series(1, %s::int) n, mod(n, %s::int) kind""",
        [jobs, schedules],
    )
    expect("schedules", value(conn, "SELECT count(DISTINCT schedule) FROM recurring.jobs"), schedules)
    expect("runs before midnight", value(conn, "SELECT recurring.tick()"), 0)
    conn.execute(BARE_TABLES)
    conn.execute("INSERT INTO cursors SELECT generate_series(1, %s::int), %s", [jobs, MIDNIGHT])


def _time_tick(bench: Bench, template: str, jobs: int, statement: str, runs: str) -> float:
    with bench.database(template) as database, bench.connect(database) as conn:
        ours.set_clock(conn, MIDNIGHT)
        with conn.transaction(force_rollback=True):  # fills the connection's caches
            conn.execute(statement)
        bench.settle(database)
        seconds, [(enqueued,)] = timed(conn, statement)
        stored = value(conn, f"SELECT count(DISTINCT job_id) FROM {runs} WHERE scheduled_for = %s", MIDNIGHT)
        expect("runs enqueued, and jobs with a run", (enqueued, stored), (jobs, jobs))
    return seconds


def schedule(bench: Bench) -> Iterator[Figure]:
    """10,000 schedule calls in one statement, against pg_cron"""
    jobs = bench.sized(10_000)

    def time_calls(database: str, function: str, table: str) -> float:
        call = f"{function}('job-' || n, {ours.distant_schedule('n')}, {hits.JOB_SQL})"
        with bench.connect(database) as conn:
            bench.settle(database)
            seconds, _ = timed(conn, f"SELECT count({call}) FROM generate_series(1, {jobs}) n")
            expect("jobs stored", value(conn, f"SELECT count(*) FROM {table}"), jobs)
        return seconds

    def by_us() -> float:
        with bench.database() as database:
            return time_calls(database, "recurring.schedule", "recurring.jobs")

    def by_pg_cron() -> float:
        with pg_cron.database(bench) as database:
            return time_calls(database, "cron.schedule", "cron.job")

    seconds, theirs = versus(by_us, by_pg_cron if bench.with_peers else None, bench.repeats)
    yield Figure(f"{jobs:,} schedule calls in one statement", seconds, "pg_cron", theirs)


CRON_SHAPES = (
    "*/{step} * * * *",
    "{minute} * * * *",
    "{minute} {hour} * * *",
    "{minute} */{hours} * * *",
    "{minute} {hour} * * mon-fri",
    "*/{step} 8-18 * * 1-5",
    "{minute} {hour} * * {weekday}",
    "{minute} {hour} {day} * *",
    "0,30 {hour} 1,15 * *",
    "{minute} {hour} {day} jan,jul *",
)
Case = tuple[str, datetime]


def next_occurrence(bench: Bench) -> Iterator[Figure]:
    """next_occurrence in bulk, parsing included, against cronsim"""
    cases = _cron_cases(bench.sized(20_000))
    with bench.database() as database, bench.connect(database) as conn:
        conn.execute("SET max_parallel_workers_per_gather = 0")
        conn.execute("CREATE TABLE cases (number integer, schedule text, after timestamptz)")
        with conn.cursor().copy("COPY cases FROM STDIN") as copy:
            for number, case in enumerate(cases):
                copy.write_row((number, *case))
        for zone in ("UTC", "Europe/Berlin"):
            yield _next_in_zone(bench, conn, cases, zone)


def _cron_cases(count: int) -> list[Case]:
    """None fires near a clock change, where the two need not agree."""
    draw = random.Random(1)
    ranges = {"minute": (0, 59), "hour": (0, 23), "day": (1, 28), "weekday": (0, 6), "step": (2, 30), "hours": (2, 12)}
    january = datetime(2030, 1, 1, tzinfo=timezone.utc)
    return [
        (
            draw.choice(CRON_SHAPES).format(**{name: draw.randint(*ends) for name, ends in ranges.items()}),
            january + timedelta(seconds=draw.randrange(30 * 86400)),
        )
        for _ in range(count)
    ]


def _next_in_zone(bench: Bench, conn: Connection, cases: list[Case], zone: str) -> Figure:
    local = [(cron, after.astimezone(ZoneInfo(zone))) for cron, after in cases]
    call = "recurring.next_occurrence(schedule, after, %s)"

    def by_cronsim() -> list[datetime]:
        return [next(CronSim(cron, after)) for cron, after in local]

    def time_cronsim() -> float:
        start = time.perf_counter()
        by_cronsim()
        return (time.perf_counter() - start) / len(cases)

    def time_ours() -> float:
        return timed(conn, f"SELECT max({call}) FROM cases", zone)[0] / len(cases)

    answers = value(conn, f"SELECT array_agg({call} ORDER BY number) FROM cases", zone)
    differing = [case for case, one, other in zip(cases, answers, by_cronsim(), strict=True) if one != other]
    expect("cases in which cronsim disagrees", differing, [])
    seconds, theirs = versus(time_ours, time_cronsim if bench.with_peers else None, bench.repeats + 2)
    return Figure(f"Each next_occurrence in bulk, {zone}", seconds, "cronsim", theirs, faster_by=1)
