"""Everything about one job."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.base.options import OPTIONS
from pg_recurring.web import durations, listings
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render
from pg_recurring.web.run_pages import RUN_COLUMNS, readable
from pg_recurring.web.timeline import Timeline

PLOTTED, LISTED = 60, 10
# These options have a place of their own on the page. Every other is listed under the definition.
SHOWN_APART = ("schedule", "sql", "handler", "args", "comment", "paused", "after", "on_failure")
SETTINGS = (*(name for name in OPTIONS if name not in SHOWN_APART), "owner", "source")
COLUMNS = ", ".join(
    f"{readable(name)} AS {name}" if name == "args" else name
    for name in ("job_id", "name", "state", "description", "next_run_at", *SHOWN_APART, *SETTINGS)
)

RELATIONS = {
    "Runs after": "name = %(after)s",
    "Followed by": "after = %(name)s",
    "If it fails": "name = %(on_failure)s",
    "Handles failures of": "on_failure = %(name)s",
}
OURS = "job = %(name)s AND owner = %(owner)s"
FINISHED = f"""
    SELECT {RUN_COLUMNS} FROM recurring.runs WHERE {OURS} AND finished_at IS NOT NULL
    ORDER BY finished_at DESC, run_id DESC LIMIT {PLOTTED}
"""
PARTS = {
    "unfinished": listings.first_runs(
        RUN_COLUMNS, f"{OURS} AND finished_at IS NULL", "state = 'queued', scheduled_for, run_id", LISTED
    ),
    "problems": """
        SELECT problem, severity, left(detail, 400) AS detail, hint FROM recurring.health
        WHERE owner = %(owner)s AND (job = %(name)s OR problem IN ('no_agent', 'paused_all'))
        ORDER BY severity, problem LIMIT 5""",
    "coming": "SELECT scheduled_for FROM recurring.upcoming('100 years', 6, %(name)s, owner => %(owner)s)",
    "skips": f"""
        SELECT first_occurrence, last_occurrence, reason FROM recurring.skips WHERE {OURS}
        ORDER BY last_occurrence DESC LIMIT {LISTED}""",
    "changes": f"""
        SELECT changed_at, changed_by, action, ARRAY(
            SELECT ARRAY[key, left(was.value, 300), left(became.value, 300)]
            FROM jsonb_each_text(old_value) was FULL JOIN jsonb_each_text(new_value) became USING (key)
            ORDER BY key) AS settings
        FROM recurring.changes WHERE {OURS} ORDER BY change_id DESC LIMIT {LISTED}""",
    "neighbours": " UNION ALL ".join(
        f"""(SELECT '{relation}' AS relation, job_id, name, last_state FROM recurring.jobs
             WHERE {condition} AND owner = %(owner)s ORDER BY name LIMIT {LISTED + 1})"""
        for relation, condition in RELATIONS.items()
    ),
}


def job_page(request: Request, db: Session) -> Response:
    job = listings.job(request, db, COLUMNS)
    finished = db.rows(FINISHED, **job)
    return render(
        request,
        "job",
        job=job,
        settings={name: job[name] for name in SETTINGS if job[name] is not None},
        timeline=Timeline(db, [job]),
        finished=finished[:LISTED],
        plot=durations.plot(finished),
        listed=LISTED,
        **{name: db.rows(query, **job) for name, query in PARTS.items()},
    )
