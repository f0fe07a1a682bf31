"""Run, pause, resume, unschedule, cancel and retry: for the pages' forms and for the API alike."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from pg_recurring.base import jsontext
from pg_recurring.web import listings, parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.endpoints import route
from pg_recurring.web.problems import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Action:
    subject: str
    call: str
    """A select list. Its parameters are the subject's columns, and `options`, a JSON object."""
    destination: str
    """The page to show afterwards."""
    option: str | None = None


ACTIONS = {
    "run": Action(
        "jobs",
        "recurring.run_now(%(name)s, %(options)s::jsonb -> 'args', owner => %(owner)s) AS run_id",
        "/runs/{run_id}",
        "args",
    ),
    "pause": Action("jobs", "true AS paused FROM recurring.pause(%(name)s, owner => %(owner)s)", "/jobs/{job_id}"),
    "resume": Action(
        "jobs",
        "false AS paused"
        " FROM recurring.resume(%(name)s, (%(options)s::jsonb ->> 'catch_up')::boolean, owner => %(owner)s)",
        "/jobs/{job_id}",
        "catch_up",
    ),
    "unschedule": Action("jobs", "recurring.unschedule(%(job_id)s::bigint) AS unscheduled", "/?done=unschedule"),
    "cancel": Action("runs", "recurring.cancel(%(run_id)s) AS cancelled", "/runs/{run_id}?done=cancel"),
    "retry": Action("runs", "recurring.retry(%(run_id)s) AS run_id", "/runs/{run_id}"),
}


def from_form(name: str, request: Request, db: Session) -> Response:
    catch_up = parameters.choice(request, "catch_up", ("true", "false"))
    subject, result = _perform(name, request, db, jsontext.dumps({"catch_up": catch_up}))
    return RedirectResponse(ACTIONS[name].destination.format_map(subject | result), 303)


def from_api(name: str, request: Request, db: Session) -> Response:
    parameters.only(request, ())
    _, result = _perform(name, request, db, _options(request.state.body, ACTIONS[name].option))
    return JSONResponse(result)


def _perform(name: str, request: Request, db: Session, options: str) -> tuple[Row, Row]:
    action = ACTIONS[name]
    if action.subject == "jobs":
        subject = listings.job(request, db, "job_id, name, owner")
    else:
        subject = listings.run(request, db, "run_id")
    result = db.row(f"SELECT {action.call}", options=options, **subject)
    log.info("%s: POST %s", request.client.host if request.client else "-", request.url.path)
    return subject, result


def _options(body: str, known: str | None) -> str:
    """The body goes to the database as it came, once it is known to be an object with no stray key."""
    if not body.strip():
        return "{}"
    hint = f'Send no body, or {{"{known}": ...}}.' if known else "Send no body."
    try:
        options = jsontext.loads(body)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Problem(400, f"The body cannot be read as JSON: {error}", hint) from None
    if not isinstance(options, dict):
        raise Problem(400, "The body is not a JSON object", hint)
    for key in options.keys() - {known}:
        raise Problem(400, f"Unknown key {key[:80]!r}", hint)
    return body


_WAYS_IN: dict[str, Callable[[str, Request, Session], Response]] = {"": from_form, "/api": from_api}
ROUTES = [
    route(f"{prefix}/{action.subject}/{{id}}/{name}", partial(handler, name), "POST")
    for name, action in ACTIONS.items()
    for prefix, handler in _WAYS_IN.items()
]
