"""What a change did to each setting: in short for lists, and in full on a page of its own."""

from __future__ import annotations

from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import differences, parameters
from pg_recurring.web.columns import PRESENT_JOB
from pg_recurring.web.database import Row, Session
from pg_recurring.web.errors import RequestError
from pg_recurring.web.rendering import render

SHORT = 60
"""Values up to this length are shown whole, as "was → became"."""
HEAD = 300


def _settings(length: int) -> str:
    """A change's [name, was, became]. args keep their quotes, so that "1" and 1 differ."""
    was, became = (
        f"left(CASE key WHEN 'args' THEN nullif({side}.value, 'null')::text ELSE {side}.value #>> '{{}}' END, {length})"
        for side in ("was", "became")
    )
    return f"""ARRAY(
        SELECT ARRAY[key, {was}, {became}]
        FROM jsonb_each(old_value) was FULL JOIN jsonb_each(new_value) became USING (key) ORDER BY key) AS settings
    """


_FACTS = "change_id, job_id, job, owner, changed_at, changed_by, action"
COLUMNS = f"{_FACTS}, {_settings(HEAD)}"
WHOLE = f"""
    SELECT {_FACTS}, {PRESENT_JOB}, {_settings(2**31 - 1)} FROM recurring.changes r WHERE change_id = %(change_id)s
"""


def add_differences(db: Session, changes: Iterable[Row]) -> None:
    """Gives each row of COLUMNS `excerpts`, by the setting's name. Long texts are read one change at a time."""
    for change in changes:
        settings = change["settings"]
        if any(HEAD in (len(was or ""), len(became or "")) for _, was, became in settings):
            settings = db.rows(WHOLE, change_id=change["change_id"])[0]["settings"]
        change["excerpts"] = {
            name: differences.excerpt(differences.compare(was or "", became or ""))
            for name, was, became in settings
            if max(len(was or ""), len(became or "")) > SHORT
        }


def change_page(request: Request, db: Session) -> Response:
    change_id = parameters.path_id(request)
    for change in db.rows(WHOLE, change_id=change_id):
        settings = [
            (name, was, became, differences.compare(was or "", became or ""))
            for name, was, became in change["settings"]
        ]
        return render(request, "change", change=change, settings=settings)
    raise RequestError(404, f"There is no change {change_id}", "It may have been erased, or belong to another role.")
