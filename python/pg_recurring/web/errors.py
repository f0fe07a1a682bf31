"""What went wrong with a request, as a status, and as a page, JSON or text for whoever asked."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from pg_recurring.base.errors import RecurringError
from pg_recurring.web.rendering import render


class RequestError(RecurringError):
    def __init__(self, status: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


def explain(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        headers.update(error.headers or {})
        error = RequestError(error.status_code, error.detail)
    assert isinstance(error, RequestError)
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    response = _response(request, error)
    response.headers.update(headers)
    return response


def _response(request: Request, error: RequestError) -> Response:
    path = request.scope["path"]
    if path.startswith("/api/"):
        return JSONResponse({"error": error.message, "hint": error.hint}, error.status)
    if path == "/metrics":
        return PlainTextResponse(f"{error.message}\n{error.hint or ''}\n", error.status)
    if error.status == 401:
        return render(request, "sign_in", error.status)
    return render(request, "error", error.status, error=error)
