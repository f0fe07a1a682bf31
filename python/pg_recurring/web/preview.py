"""The box for trying a schedule in a zone."""

from __future__ import annotations

from datetime import timedelta
from itertools import pairwise

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.base.errors import InvalidValue
from pg_recurring.web import parameters
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render

COUNT = 12
OCCURRENCES = f"""
    SELECT instant FROM recurring.occurrences(
        %(schedule)s, %(saved_at)s - interval '1 microsecond', {COUNT}, %(zone)s, %(saved_at)s, %(name)s) instant
"""
EXAMPLES = {
    "Weekday mornings": "0 7 * * mon-fri",
    "Office hours": "*/15 9-17 * * *",
    "Last business day": "0 18 LW * *",
    "Second Tuesday": "0 9 * * tue#2",
    "An interval": "90 minutes",
    "Every other week": "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH;BYHOUR=9;BYMINUTE=0;BYSECOND=0",
    "Nearest business day": "0 9 15W * *",
    "A window": '{"dow": [6, 7], "repeat": {"from": "08:00", "till": "12:00", "every": "PT2H"}}',
}


def preview(request: Request, db: Session) -> Response:
    schedule, zone, after, name = (
        parameters.trimmed(request, field) for field in ("schedule", "time_zone", "after", "name")
    )
    try:
        outcome = _outcome(db, schedule, zone, after, name) if schedule else {}
    except InvalidValue as error:
        return render(request, "try", 400, examples=EXAMPLES, error=error)
    return render(request, "try", examples=EXAMPLES, **outcome)


def _outcome(db: Session, schedule: str, zone: str | None, after: str | None, name: str | None) -> dict[str, object]:
    """What a job would do that was saved at that moment: an interval, for one, runs at once."""
    description = db.describe(schedule, time_zone=zone, name=name)
    shown_in = zone or db.schedule_zone(schedule) or "UTC"
    saved_at = db.now.replace(microsecond=0) if (after or "now").lower() == "now" else db.instant(after or "", shown_in)
    found = db.rows(OCCURRENCES, schedule=schedule, zone=zone, saved_at=saved_at, name=name)
    instants = [row["instant"] for row in found]
    gaps: list[timedelta | None] = [None, *(later - earlier for earlier, later in pairwise(instants))]
    return {"description": description, "zone": shown_in, "occurrences": list(zip(instants, gaps, strict=False))}
