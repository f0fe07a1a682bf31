"""A lane for each job: the past and the coming day in half hours. Positions are percentages of the lane's width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pg_recurring.web.database import Row, Session

REACH = timedelta(hours=24)
SLOT = timedelta(minutes=30)
GAP = timedelta(minutes=10)
LABEL_HOURS = 4
# What one lane may read. A day of a job that runs every 10 seconds is drawn back in full, and every minute ahead.
MAX_PAST, MAX_COMING = 10_000, 1_500
# Within a slot, the later state is drawn over the earlier.
LAYERS = ("coming", "cancelled", "succeeded", "queued", "retrying", "running", "failed")

SLOTS = f"""
    SELECT j.job_id, e.state, date_bin(%(slot)s, e.began, '2000-01-01Z') AS slot, count(*) AS runs,
           min(e.ended) AS first_end, max(e.ended) AS last_end, e.part
    FROM j, LATERAL (
        (SELECT 'past', state, coalesce(started_at, finished_at), finished_at FROM recurring.runs
         WHERE job = j.name AND owner = j.owner AND finished_at BETWEEN %(now)s - %(reach)s AND %(now)s
         ORDER BY finished_at DESC LIMIT {MAX_PAST})
        UNION ALL
        (SELECT 'running', state, started_at, %(now)s FROM recurring.runs
         WHERE job = j.name AND owner = j.owner AND finished_at IS NULL AND state = 'running' LIMIT {MAX_PAST})
        UNION ALL
        SELECT 'coming', coalesce(state, 'coming'), starts_at, starts_at
        FROM recurring.forecast(j.name, %(reach)s, {MAX_COMING}, j.owner)
    ) AS e (part, state, began, ended)
    GROUP BY j.job_id, e.part, e.state, slot
"""


@dataclass(frozen=True)
class Mark:
    x: float
    width: float
    state: str
    slot: datetime
    runs: int


@dataclass(frozen=True)
class Tick:
    x: float
    instant: datetime
    minor: bool


@dataclass
class Lane:
    marks: list[Mark] = field(default_factory=list)
    undrawn: list[tuple[float, float]] = field(default_factory=list)
    """Position and width of each stretch that was not read, because the job runs too often."""


class Timeline:
    def __init__(self, db: Session, jobs: Sequence[Row]) -> None:
        self._start = db.now - REACH
        slots = db.of_each(jobs, SLOTS, slot=SLOT, reach=REACH)
        self.lanes = {job_id: self._lane(rows) for job_id, rows in slots.items()}
        midnight = self._start.replace(hour=0, minute=0, second=0, microsecond=0)
        instants = (midnight + timedelta(hours=hours) for hours in range(0, 72, LABEL_HOURS))
        self.ticks = [Tick(x, at, at.hour % (2 * LABEL_HOURS) > 0) for at in instants if 0 < (x := self._x(at)) < 100]

    def _x(self, instant: datetime) -> float:
        return round(min(max((instant - self._start) / (2 * REACH), 0), 1) * 100, 2)

    def _lane(self, rows: Sequence[Row]) -> Lane:
        lane = Lane()
        for row in sorted(rows, key=lambda row: (LAYERS.index(row["state"]), row["slot"])):
            left, right = self._x(row["slot"]), self._x(max(row["slot"] + SLOT - GAP, row["last_end"] - GAP))
            if right > left:
                lane.marks.append(Mark(left, round(right - left, 2), row["state"], row["slot"], row["runs"]))
        past, coming = ([row for row in rows if row["part"] == part] for part in ("past", "coming"))
        if sum(row["runs"] for row in past) == MAX_PAST:
            lane.undrawn.append((0, self._x(min(row["first_end"] for row in past))))
        if sum(row["runs"] for row in coming) == MAX_COMING:
            left = self._x(max(row["last_end"] for row in coming))
            lane.undrawn.append((left, round(100 - left, 2)))
        return lane
