"""From what a handler returned or raised to what is recorded."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pg_recurring.agent.handlers.worker.database import ConnectionLost
from pg_recurring.agent.handlers.worker.observers import mark_span_failed
from pg_recurring.agent.outcome import Ending, Outcome, Stop
from pg_recurring.agent.output import storable
from pg_recurring.base import jsontext
from pg_recurring.outcomes import Fail, Interrupted, Postpone, Retry

_LARGEST_RESULT = 1 << 20
_LONGEST_ERROR = 8000
_OUTCOME_FIELDS = ("error", "sqlstate", "result", "retry_after", "retry", "final", "shortage")
# The escape of NUL, which jsonb refuses. An even number of backslashes before it are text.
_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_OUR_FRAMES = (
    "pg_recurring.agent.",
    "pg_recurring.base.targets",
    "pg_recurring.django.tasks.",
    "pg_recurring.tasks.",
    "asyncio.",
    "importlib",
    "contextlib",
)


def result_text(returned: object) -> str | None:
    """The returned value as JSON, in the form that `args` take. One that cannot be kept never fails the run."""
    if returned is None:
        return None
    try:
        text = jsontext.dumps(returned, jsontext.plain)
        if len(text.encode()) > _LARGEST_RESULT or _NUL.search(text):
            raise ValueError("it has more than 1 MiB of JSON, or a NUL character")
    except Exception as error:
        _say(f"The result was not kept: {error}.")
        return None
    return text


def failure(error: BaseException) -> Outcome:
    members = list(_members(error))
    if len(delays := [member.after for member in members if isinstance(member, Postpone)]) == len(members):
        return Outcome(Ending.POSTPONED, retry_after=max(delays))
    lines = [_headline(error), *(_headline(member) for member in members if member is not error)]
    outcome = Outcome(Ending.FAILED, error=storable("\n".join(lines)[:_LONGEST_ERROR]))
    for member in members:
        outcome.sqlstate = outcome.sqlstate or _sqlstate(member)
        outcome.final |= isinstance(member, Fail)
        if isinstance(member, Retry):
            outcome.retry, outcome.retry_after = True, member.after
    return outcome


def outcome_of(error: BaseException) -> Outcome:
    """For an attempt that has raised this. It also prints the traceback."""
    outcome = Outcome(Ending.LOST, error=str(error)) if isinstance(error, ConnectionLost) else failure(error)
    if outcome.ending is Ending.POSTPONED:
        _say(*map(_headline, _members(error)))
    else:
        print_error(error)
        mark_span_failed(error)
    return outcome


def as_message(outcome: Outcome) -> dict[str, Any]:
    fields = {name: value for name in _OUTCOME_FIELDS if (value := getattr(outcome, name)) not in (None, "")}
    return {"ending": outcome.ending.name, "outcome": fields}


def print_error(error: BaseException) -> None:
    """Print the traceback. A real failure goes through sys.excepthook, where error trackers listen."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frames = frames.tb_next
    error.__traceback__ = frames
    planned = isinstance(error, Retry) or (isinstance(error, Interrupted) and error.reason != Stop.TIMEOUT.value)
    # Neither a broken hook nor a closed stream may keep the failure from being recorded.
    if not planned:
        with suppress(Exception):
            sys.excepthook(type(error), error, frames)
            return
    with suppress(Exception):
        traceback.print_exception(error)


def _say(*lines: str) -> None:
    """The handler may have closed the stream."""
    with suppress(Exception):
        print(*lines, sep="\n", file=sys.stderr)


def _members(error: BaseException) -> Iterator[BaseException]:
    """The exceptions in an exception group, as from a TaskGroup; any other exception by itself."""
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        for member in getattr(error, "exceptions", ()):
            yield from _members(member)
    else:
        yield error


def _headline(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _sqlstate(error: BaseException) -> str | None:
    """Django and SQLAlchemy raise errors of their own, with the driver's as the cause."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is other for other in seen):
        code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        if isinstance(code, str):
            return storable(code)
        seen.append(cause)
        cause = cause.__cause__
    return None
