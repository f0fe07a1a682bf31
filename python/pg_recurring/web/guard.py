"""The middleware that every request passes, so that no route can forget a check."""

from __future__ import annotations

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from pg_recurring.web.access import TOKEN_VARIABLE, Access, is_cross_site
from pg_recurring.web.errors import RequestError, explain

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, browsers send "Origin: null" from our own forms
    "X-Content-Type-Options": "nosniff",
}
BEARER_HINT = "Send the token as 'Authorization: Bearer ...', or sign in."


class Guard(BaseHTTPMiddleware):
    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        access: Access = request.app.state.access
        if access.knows_host(request.headers.get("host", "")):
            request.state.admitted = access.admits(request)
            refusal = _refusal(request, access)
            response = explain(request, refusal) if refusal else await call_next(request)
        else:
            response = PlainTextResponse("Unknown Host header. To serve this name, start with --allow-host.\n", 400)
        response.headers.update(HEADERS)
        response.headers["Cache-Control"] = "no-cache" if _is_asset(request) else "no-store"
        return response


def _refusal(request: Request, access: Access) -> RequestError | None:
    reading = request.method in ("GET", "HEAD")
    if not reading and is_cross_site(request):
        return RequestError(403, "This request came from another site's page")
    path = request.scope["path"]
    if path in ("/sign-in", "/sign-out"):
        return None
    if reading:
        may_read = request.state.admitted or _is_asset(request) or access.lets_anyone_read(path)
        return None if may_read else RequestError(401, "Reading needs the token", BEARER_HINT)
    if not access.allows_actions:
        return RequestError(
            403, "This dashboard is read-only", f"To allow actions, start it with {TOKEN_VARIABLE} set."
        )
    return None if request.state.admitted else RequestError(403, "Acting needs the token", BEARER_HINT)


def _is_asset(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith("/static/")
