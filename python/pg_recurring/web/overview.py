"""The first page: health, a few totals, and a page of jobs with their timelines."""

from __future__ import annotations

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import listings
from pg_recurring.web.columns import PROBLEM_COLUMNS
from pg_recurring.web.database import Row, Session
from pg_recurring.web.rendering import render
from pg_recurring.web.timeline import Timeline

PAGE, MAX_PAGE = 25, 100
STRIP = 14

HEALTH = f"SELECT {PROBLEM_COLUMNS} FROM recurring.problems(max_jobs => 20) r"
TOTALS = """
    SELECT * FROM
        (SELECT count(*) AS jobs FROM recurring.jobs) j,
        (SELECT count(*) FILTER (WHERE state = 'running') AS running,
                count(*) FILTER (WHERE state <> 'running') AS waiting
         FROM recurring.runs WHERE finished_at IS NULL) live,
        (SELECT count(*) FILTER (WHERE state = 'succeeded') AS succeeded,
                count(*) FILTER (WHERE state = 'failed') AS failed
         FROM recurring.runs WHERE finished_at >= %(now)s - interval '24 hours') past,
        (SELECT count(*) AS agents FROM recurring.agents WHERE alive) a
"""
STRIPS = f"""
    SELECT j.job_id, r.*
    FROM j, LATERAL (
        SELECT run_id, state, finished_at, duration FROM recurring.runs
        WHERE job = j.name AND owner = j.owner AND finished_at IS NOT NULL
        ORDER BY finished_at DESC, run_id DESC LIMIT {STRIP}
    ) r
    ORDER BY r.finished_at, r.run_id
"""
JOB_COLUMNS = "job_id, name, owner, state, left(description, 300) AS description, next_run_at, paused_until"


def overview(request: Request, db: Session) -> Response:
    jobs = listings.jobs(request, db, JOB_COLUMNS, PAGE, MAX_PAGE, counting=True)
    return render(
        request,
        "overview",
        problems=db.rows(HEALTH),
        # Counting a day's runs is the slowest part of the page, and a search does not change it.
        totals=None if "x-searching" in request.headers else db.row(TOTALS),
        jobs=jobs,
        timeline=Timeline(db, jobs.rows),
        strips=_strips(db, jobs.rows),
        exact_filters=listings.EXACT_JOB_FILTERS,
        job_states=listings.JOB_STATES,
        run_states=("succeeded", "failed", "cancelled"),
    )


def _strips(db: Session, jobs: Sequence[Row]) -> dict[int, list[Row | None]]:
    """Each job's last outcomes, oldest first, with None where it has too few."""
    found = db.of_each(jobs, STRIPS)
    return {job_id: [*[None] * (STRIP - len(runs)), *runs] for job_id, runs in found.items()}
