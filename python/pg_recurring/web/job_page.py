"""Everything about one job."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.base.options import OPTIONS
from pg_recurring.web import changes, durations, listings, pipeline
from pg_recurring.web.columns import MAY_ACT, PRESENT_JOB, PROBLEM_COLUMNS, RUN_COLUMNS, SKIP_COLUMNS, readable
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render
from pg_recurring.web.timeline import Timeline

PLOTTED, LISTED = 60, 10
# These options have a place of their own on the page. Every other is listed under the definition.
SHOWN_APART = ("schedule", "sql", "handler", "args", "comment", "paused", "after", "after_all", "on_failure")
SETTINGS = (*(name for name in OPTIONS if name not in SHOWN_APART), "owner", "source")
STATE = ("job_id", "name", "state", "description", "next_run_at", "paused_until", "paused_by_run")
COLUMNS = ", ".join(readable(name) if name == "args" else name for name in (*STATE, *SHOWN_APART, *SETTINGS))
REMOVAL = f"job_id, job, owner, changed_at, changed_by, {PRESENT_JOB}, {MAY_ACT}"

RELATIONS = {"If it fails": "name = %(on_failure)s", "Handles failures of": "on_failure = %(name)s"}
OURS = "job = %(name)s AND owner = %(owner)s"
FINISHED = f"""
    SELECT {RUN_COLUMNS} FROM recurring.runs WHERE {OURS} AND finished_at IS NOT NULL
    ORDER BY finished_at DESC, run_id DESC LIMIT {PLOTTED}
"""
PARTS = {
    "unfinished": listings.first_runs(
        RUN_COLUMNS, f"{OURS} AND finished_at IS NULL", "state = 'queued', scheduled_for, run_id", LISTED
    ),
    "problems": f"SELECT {PROBLEM_COLUMNS} FROM recurring.problems(name => %(name)s, owner => %(owner)s) r",
    "coming": "SELECT scheduled_for FROM recurring.upcoming('100 years', 6, %(name)s, owner => %(owner)s)",
    "skips": f"SELECT {SKIP_COLUMNS} FROM recurring.skips WHERE {OURS} ORDER BY last_occurrence DESC LIMIT {LISTED}",
    "limits": "SELECT limits, paused FROM recurring.queues WHERE name = %(queue)s AND owner = %(owner)s",
    "neighbours": " UNION ALL ".join(
        f"""(SELECT '{relation}' AS relation, job_id, name, last_state FROM recurring.jobs
             WHERE {condition} AND owner = %(owner)s ORDER BY name LIMIT {LISTED + 1})"""
        for relation, condition in RELATIONS.items()
    ),
}
CHANGES = f"SELECT {changes.COLUMNS} FROM recurring.changes WHERE {OURS} ORDER BY change_id DESC LIMIT {LISTED}"
JOINS = f"""
    SELECT *, count(*) OVER () AS total FROM recurring.joins WHERE job = ANY (%(names)s) AND owner = %(owner)s
    ORDER BY scheduled_for DESC, job LIMIT {LISTED}
"""


def job_page(request: Request, db: Session) -> Response:
    if removal := listings.removed_job(request, db, REMOVAL):
        return render(request, "removed_job", removal=removal)
    job = listings.job(request, db, f"{COLUMNS}, followers[:{LISTED}] AS followers, reports_problems, {MAY_ACT}")
    last_changes = db.rows(CHANGES, **job)
    changes.add_differences(db, last_changes)
    finished = db.rows(FINISHED, **job)
    drawing = pipeline.draw(db, job)
    return render(
        request,
        "job",
        job=job,
        settings={name: job[name] for name in SETTINGS if job[name] is not None},
        timeline=Timeline(db, [job]),
        finished=finished[:LISTED],
        plot=durations.plot(finished),
        pipeline=drawing,
        joins=db.rows(JOINS, names=[box.job["name"] for box in drawing.boxes], **job) if drawing else [],
        changes=last_changes,
        listed=LISTED,
        **{name: db.rows(query, **job) for name, query in PARTS.items()},
    )
