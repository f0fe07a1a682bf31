"""The exceptions with which a handler ends its attempt, and the one with which it is ended."""

from __future__ import annotations

from datetime import timedelta

_CENTURY = timedelta(days=36_500).total_seconds()


class Retry(Exception):
    """Fail this attempt, and have the next one start `after` so many seconds. It counts towards `max_attempts`.

    Without `after`, the job's `retry_delay` applies.
    """

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        self.after = None if after is None else _seconds(after)
        super().__init__(message or ("" if self.after is None else f"after {self.after:g} s"))


class Postpone(Exception):
    """End this attempt, and start the run again `after` so many seconds. It does not count towards `max_attempts`.

    As with any exception, a transactional attempt is rolled back.
    """

    def __init__(self, message: str = "", *, after: float | timedelta) -> None:
        self.after = _seconds(after)
        super().__init__(message or f"for {self.after:g} s")


class Fail(Exception):
    """Fail the run for good, even if it has attempts left."""


class Interrupted(KeyboardInterrupt):
    """Raised inside a handler that must stop. `reason` is "timed out", "cancelled", or a sentence about the agent.

    As a KeyboardInterrupt it passes through `except Exception`, and makes psycopg cancel a running statement.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def _seconds(after: float | timedelta) -> float:
    seconds = after.total_seconds() if isinstance(after, timedelta) else after
    if not 0 <= seconds <= _CENTURY:
        raise ValueError(f"after must be from 0 seconds to 100 years, not {after!r}")
    return float(seconds)
