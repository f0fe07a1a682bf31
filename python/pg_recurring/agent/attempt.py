"""One claimed attempt, and how it ended."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pg_recurring.agent.output import Tail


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
    final: bool = False
    """The run fails for good, even if it has attempts left."""


@dataclass(slots=True, eq=False)
class Attempt:
    run_id: int
    number: int
    token: str
    job: str
    """Empty for a run with no job."""
    timeout: float | None
    details: dict[str, Any] | None
    """The other columns of `claim`; None for SQL that `execute` runs, since it finds them by itself."""
    claimed_at: float
    """When its claim was sent, on the monotonic clock."""
    place: int
    """Its position in that claim's answer. The most urgent run comes first."""
    work_until: float
    """When the work must stop unless its lease is renewed, on the monotonic clock. The lease itself ends later."""
    output: Tail = field(default_factory=Tail)
    """The work appends what it prints."""
    stopped: Stop | None = None
    on_stop: Callable[[], None] | None = None
    """Set by the work while it runs, and called once if it must stop."""
    on_renewal: Callable[[], None] | None = None
    """Set by the work, and called whenever `work_until` has moved."""

    @property
    def application_name(self) -> str:
        """The database treats a connection with this name as part of the attempt."""
        return f"pg_recurring run {self.run_id}/{self.number}"

    @property
    def title(self) -> str:
        """For the log."""
        title = f"run {self.run_id} of {self.job}" if self.job else f"run {self.run_id}"
        return title if self.number == 1 else f"{title} (attempt {self.number})"

    def stop(self, reason: Stop) -> None:
        if self.stopped is None:
            self.stopped = reason
            if self.on_stop:
                self.on_stop()

    def may_work(self) -> bool:
        """Whether the work may go on. It reads the clock, because timers are late after the process was frozen."""
        if time.monotonic() >= self.work_until:
            self.stop(Stop.LEASE)
        return self.stopped is None

    def stopped_outcome(self, output: str | None = None, *, started: bool = True) -> Outcome:
        """The outcome of work that was stopped."""
        assert self.stopped
        if self.stopped is Stop.TIMEOUT:
            return Outcome(Ending.FAILED, output, f"timed out after {self.timeout:g} s")
        if self.stopped is Stop.REVOKED:
            return Outcome(Ending.REVOKED, output, self.stopped.value)
        return Outcome(Ending.LOST if started else Ending.UNSTARTED, output, self.stopped.value)
