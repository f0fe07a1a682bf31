"""Which rows a request asks for. Pages and the API share the filters, and choose their own columns.

Those columns may name the view's row as `r`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import get_args

from starlette.requests import Request

from pg_recurring.client.ranges import end_of
from pg_recurring.client.rows import JobState, Origin, RunState
from pg_recurring.web import parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.errors import RequestError

JOB_STATES, RUN_STATES, ORIGINS = get_args(JobState), get_args(RunState), get_args(Origin)
AGENT_STATES = ("alive", "late", "stopped")
# Beside the states, a list of runs can ask for those that wait, for those of them that may start now, and for the
# failures that nobody has dealt with. "finished_at IS NULL" keeps a query out of the history.
RUN_FILTERS = {
    "waiting": "finished_at IS NULL AND state <> 'running'",
    "ready": "finished_at IS NULL AND ready_at IS NOT NULL",
    "unresolved": "unresolved",
    **{state: f"state = '{state}'" for state in RUN_STATES},
    **{state: f"finished_at IS NULL AND state = '{state}'" for state in ("queued", "retrying", "running")},
}
WITHOUT = {"job": "job IS NULL", "job_or_handler": "job IS NULL AND handler IS NULL"}
FEW_NAMES = 100

EXACT_JOB_FILTERS = ("queue", "source", "owner", "after", "on_failure", "problem")
JOB_PARAMETERS = ("q", "state", "last_state", *EXACT_JOB_FILTERS, "sort", "page", "limit")
EXACT_RUN_FILTERS = ("key", "handler", "queue")
HISTORY_PARAMETERS = ("q", "job", "owner", "since", "until", "time_zone", "limit")
RUN_PARAMETERS = (*HISTORY_PARAMETERS, *EXACT_RUN_FILTERS, "state", "origin", "without", "finished_within", "before")
SKIP_PARAMETERS = (*HISTORY_PARAMETERS, "page")
CHANGE_PARAMETERS = (*SKIP_PARAMETERS, "by")
JOB_ORDERS = {"name": "name, owner", "next_run_at": "state <> 'active', next_run_at, name, owner"}
# Names have the collation "C", under which lower() knows only ASCII.
CONTAINS = 'strpos(lower({} COLLATE "default"), lower(%({})s)) > 0'
# Each filter's condition. One that is not here compares the column of its name.
CONDITIONS = {
    "in_name": CONTAINS.format("name", "in_name"),
    "in_job": CONTAINS.format("job", "in_job"),
    "by": CONTAINS.format("changed_by::text", "by"),
    "names": "job = ANY (%(names)s::text[])",
    # last_state is a function call for each job. Where few match, one pass over the runs spares most of the calls.
    "rare": "name = ANY (ARRAY(SELECT DISTINCT job FROM recurring.runs WHERE state = %(last_state)s))",
    "after": "(after = %(after)s OR after_all @> ARRAY[%(after)s::text])",
    "problem": "(name, owner) IN (SELECT job, owner FROM recurring.problems(%(problem)s, max_jobs => NULL))",
    "failed": "(name, owner) IN (SELECT job, owner FROM recurring.problems('failed', max_jobs => NULL))",
    "before": "run_id < %(before)s",
    "finished_within": "finished_at >= %(now)s - recurring.duration(%(finished_within)s, 'finished_within')",
}


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    following: Mapping[str, int] | None
    """The parameters that lead to the next page, if there is one."""
    page: int = 1
    skipped: int = 0
    total: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    """The times that the search was understood to mean."""


def jobs(
    request: Request, db: Session, columns: str, default_limit: int, max_limit: int, *, counting: bool = False
) -> Listing:
    """With `counting`, it also says how many match, and a page past the end gives the last."""
    parameters.only(request, JOB_PARAMETERS)
    last_state = parameters.choice(request, "last_state", RUN_STATES)
    filters = {
        "in_name": parameters.trimmed(request, "q"),
        "state": parameters.choice(request, "state", JOB_STATES),
        # A job has failed for as long as health says so: also while it runs again, and not once that is dismissed.
        "failed": last_state == "failed",
        "last_state": last_state != "failed" and last_state,
        "rare": last_state not in (None, "succeeded", "failed"),
        **{name: parameters.text(request, name) for name in EXACT_JOB_FILTERS},
    }
    order = JOB_ORDERS[parameters.choice(request, "sort", JOB_ORDERS) or "name"]
    limit, page = _paging(request, default_limit, max_limit)
    where = _where(filters)
    total = db.row(f"SELECT count(*) FROM recurring.jobs WHERE {where}", **filters)["count"] if counting else None
    if total is not None:
        page = min(page, max(1, math.ceil(total / limit)))
    query = _page_query("jobs", "job_id", columns, where, order, limit + 1, (page - 1) * limit)
    return _numbered(db.rows(query, **filters), limit, page, total)


def skips(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    parameters.only(request, SKIP_PARAMETERS)
    limit, page = _paging(request, default_limit, max_limit)
    filters = _history_filters(request, db)
    where = _where(filters, since="last_occurrence >= %(since)s", until="first_occurrence <= %(until)s")
    found = db.rows(
        f"""
        SELECT {columns} FROM recurring.skips r WHERE {where}
        ORDER BY last_occurrence DESC, job, owner, first_occurrence LIMIT {limit + 1} OFFSET {(page - 1) * limit}
        """,
        **filters,
    )
    return replace(_numbered(found, limit, page), since=filters["since"], until=filters["until"])


def changes(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    parameters.only(request, CHANGE_PARAMETERS)
    limit, page = _paging(request, default_limit, max_limit)
    filters: Row = _history_filters(request, db) | {"by": parameters.trimmed(request, "by")}
    where = _where(filters, since="changed_at >= %(since)s", until="changed_at <= %(until)s")
    query = _page_query("changes", "change_id", columns, where, "change_id DESC", limit + 1, (page - 1) * limit)
    return replace(_numbered(db.rows(query, **filters), limit, page), since=filters["since"], until=filters["until"])


def agents(request: Request, db: Session, columns: str) -> list[Row]:
    parameters.only(request, ("state",))
    filters = {"state": parameters.choice(request, "state", AGENT_STATES)}
    order = "array_position('{alive,late}', state), CASE WHEN NOT alive THEN seen_at END DESC, agent"
    return db.rows(f"SELECT {columns} FROM recurring.agents r WHERE {_where(filters)} ORDER BY {order}", **filters)


def _history_filters(request: Request, db: Session) -> Row:
    """History is found by the job's name, and so also after the job was unscheduled.

    As on the command line, a time with no offset is in the zone of the job that is named, or else in UTC.
    """
    filters: Row = {name: parameters.text(request, name) for name in ("job", "owner")}
    since, until, zone = (parameters.trimmed(request, name) for name in ("since", "until", "time_zone"))
    if filters["job"] and not zone:
        query = (
            "SELECT time_zone FROM recurring.jobs WHERE name = %(job)s AND owner = coalesce(%(owner)s, current_user)"
        )
        zone = next((job["time_zone"] for job in db.rows(query, **filters)), None)
    return filters | {
        "in_job": parameters.trimmed(request, "q"),
        "since": since and db.instant(since, zone),
        "until": until and end_of(db, until, zone),
    }


def _page_query(view: str, key: str, columns: str, where: str, order: str, limit: int, offset: int = 0) -> str:
    """It picks the keys first. The view would otherwise work out its costly columns for every row that matches."""
    return f"""
        SELECT {columns} FROM recurring.{view} r
        WHERE {key} = ANY (ARRAY(
            SELECT {key} FROM recurring.{view} WHERE {where} ORDER BY {order} LIMIT {limit} OFFSET {offset}))
        ORDER BY {order}
    """


def _paging(request: Request, default_limit: int, max_limit: int) -> tuple[int, int]:
    return parameters.number(request, "limit", max_limit) or default_limit, parameters.number(
        request, "page", 10**9
    ) or 1


def _numbered(found: list[Row], limit: int, page: int, total: int | None = None) -> Listing:
    """`found` has one row more than the limit if another page follows."""
    return Listing(found[:limit], {"page": page + 1} if len(found) > limit else None, page, (page - 1) * limit, total)


def runs(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    """The last enqueued first. Paging goes by id, so new runs never shift a page."""
    parameters.only(request, RUN_PARAMETERS)
    filters: Row = _history_filters(request, db) | {
        "state": parameters.choice(request, "state", RUN_FILTERS),
        "without": parameters.choice(request, "without", WITHOUT),
        "origin": parameters.choice(request, "origin", ORIGINS),
        "before": parameters.number(request, "before"),
        **{name: parameters.text(request, name) for name in (*EXACT_RUN_FILTERS, "finished_within")},
    }
    if filters["in_job"]:
        filters["names"] = _few_names(db, filters["in_job"])
    where = _where(
        filters,
        state=RUN_FILTERS.get(filters["state"], ""),
        without=WITHOUT.get(filters["without"], ""),
        since="scheduled_for >= %(since)s",
        until="scheduled_for <= %(until)s",
    )
    limit = parameters.number(request, "limit", max_limit) or default_limit
    found = db.rows(first_runs(columns, where, "run_id DESC", limit + 1), **filters)
    following = {"before": found[limit - 1]["run_id"]} if len(found) > limit else None
    return Listing(found[:limit], following, since=filters["since"], until=filters["until"])


def _few_names(db: Session, part: str) -> list[str] | None:
    """The names of present and removed jobs that match, if they are few. By these, an index finds rare runs."""
    query = f"SELECT DISTINCT job FROM recurring.changes WHERE {CONDITIONS['in_job']} LIMIT {FEW_NAMES + 1}"
    names = [row["job"] for row in db.rows(query, in_job=part)]
    return names if len(names) <= FEW_NAMES else None


def first_runs(columns: str, where: str, order: str, limit: int) -> str:
    return _page_query("runs", "run_id", columns, where, order, limit)


def job(request: Request, db: Session, columns: str) -> Row:
    """The job whose id is in the path."""
    job_id = parameters.path_id(request)
    for found in db.rows(f"SELECT {columns} FROM recurring.jobs r WHERE job_id = %(id)s", id=job_id):
        return found
    raise RequestError(
        404,
        f"There is no job {job_id}",
        "It may belong to another role. If it was unscheduled, its history is under Runs.",
    )


def removed_job(request: Request, db: Session, columns: str) -> Row | None:
    """The record of the removal of the job whose id is in the path, unless that job has come back."""
    query = f"""
        SELECT {columns} FROM recurring.changes r
        WHERE NOT EXISTS (SELECT FROM recurring.jobs WHERE job_id = %(id)s) AND job_id = %(id)s AND action = 'removed'
        ORDER BY change_id DESC LIMIT 1
    """
    return next(iter(db.rows(query, id=parameters.path_id(request))), None)


def run(request: Request, db: Session, columns: str) -> Row:
    """The run whose id is in the path."""
    run_id = parameters.path_id(request)
    for found in db.rows(f"SELECT {columns} FROM recurring.runs r WHERE run_id = %(id)s", id=run_id):
        return found
    raise RequestError(404, f"There is no run {run_id}", "It may have been pruned, or belong to another role.")


def _where(filters: Mapping[str, object], **conditions: str) -> str:
    conditions = CONDITIONS | conditions
    given = [name for name, value in filters.items() if value not in (None, False)]
    return " AND ".join(conditions.get(name, f"{name} = %({name})s") for name in given) or "true"
