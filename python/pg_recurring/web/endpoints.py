"""Routes whose work needs the database."""

from __future__ import annotations

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pg_recurring.web import parameters
from pg_recurring.web.database import Database, Session

Handler = Callable[[Request, Session], Response]

MAX_BODY = 2 * 1024 * 1024  # room for the largest args


def route(path: str, handler: Handler, method: str = "GET") -> Route:
    """The response leaves only after the commit. A POST's body is read first, so a slow sender holds no connection."""

    def work(request: Request) -> Response:
        database: Database = request.app.state.database
        with database.session(writing=method == "POST") as db:
            request.state.context = db.context
            return handler(request, db)

    async def endpoint(request: Request) -> Response:
        if method == "POST":
            request.state.body = await parameters.body(request, MAX_BODY)
        return await run_in_threadpool(work, request)

    return Route(path, endpoint, methods=[method])
