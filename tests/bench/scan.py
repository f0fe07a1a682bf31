"""pending() against a scan that matches every JSON schedule with the current minute, which is how pg_jobs works."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator

from tests.bench import ours
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Connection, expect
from tests.bench.timing import Probe, medians, timed

MINUTE = "2030-01-08 03:00"  # a Tuesday

SCAN = """
    SELECT w.name FROM windows w, CAST(%s AS timestamp) this_minute
    WHERE (NOT w.schedule ? 'mon' OR w.schedule -> 'mon' @> to_jsonb(extract(month FROM this_minute)))
      AND (NOT w.schedule ? 'day' OR w.schedule -> 'day' @> to_jsonb(extract(day FROM this_minute)))
      AND (NOT w.schedule ? 'dow' OR w.schedule -> 'dow' @> to_jsonb(extract(isodow FROM this_minute)))
      AND (this_minute::time IN (SELECT jsonb_array_elements_text(w.schedule -> 'time')::time)
           OR this_minute IN (SELECT generate_series(this_minute::date + (w.schedule #>> '{repeat,from}')::time,
                                                     this_minute::date + (w.schedule #>> '{repeat,till}')::time,
                                                     (w.schedule #>> '{repeat,every}')::interval)))
"""


def pending(bench: Bench) -> Iterator[Figure]:
    """pending() with 50 of 100,000 jobs due, against a scan"""
    jobs = bench.sized(100_000)
    due = range(0, jobs, max(1, jobs // 50))[:50]
    names = sorted(f"job-{number}" for number in due)
    with bench.database() as database, bench.connect(database) as conn:
        _load(conn, jobs, due)
        bench.settle(database)

        def asking(query: str, *parameters: object) -> Probe:
            def probe() -> float:
                seconds, rows = timed(conn, query, *parameters)
                expect("the jobs that are due", sorted(name for (name,) in rows), names)
                return seconds

            return probe

        def scan_time(jit: str) -> float:
            conn.execute(f"SET jit = {jit}")
            conn.execute("DISCARD PLANS")
            return medians([asking(SCAN, MINUTE)], bench.repeats, warm_up=1)[0]

        ours.set_clock(conn, f"{MINUTE}Z")
        [seconds] = medians([asking("SELECT job FROM recurring.pending()")])
        theirs = min(map(scan_time, ("on", "off"))) if bench.with_peers else None
    yield Figure(f"pending(), {len(due)} of {jobs:,} jobs due", seconds, "the scan", theirs)


def _load(conn: Connection, jobs: int, due: range) -> None:
    draw = random.Random(1)
    conn.execute("CREATE TABLE windows (name text PRIMARY KEY, schedule jsonb NOT NULL)")
    with conn.cursor().copy("COPY windows FROM STDIN") as copy:
        for number in range(jobs):
            copy.write_row((f"job-{number}", json.dumps(_window(draw, is_due=number in due))))
    ours.set_clock(conn, "2030-01-08 02:59Z")
    conn.execute("SELECT count(recurring.schedule(name, schedule::text, 'SELECT')) FROM windows")


def _window(draw: random.Random, *, is_due: bool) -> dict[str, object]:
    """Nine in ten name two times of day, and the others repeat through office hours. Half keep to weekdays."""
    days: dict[str, object] = {"dow": [1, 2, 3, 4, 5]} if draw.random() < 0.5 else {}
    if not is_due and draw.random() < 0.1:
        return days | {"repeat": {"from": "08:00", "till": "18:00", "every": draw.choice(["PT15M", "PT30M", "PT1H"])}}
    morning, evening = (f"{draw.randrange(first, first + 10):02}:{draw.randrange(60):02}" for first in (4, 14))
    return days | {"time": ["03:00" if is_due else morning, evening]}
