"""Pages that list one view: skips, changes, queues and agents."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import listings
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render
from pg_recurring.web.run_pages import MAX_PAGE, PAGE, PRESENT_JOB

MAX_QUEUES = 1000

SKIP_COLUMNS = "job, owner, first_occurrence, last_occurrence, reason"
CHANGE_COLUMNS = """
    change_id, job, owner, changed_at, changed_by, action, ARRAY(
        SELECT ARRAY[key, left(was.value, 300), left(became.value, 300)]
        FROM jsonb_each_text(old_value) was FULL JOIN jsonb_each_text(new_value) became USING (key)
        ORDER BY key) AS settings
"""
QUEUES = f"SELECT * FROM recurring.queues ORDER BY paused DESC, ready DESC, name, owner LIMIT {MAX_QUEUES}"
AGENTS = """
    SELECT * FROM recurring.agents
    ORDER BY array_position('{alive,late}', state), CASE WHEN NOT alive THEN seen_at END DESC, agent
"""


def skips_page(request: Request, db: Session) -> Response:
    return render(request, "skips", skips=listings.skips(request, db, f"{SKIP_COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE))


def changes_page(request: Request, db: Session) -> Response:
    changes = listings.changes(request, db, f"{CHANGE_COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE)
    return render(request, "changes", changes=changes)


def queues_page(request: Request, db: Session) -> Response:
    return render(request, "queues", queues=db.rows(QUEUES), most=MAX_QUEUES)


def agents_page(request: Request, db: Session) -> Response:
    return render(request, "agents", agents=db.rows(AGENTS))
