"""What the dashboard can do to jobs and runs: for the pages' forms and for the API alike."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from pg_recurring.base import jsontext
from pg_recurring.web import listings, parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.endpoints import route
from pg_recurring.web.errors import RequestError

log = logging.getLogger(__name__)

LONGEST_PAUSE_HOURS = 24 * 366


@dataclass(frozen=True)
class Action:
    subject: str
    call: str
    """A select list. Its parameters are the subject's columns, and `options`, a JSON object."""
    destination: str
    """The page to show afterwards."""
    options: tuple[str, ...] = ()
    recorded_as: str | None = None
    """Its name in recurring.changes, where a form that is sent twice would otherwise act twice."""


def _flag(name: str, default: str = "NULL") -> str:
    return f"coalesce((%(options)s::jsonb ->> '{name}')::boolean, {default})"


_UNTIL = "(SELECT recurring.instant(t) FROM (SELECT %(options)s::jsonb ->> 'until') v (t) WHERE t IS NOT NULL)"
ACTIONS = {
    "run": Action(
        "jobs",
        "recurring.run_now(%(name)s, %(options)s::jsonb -> 'args', owner => %(owner)s) AS run_id",
        "/runs/{run_id}",
        ("args",),
        "run_now",
    ),
    "pause": Action(
        "jobs",
        f"true AS paused FROM recurring.pause(%(name)s, owner => %(owner)s, until => {_UNTIL})",
        "/jobs/{job_id}",
        ("until",),
        "paused",
    ),
    "resume": Action(
        "jobs",
        f"false AS paused FROM recurring.resume(%(name)s, {_flag('catch_up')}, owner => %(owner)s)",
        "/jobs/{job_id}",
        ("catch_up",),
        "resumed",
    ),
    "unschedule": Action(
        "jobs",
        f"recurring.unschedule(%(job_id)s::bigint, purge => {_flag('purge', 'false')}) AS unscheduled",
        "/?done=unschedule",
        ("purge",),
    ),
    "cancel": Action(
        "runs",
        f"recurring.cancel(%(run_id)s, dismiss => {_flag('dismiss', 'true')}) AS cancelled",
        "/runs/{run_id}?done=cancel",
        ("dismiss",),
    ),
    "dismiss": Action(
        "runs",
        "CASE WHEN %(state)s = 'failed' THEN recurring.cancel(%(run_id)s) ELSE false END AS dismissed",
        "/runs/{run_id}",
    ),
    "retry": Action("runs", "recurring.retry(%(run_id)s) AS run_id", "/runs/{run_id}"),
}

# Two requests for one job take turns, so that the second sees what the first has done.
TAKE_TURNS = "SELECT pg_advisory_xact_lock(hashtextextended('pg_recurring dashboard', %(job_id)s)) IS NULL"
DONE_SINCE = """
    SELECT (new_value ->> 'run_id')::bigint AS run_id FROM recurring.changes
    WHERE job = %(name)s AND owner = %(owner)s AND action = %(action)s AND change_id > %(seen)s
    ORDER BY change_id DESC LIMIT 1
"""


def from_form(name: str, request: Request, db: Session) -> Response:
    """A job's forms name the last change that their page knew of. What has been done since is not done again."""
    action = ACTIONS[name]
    try:
        subject = _subject(action, request, db)
    except RequestError as error:
        if name == "unschedule" and error.status == 404 and "seen" in request.query_params:
            return RedirectResponse(action.destination, 303)
        raise
    if action.recorded_as and (seen := parameters.number(request, "seen")):
        for done in db.rows(DONE_SINCE, action=action.recorded_as, seen=seen, **subject):
            return RedirectResponse(f"{action.destination.format_map(subject | done)}?done=already", 303)
    hours = parameters.number(request, "hours", LONGEST_PAUSE_HOURS)
    options = {
        "until": hours and (db.now + timedelta(hours=hours)).isoformat(),
        "dismiss": False,  # the run may have failed while the question was open
        **{flag: parameters.choice(request, flag, ("true", "false")) for flag in ("catch_up", "purge")},
    }
    result = _perform(action, subject, jsontext.dumps(options), request, db)
    return RedirectResponse(action.destination.format_map(subject | result), 303)


def from_api(name: str, request: Request, db: Session) -> Response:
    action = ACTIONS[name]
    parameters.only(request, ())
    options = _options(request.state.body, action.options)
    return JSONResponse(_perform(action, _subject(action, request, db), options, request, db))


def _subject(action: Action, request: Request, db: Session) -> Row:
    if action.subject == "runs":
        return listings.run(request, db, "run_id, state")
    db.rows(TAKE_TURNS, job_id=parameters.path_id(request))
    return listings.job(request, db, "job_id, name, owner")


def _perform(action: Action, subject: Row, options: str, request: Request, db: Session) -> Row:
    result = db.row(f"SELECT {action.call}", options=options, **subject)
    log.info("%s: POST %s", request.client.host if request.client else "-", request.url.path)
    return result


def _options(body: str, known: tuple[str, ...]) -> str:
    """The body goes to the database as it came, once it is known to be an object with no stray key."""
    if not body.strip():
        return "{}"
    hint = "Send no body" + "".join(f', or {{"{key}": ...}}' for key in known) + "."
    try:
        options = jsontext.loads(body)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise RequestError(400, f"The body cannot be read as JSON: {error}", hint) from None
    if not isinstance(options, dict):
        raise RequestError(400, "The body is not a JSON object", hint)
    for key in options.keys() - known:
        raise RequestError(400, f"Unknown key {key[:80]!r}", hint)
    return body


_HANDLERS: dict[str, Callable[[str, Request, Session], Response]] = {"": from_form, "/api": from_api}
ROUTES = [
    route(f"{prefix}/{action.subject}/{{id}}/{name}", partial(handler, name), "POST")
    for name, action in ACTIONS.items()
    for prefix, handler in _HANDLERS.items()
]
