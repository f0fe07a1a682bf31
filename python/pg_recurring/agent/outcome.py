"""How an attempt ended. Python workers import this too."""

from __future__ import annotations

import enum
from dataclasses import dataclass

READ_ONLY = "25006"


class Stop(enum.Enum):
    """Why work is being stopped."""

    TIMEOUT = "timed out"
    REVOKED = "cancelled"
    LEASE = "its lease could not be renewed in time"
    SHUTDOWN = "the agent was stopped"


class Ending(enum.Enum):
    EXECUTED = enum.auto()
    """The work has recorded its own success, in the transaction that made its changes."""
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    POSTPONED = enum.auto()
    REVOKED = enum.auto()
    """The work was stopped because a heartbeat said so. The database knows whether that was for a cancel."""
    LOST = enum.auto()
    """The work was interrupted, and may have been done in part."""
    UNSTARTED = enum.auto()
    """None of the work has run, so the attempt is handed back and does not count."""


@dataclass(slots=True)
class Outcome:
    ending: Ending
    output: str | None = None
    error: str = ""
    sqlstate: str | None = None
    result: str | None = None
    """What a successful handler returned, as JSON text."""
    retry_after: float | None = None
    """Seconds until the next attempt, in place of the job's retry delay."""
    retry: bool = False
    """The handler has asked for another attempt."""
    final: bool = False
    """The run fails for good, even if it has attempts left."""
    shortage: bool = False
    """It could not start for want of something, such as a connection, that other runs would lack too."""


def not_begun() -> Outcome:
    return Outcome(Ending.UNSTARTED, error="it was cancelled, paused, recovered or too late before it began")


def short_of(problem: str) -> Outcome:
    return Outcome(Ending.UNSTARTED, error=problem, shortage=True)


def read_only() -> Outcome:
    problem = "the database is read-only: default_transaction_read_only is on"
    return Outcome(Ending.UNSTARTED, error=problem, sqlstate=READ_ONLY, shortage=True)
