"""The views as JSON. PostgreSQL writes it, so users' arguments come out exactly as they went in."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.base.options import OPTIONS
from pg_recurring.web import listings, parameters
from pg_recurring.web.database import Row, Session
from pg_recurring.web.endpoints import route

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000


def _in_seconds(*intervals: str) -> str:
    """A view's row, with intervals as numbers of seconds, as the command line prints them."""
    pairs = ", ".join(f"'{column}', extract(epoch FROM r.{column})::float8" for column in intervals)
    return f"to_jsonb(r) || jsonb_build_object({pairs})"


AS_IT_IS = "to_json(r)::text AS json"
JOB = _in_seconds(*(name for name, option in OPTIONS.items() if option.kind == "interval"))
RUN = _in_seconds("duration")
ATTEMPTS = """jsonb_build_object('attempts', ARRAY(
    SELECT to_jsonb(a) FROM recurring.attempts a WHERE a.run_id = r.run_id ORDER BY a.attempt))"""


def jobs(request: Request, db: Session) -> Response:
    return _page(request, db, listings.jobs(request, db, f"({JOB})::text AS json", DEFAULT_LIMIT, MAX_LIMIT))


def runs(request: Request, db: Session) -> Response:
    return _page(request, db, listings.runs(request, db, f"run_id, ({RUN})::text AS json", DEFAULT_LIMIT, MAX_LIMIT))


def skips(request: Request, db: Session) -> Response:
    return _page(request, db, listings.skips(request, db, AS_IT_IS, DEFAULT_LIMIT, MAX_LIMIT))


def changes(request: Request, db: Session) -> Response:
    return _page(request, db, listings.changes(request, db, AS_IT_IS, DEFAULT_LIMIT, MAX_LIMIT))


def job(request: Request, db: Session) -> Response:
    return _json(listings.job(request, db, f"({JOB})::text AS json")["json"])


def run(request: Request, db: Session) -> Response:
    return _json(listings.run(request, db, f"({RUN} || {ATTEMPTS})::text AS json")["json"])


def agents(request: Request, db: Session) -> Response:
    return _array(db, listings.agents(request, db, AS_IT_IS))


def queues(request: Request, db: Session) -> Response:
    parameters.only(request, ())
    return _array(db, db.rows(f"SELECT {AS_IT_IS} FROM recurring.queues r ORDER BY name, owner"))


def health(request: Request, db: Session) -> Response:
    parameters.only(request, ())
    return _array(db, db.rows(f"SELECT {AS_IT_IS} FROM recurring.health r"))


def _page(request: Request, db: Session, listing: listings.Listing) -> Response:
    response = _array(db, listing.rows)
    if listing.following:
        query = urlencode({**request.query_params, **listing.following})
        response.headers["Link"] = f'<{request.url.path}?{query}>; rel="next"'
    return response


def _array(db: Session, rows: Sequence[Row]) -> Response:
    response = _json("[" + ",\n".join(row["json"] for row in rows) + "]")
    if not rows and db.no_access():
        response.headers["Recurring-Problem"] = "no_access"
    return response


def _json(text: str) -> Response:
    return Response(f"{text}\n", media_type="application/json")


ROUTES = [
    route("/api/jobs", jobs),
    route("/api/jobs/{id}", job),
    route("/api/runs", runs),
    route("/api/runs/{id}", run),
    route("/api/skips", skips),
    route("/api/changes", changes),
    route("/api/queues", queues),
    route("/api/agents", agents),
    route("/api/health", health),
]
