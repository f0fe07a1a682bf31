"""The errors that this package raises on purpose. The command line prints them without a traceback."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


class RecurringError(Exception):
    """Something that the user can put right: `message` names the cause and `hint` the remedy."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class ConnectionFailed(RecurringError):
    """The connection string is malformed, or the server did not let us in."""


class Refused(RecurringError):
    """The database refused a call. The subclass is chosen by `sqlstate`; `job` and `field` name what is at fault."""

    sqlstate: str | None = None
    detail: str | None = None
    job: str | None = None
    field: str | None = None


class InvalidValue(Refused, ValueError):
    """A bad schedule, zone or other value, or one past a limit: SQLSTATE classes 22, 23 and 54."""


class NotFound(Refused, LookupError):
    """No such job, run, calendar or role: 42704."""


class Conflict(Refused):
    """Other jobs still name this job, or use this calendar: 2BP01."""


class WrongState(Refused):
    """Not possible in the present state, as with a stale token: 55000."""


class NotAllowed(Refused):
    """The role lacks a right: 42501."""


class NotInstalled(Refused):
    """The database has no pg_recurring."""


@dataclass(frozen=True)
class Problem:
    """One mistake in a file or in the environment. `origin` is the file's path or the variable's name."""

    origin: str
    line: int | None
    message: str
    hint: str | None = None

    @property
    def place(self) -> str:
        return self.origin if self.line is None else f"{self.origin}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """By file and line, each once."""
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.origin, problem.line or 0))


class ConfigError(RecurringError):
    """One or more mistakes in a configuration. The message is one line, about the first; `problems` has them all."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = in_order(problems)
        first, *others = self.problems
        more = f" (and {len(others)} more: pg-recurring check lists them all)" if others else ""
        super().__init__(f"{first}{more}", first.hint)
