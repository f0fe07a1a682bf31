"""Which jobs or runs a request asks for. Pages and the API share the filters, and choose their own columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from starlette.requests import Request

from pg_recurring.client.rows import JobState, Origin, RunState
from pg_recurring.web import parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.problems import Problem

JOB_STATES, RUN_STATES, ORIGINS = get_args(JobState), get_args(RunState), get_args(Origin)
WAITING = ("queued", "retrying")

JOB_PARAMETERS = (
    "q",
    "state",
    "last_state",
    "queue",
    "source",
    "owner",
    "after",
    "on_failure",
    "sort",
    "page",
    "limit",
)
RUN_PARAMETERS = ("job", "state", "origin", "queue", "owner", "before", "limit")
JOB_ORDERS = {"name": "name, owner", "next_run_at": "state <> 'active', next_run_at, name, owner"}
# Names have the collation "C", under which lower() knows only ASCII.
CONDITIONS = {
    "q": 'strpos(lower(name COLLATE "default"), lower(%(q)s)) > 0',
    # last_state is a function call for each job. Where few match, one pass over the runs spares most of the calls.
    "rare": "name = ANY (ARRAY(SELECT DISTINCT job FROM recurring.runs WHERE state = %(last_state)s))",
    "before": "run_id < %(before)s",
    "states": "state = ANY (%(states)s)",
    "unfinished": "finished_at IS NULL",  # says no more than the state, but keeps the query out of history
}


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    following: Mapping[str, int] | None
    """The parameters that lead to the next page, if there is one."""
    skipped: int = 0


def jobs(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    search = parameters.text(request, "q")
    last_state = parameters.choice(request, "last_state", RUN_STATES)
    filters = {
        "q": search and search.strip(),
        "state": parameters.choice(request, "state", JOB_STATES),
        "last_state": last_state,
        "rare": last_state not in (None, "succeeded"),
        **{name: parameters.text(request, name) for name in ("queue", "source", "owner", "after", "on_failure")},
    }
    order = JOB_ORDERS[parameters.choice(request, "sort", JOB_ORDERS) or "name"]
    limit = parameters.number(request, "limit", max_limit) or default_limit
    page = parameters.number(request, "page", 10**9) or 1
    skipped = (page - 1) * limit
    # The page is chosen first, so that descriptions and last runs are not worked out for the rows before it.
    found = db.rows(
        f"""
        SELECT {columns} FROM recurring.jobs j
        WHERE job_id = ANY (ARRAY(
            SELECT job_id FROM recurring.jobs WHERE {_where(filters)}
            ORDER BY {order} LIMIT {limit + 1} OFFSET {skipped}))
        ORDER BY {order}
        """,
        **filters,
    )
    return Listing(found[:limit], {"page": page + 1} if len(found) > limit else None, skipped)


def runs(request: Request, db: Session, columns: str, default_limit: int, max_limit: int) -> Listing:
    """The last enqueued first. Paging goes by id, so new runs never shift a page."""
    state = parameters.choice(request, "state", (*RUN_STATES, "waiting"))
    filters = {
        "states": state and list(WAITING if state == "waiting" else [state]),
        "unfinished": state in (*WAITING, "waiting", "running"),
        "origin": parameters.choice(request, "origin", ORIGINS),
        "before": parameters.number(request, "before"),
        **{name: parameters.text(request, name) for name in ("job", "queue", "owner")},
    }
    limit = parameters.number(request, "limit", max_limit) or default_limit
    found = db.rows(first_runs(columns, _where(filters), "run_id DESC", limit + 1), **filters)
    return Listing(found[:limit], {"before": found[limit - 1]["run_id"]} if len(found) > limit else None)


def first_runs(columns: str, where: str, order: str, limit: int) -> str:
    """A query that picks the ids first. The view would otherwise work out waiting_for for each run of a backlog."""
    return f"""
        SELECT {columns} FROM recurring.runs r
        WHERE run_id = ANY (ARRAY(SELECT run_id FROM recurring.runs WHERE {where} ORDER BY {order} LIMIT {limit}))
        ORDER BY {order}
    """


def job(request: Request, db: Session, columns: str) -> Row:
    """The job whose id is in the path."""
    job_id = parameters.path_id(request)
    for found in db.rows(f"SELECT {columns} FROM recurring.jobs j WHERE job_id = %(id)s", id=job_id):
        return found
    raise Problem(404, f"There is no job {job_id}", "It may have been unscheduled, or belong to another role.")


def run(request: Request, db: Session, columns: str) -> Row:
    """The run whose id is in the path."""
    run_id = parameters.path_id(request)
    for found in db.rows(f"SELECT {columns} FROM recurring.runs r WHERE run_id = %(id)s", id=run_id):
        return found
    raise Problem(404, f"There is no run {run_id}", "It may have been pruned, or belong to another role.")


def _where(filters: Mapping[str, object]) -> str:
    given = [CONDITIONS.get(name, f"{name} = %({name})s") for name, value in filters.items() if value]
    return " AND ".join(given) or "true"
