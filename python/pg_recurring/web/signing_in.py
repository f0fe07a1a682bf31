"""A browser gives the token once, in a form or by the link that was printed at start, and gets a session cookie."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from pg_recurring.web import parameters
from pg_recurring.web.access import SESSION_SECONDS, Access, cookie_name
from pg_recurring.web.rendering import render

# One slash and then plain path characters: browsers read "//host" and "/\host" as another site.
OWN_PAGE = re.compile(r"/(?!sign-)(\w[\w/]*)?(\?[!-~]*)?", re.ASCII)


async def sign_in(request: Request) -> Response:
    access: Access = request.app.state.access
    if request.method == "POST":
        given = dict(parse_qsl(await parameters.body(request, most=16 * 1024)))
    elif "token" in request.query_params and access.sign_in_link:
        given = dict(request.query_params)
    else:
        return render(request, "sign_in")
    if not access.is_token(given.get("token", "")):
        return render(request, "sign_in", 403, refused=True)
    destination = request.query_params.get("next", "")
    response = RedirectResponse(destination if OWN_PAGE.fullmatch(destination) else "/", 303)
    response.set_cookie(
        cookie_name(request),
        access.new_session(),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",  # a link in an alert must open signed in; no GET changes a job or a run
        secure=request.headers.get("origin", "").startswith("https:"),  # the browser knows of a proxy's TLS
    )
    return response


async def sign_out(request: Request) -> Response:
    request.app.state.access.end_session(request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request))
    return response


ROUTES = [Route("/sign-in", sign_in, methods=["GET", "POST"]), Route("/sign-out", sign_out, methods=["POST"])]
