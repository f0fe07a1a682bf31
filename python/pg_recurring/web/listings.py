"""Which rows a request asks for. Pages and the API share the filters, and choose their own columns.

Those columns may name the view's row as `r`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from starlette.requests import Request

from pg_recurring.client.rows import JobState, Origin, RunState
from pg_recurring.web import parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.errors import RequestError

JOB_STATES, RUN_STATES, ORIGINS = get_args(JobState), get_args(RunState), get_args(Origin)
# Beside the states, a list of runs can ask for those that wait, and for the failures that nobody has dealt with.
RUN_GROUPS = {"waiting": ["queued", "retrying"], "unresolved": ["failed"]}
RUN_FILTERS = (*RUN_GROUPS, *RUN_STATES)

EXACT_JOB_FILTERS = ("queue", "source", "owner", "after", "on_failure", "problem")
JOB_PARAMETERS = ("q", "state", "last_state", *EXACT_JOB_FILTERS, "sort", "page", "limit")
RUN_PARAMETERS = ("job", "state", "origin", "queue", "owner", "before", "limit")
RECORD_PARAMETERS = ("job", "owner", "page", "limit")
JOB_ORDERS = {"name": "name, owner", "next_run_at": "state <> 'active', next_run_at, name, owner"}
# Names have the collation "C", under which lower() knows only ASCII.
CONDITIONS = {
    "q": 'strpos(lower(name COLLATE "default"), lower(%(q)s)) > 0',
    # last_state is a function call for each job. Where few match, one pass over the runs spares most of the calls.
    "rare": "name = ANY (ARRAY(SELECT DISTINCT job FROM recurring.runs WHERE state = %(last_state)s))",
    "after": "(after = %(after)s OR after_all @> ARRAY[%(after)s::text])",
    "problem": "(name, owner) IN (SELECT job, owner FROM recurring.problems(%(problem)s, max_jobs => NULL))",
    "failed": "(name, owner) IN (SELECT job, owner FROM recurring.problems('failed', max_jobs => NULL))",
    "before": "run_id < %(before)s",
    "states": "state = ANY (%(states)s)",
    "unresolved": "unresolved",
    "unfinished": "finished_at IS NULL",  # says no more than the state, but keeps the query out of history
}


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    following: Mapping[str, int] | None
    """The parameters that lead to the next page, if there is one."""
    page: int = 1
    skipped: int = 0
    total: int | None = None


def jobs(
    request: Request, db: Session, columns: str, default_limit: int, max_limit: int, *, counting: bool = False
) -> Listing:
    """With `counting`, it also says how many match, and a page past the end gives the last."""
    search = parameters.text(request, "q")
    last_state = parameters.choice(request, "last_state", RUN_STATES)
    filters = {
        "q": search and search.strip(),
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
    limit, page = _paging(request, default_limit, max_limit)
    filters = _by_job(request)
    found = db.rows(
        f"""
        SELECT {columns} FROM recurring.skips r WHERE {_where(filters)}
        ORDER BY last_occurrence DESC, job, owner, first_occurrence LIMIT {limit + 1} OFFSET {(page - 1) * limit}
        """,
        **filters,
    )
    return _numbered(found, limit, page)


def changes(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    limit, page = _paging(request, default_limit, max_limit)
    filters = _by_job(request)
    query = _page_query(
        "changes", "change_id", columns, _where(filters), "change_id DESC", limit + 1, (page - 1) * limit
    )
    return _numbered(db.rows(query, **filters), limit, page)


def _by_job(request: Request) -> dict[str, str | None]:
    """Records are found by the job's name, and so also after the job was unscheduled."""
    return {name: parameters.text(request, name) for name in ("job", "owner")}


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
    state = parameters.choice(request, "state", RUN_FILTERS)
    filters = {
        "states": state and RUN_GROUPS.get(state, [state]),
        "unfinished": state in ("waiting", "queued", "retrying", "running"),
        "unresolved": state == "unresolved",
        "origin": parameters.choice(request, "origin", ORIGINS),
        "before": parameters.number(request, "before"),
        **{name: parameters.text(request, name) for name in ("job", "queue", "owner")},
    }
    limit = parameters.number(request, "limit", max_limit) or default_limit
    found = db.rows(first_runs(columns, _where(filters), "run_id DESC", limit + 1), **filters)
    return Listing(found[:limit], {"before": found[limit - 1]["run_id"]} if len(found) > limit else None)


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


def run(request: Request, db: Session, columns: str) -> Row:
    """The run whose id is in the path."""
    run_id = parameters.path_id(request)
    for found in db.rows(f"SELECT {columns} FROM recurring.runs r WHERE run_id = %(id)s", id=run_id):
        return found
    raise RequestError(404, f"There is no run {run_id}", "It may have been pruned, or belong to another role.")


def _where(filters: Mapping[str, object]) -> str:
    given = [CONDITIONS.get(name, f"{name} = %({name})s") for name, value in filters.items() if value]
    return " AND ".join(given) or "true"
