"""Reading a request's parameters. A bad one is a 4xx that names it."""

from __future__ import annotations

import re
from collections.abc import Collection

from starlette.requests import Request

from pg_recurring.web.errors import RequestError

MAX_ID = 2**63 - 1


def only(request: Request, known: Collection[str]) -> None:
    """A misspelt filter must not quietly give everything. `done` is how an action tells the next page what it did."""
    for name in request.query_params:
        if name not in (*known, "done"):
            raise RequestError(400, f"Unknown parameter {name[:80]!r}", f"Known here: {', '.join(known) or 'none'}.")


def text(request: Request, name: str) -> str | None:
    """None when it is absent or empty, as a form sends a field that was left alone."""
    value, *others = request.query_params.getlist(name) or [""]
    if others:
        raise RequestError(400, f"Parameter {name} is given more than once")
    if "\0" in value:
        raise RequestError(400, f"Parameter {name} holds a NUL character")
    return value or None


def trimmed(request: Request, name: str) -> str | None:
    """For what people type, where a space at either end means nothing."""
    return (text(request, name) or "").strip() or None


def choice(request: Request, name: str, choices: Collection[str]) -> str | None:
    value = text(request, name)
    if value is not None and value not in choices:
        raise RequestError(400, f"Parameter {name} cannot be {value[:80]!r}", f"Use one of: {', '.join(choices)}.")
    return value


def number(request: Request, name: str, most: int = MAX_ID) -> int | None:
    value = text(request, name)
    if value is not None and not _in_range(value, most):
        raise RequestError(400, f"Parameter {name} cannot be {value[:80]!r}", f"Use a whole number from 1 to {most}.")
    return None if value is None else int(value)


def path_id(request: Request) -> int:
    value: str = request.path_params["id"]
    if not _in_range(value, MAX_ID):
        raise RequestError(404, f"{value[:80]!r} is not an id")
    return int(value)


async def body(request: Request, most: int) -> str:
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > most:
            raise RequestError(413, f"The request's body is longer than {most} bytes")
    try:
        return received.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RequestError(400, "The request's body is not UTF-8") from None


def _in_range(value: str, most: int) -> bool:
    return re.fullmatch(r"[0-9]{1,19}", value) is not None and 1 <= int(value) <= most
