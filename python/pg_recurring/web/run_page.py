"""One run, with its attempts."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import listings
from pg_recurring.web.columns import MAY_ACT, PRESENT_JOB, readable
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render

LAST_ATTEMPTS = 25

COLUMNS = f"""
    run_id, job_id, job, owner, state, origin, attempt, waiting_for, retry_of, queue, priority, enqueued_by, error,
    scheduled_for, enqueued_at, started_at, next_attempt_at, finished_at, sql, handler, {readable("args")}, key,
    {readable("result")}, retried_as, dismissed, unresolved, {PRESENT_JOB}, {MAY_ACT},
    (SELECT state FROM recurring.runs retry WHERE retry.run_id = r.retried_as) AS retry_state,
    EXISTS (SELECT FROM recurring.jobs j WHERE j.job_id = r.job_id AND j.paused_by_run = r.run_id) AS holds_job,
    EXISTS (SELECT FROM recurring.changes c
            WHERE r.state = 'failed' AND c.job = r.job AND c.owner = r.owner AND c.action = 'paused'
              AND c.new_value -> 'failed_run' = to_jsonb(r.run_id)) AS paused_job
"""
ATTEMPTS = f"""
    SELECT attempt, agent, started_at, finished_at, outcome, output, error FROM recurring.attempts
    WHERE run_id = %(id)s ORDER BY attempt DESC LIMIT {LAST_ATTEMPTS}
"""


def run_page(request: Request, db: Session) -> Response:
    run = listings.run(request, db, COLUMNS)
    return render(request, "run", run=run, attempts=db.rows(ATTEMPTS, id=run["run_id"]))
