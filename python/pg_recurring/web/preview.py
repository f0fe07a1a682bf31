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
EXAMPLES = {
    "Weekday mornings": "0 7 * * mon-fri",
    "Office hours": "*/15 9-17 * * *",
    "Last business day": "0 18 LW * *",
    "Second Tuesday": "0 9 * * tue#2",
    "An interval": "90 minutes",
    "A window": '{"dow": [6, 7], "repeat": {"from": "08:00", "till": "12:00", "every": "PT2H"}}',
}


def preview(request: Request, db: Session) -> Response:
    schedule, zone, after = (
        (parameters.text(request, name) or "").strip() or None for name in ("schedule", "time_zone", "after")
    )
    try:
        outcome = _outcome(db, schedule, zone, after) if schedule else {}
    except InvalidValue as error:
        return render(request, "try", 400, examples=EXAMPLES, error=error)
    return render(request, "try", examples=EXAMPLES, **outcome)


def _outcome(db: Session, schedule: str, zone: str | None, after: str | None) -> dict[str, object]:
    description = db.describe(schedule, time_zone=zone)
    shown_in = zone or db.schedule_zone(schedule) or "UTC"
    instants = db.occurrences(schedule, db.instant(after, shown_in) if after else db.now, COUNT, time_zone=zone)
    gaps: list[timedelta | None] = [None, *(later - earlier for earlier, later in pairwise(instants))]
    return {"description": description, "zone": shown_in, "occurrences": list(zip(instants, gaps, strict=False))}
