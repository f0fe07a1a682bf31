"""The list of runs, and one run with its attempts."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import listings
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render

PAGE, MAX_PAGE = 50, 500
LAST_ATTEMPTS = 25

RUN_COLUMNS = """
    run_id, job, owner, state, origin, attempt, scheduled_for, duration, waiting_for, retried_as, dismissed,
    left(coalesce(handler, sql), 200) AS action,
    left(coalesce(split_part(error, chr(10), 1), result::text, output), 200) AS remark
"""
PRESENT_JOB = "(SELECT job_id FROM recurring.jobs j WHERE j.name = r.job AND j.owner = r.owner) AS job_id"
# A role may see rows that it cannot change: the installer sees every owner's, and a read-only role changes none.
MAY_ACT = """
    has_table_privilege('recurring.jobs', 'UPDATE')
    AND pg_has_role(to_regrole(quote_ident(owner)), 'USAGE') IS NOT FALSE AS may_act
"""
ATTEMPTS = f"""
    SELECT attempt, agent, started_at, finished_at, outcome, output, error FROM recurring.attempts
    WHERE run_id = %(id)s ORDER BY attempt DESC LIMIT {LAST_ATTEMPTS}
"""


def readable(column: str) -> str:
    """A jsonb column as text. Only a short one is indented: that takes the square of its depth."""
    return f"CASE WHEN length({column}::text) BETWEEN 60 AND 2000 THEN jsonb_pretty({column}) ELSE {column}::text END"


def runs_page(request: Request, db: Session) -> Response:
    runs = listings.runs(request, db, f"{RUN_COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE)
    return render(request, "runs", runs=runs, states=listings.RUN_FILTERS, origins=listings.ORIGINS)


def run_page(request: Request, db: Session) -> Response:
    columns = f"""
        run_id, job, owner, state, origin, attempt, waiting_for, retry_of, queue, priority, enqueued_by, error,
        scheduled_for, enqueued_at, started_at, next_attempt_at, finished_at, sql, handler, {readable("args")} AS args,
        key, {readable("result")} AS result, retried_as, dismissed, unresolved, {PRESENT_JOB}, {MAY_ACT},
        (SELECT state FROM recurring.runs retry WHERE retry.run_id = r.retried_as) AS retry_state
    """
    run = listings.run(request, db, columns)
    return render(request, "run", run=run, attempts=db.rows(ATTEMPTS, id=run["run_id"]))
