"""What the dashboard can do to jobs and runs: for the pages' forms and for the API alike."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from urllib.parse import parse_qsl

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


def _flag(name: str, default: str = "NULL") -> str:
    return f"coalesce((%(options)s::jsonb ->> '{name}')::boolean, {default})"


_UNTIL = "(SELECT recurring.instant(t) FROM (SELECT %(options)s::jsonb ->> 'until') v (t) WHERE t IS NOT NULL)"
ACTIONS = {
    "run": Action(
        "jobs",
        "recurring.run_now(%(name)s, %(options)s::jsonb -> 'args', owner => %(owner)s) AS run_id",
        "/runs/{run_id}",
        ("args",),
    ),
    "pause": Action(
        "jobs",
        f"true AS paused FROM recurring.pause(%(name)s, owner => %(owner)s, until => {_UNTIL})",
        "/jobs/{job_id}",
        ("until",),
    ),
    "resume": Action(
        "jobs",
        f"false AS paused FROM recurring.resume(%(name)s, {_flag('catch_up')}, owner => %(owner)s)",
        "/jobs/{job_id}",
        ("catch_up",),
    ),
    "unschedule": Action(
        "jobs",
        f"recurring.unschedule(%(job_id)s::bigint, purge => {_flag('purge', 'false')}) AS unscheduled",
        "/jobs/{job_id}",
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
NAME_REQUEST = "SELECT set_config('recurring.request_id', %(request_id)s, true)"
DONE_ALREADY = """
    SELECT (new_value ->> 'run_id')::bigint AS run_id FROM recurring.changes
    WHERE job = %(name)s AND owner = %(owner)s AND request_id = %(request_id)s
"""


def from_form(name: str, request: Request, db: Session) -> Response:
    """The parameter `form` tells a job's forms apart by tab and page. The very same form is carried out only once."""
    action, subject = ACTIONS[name], _subject(name, request, db)
    if "name" in subject and parameters.text(request, "form"):
        request_id = hashlib.sha256(f"{name} {request.url.query} {request.state.body}".encode()).hexdigest()[:32]
        for done in db.rows(DONE_ALREADY, request_id=request_id, **subject):
            return RedirectResponse(f"{action.destination.format_map(subject | done)}?done=already", 303)
        db.rows(NAME_REQUEST, request_id=request_id)
    result = _perform(action, subject, _form_options(request, db), request, db)
    if name == "unschedule" and not listings.removed_job(request, db, "job"):
        return RedirectResponse(f"/?done={'erased' if result['unscheduled'] else 'gone'}", 303)
    return RedirectResponse(action.destination.format_map(subject | result), 303)


def from_api(name: str, request: Request, db: Session) -> Response:
    action = ACTIONS[name]
    parameters.only(request, ())
    options = _options(request.state.body, action.options)
    return JSONResponse(_perform(action, _subject(name, request, db), options, request, db))


def _subject(name: str, request: Request, db: Session) -> Row:
    if ACTIONS[name].subject == "runs":
        return listings.run(request, db, "run_id, state")
    job_id = parameters.path_id(request)
    db.rows(TAKE_TURNS, job_id=job_id)
    # Unscheduling needs no job: it may be repeated, and may erase the history of one that is gone.
    return {"job_id": job_id} if name == "unschedule" else listings.job(request, db, "job_id, name, owner")


def _perform(action: Action, subject: Row, options: str, request: Request, db: Session) -> Row:
    result = db.row(f"SELECT {action.call}", options=options, **subject)
    if result.get("unscheduled") is False:
        _check_erased(options, request, db)
    log.info("%s: POST %s", request.client.host if request.client else "-", request.url.path)
    return result


def _check_erased(options: str, request: Request, db: Session) -> None:
    """A purge goes by name, so the database leaves alone the history of a name that a newer job has."""
    purging = db.row(f"SELECT {_flag('purge', 'false')} AS purge", options=options)["purge"]
    if purging and listings.removed_job(request, db, "job"):
        raise RequestError(
            409, "Nothing was erased: a newer job has that name", "Erasing the newer job erases the history of both."
        )


def _form_options(request: Request, db: Session) -> str:
    """A button's choice is in its address, and what was typed is in the body."""
    typed = {field: value.strip() for field, value in parse_qsl(request.state.body)}
    if args := typed.get("args"):
        _read_json("The arguments", args, 'Write them like {"region": "eu"}.')
        return f'{{"args": {args}}}'
    options: Row = {flag: parameters.choice(request, flag, ("true", "false")) for flag in ("catch_up", "purge")}
    options["dismiss"] = False  # the run may have failed while the question was open
    if hours := parameters.number(request, "hours", LONGEST_PAUSE_HOURS):
        options["until"] = (db.now + timedelta(hours=hours)).isoformat()
    elif "until" in typed:
        options["until"] = db.instant(typed["until"], typed.get("time_zone")).isoformat()
    return jsontext.dumps(options)


def _read_json(what: str, text: str, hint: str) -> object:
    try:
        return jsontext.loads(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise RequestError(400, f"{what} cannot be read as JSON: {error}", hint) from None


def _options(body: str, known: tuple[str, ...]) -> str:
    """The body goes to the database as it came, once it is known to be an object with no stray key."""
    if not body.strip():
        return "{}"
    hint = "Send no body" + "".join(f', or {{"{key}": ...}}' for key in known) + "."
    options = _read_json("The body", body, hint)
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
