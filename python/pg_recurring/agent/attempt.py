"""One claimed attempt, and how it ended."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Stop(enum.Enum):
    """Why work is being stopped."""

    TIMEOUT = "timed out"
    REVOKED = "cancelled"
    LEASE = "its lease could not be renewed in time"
    SHUTDOWN = "the agent was stopped"


class Ending(enum.Enum):
    EXECUTED = enum.auto()
    """Succeeded, and `execute` has recorded that."""
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    LOST = enum.auto()
    UNSTARTED = enum.auto()


@dataclass(slots=True)
class Outcome:
    ending: Ending
    output: str | None = None
    error: str = ""
    sqlstate: str | None = None


@dataclass(slots=True, eq=False)
class Attempt:
    run_id: int
    number: int
    token: str
    job: str
    """Empty for a run with no job."""
    timeout: float | None
    details: dict[str, Any] | None
    """The other columns of `claim`; None for transactional SQL, which `execute` finds by itself."""
    work_until: float
    """On the monotonic clock, counted from when the lease was asked for: the database's lease ends later."""
    stopped: Stop | None = None
    on_stop: Callable[[], None] | None = None
    on_renewal: Callable[[], None] | None = None

    @property
    def application_name(self) -> str:
        """The database takes a connection with this name for the attempt's own."""
        return f"pg_recurring run {self.run_id}/{self.number}"

    def stop(self, reason: Stop) -> None:
        if self.stopped is None:
            self.stopped = reason
            if self.on_stop:
                self.on_stop()

    def may_work(self) -> bool:
        """Looks at the clock itself, because timers are late when the process has been frozen."""
        if time.monotonic() >= self.work_until:
            self.stop(Stop.LEASE)
        return self.stopped is None

    def stopped_outcome(self, output: str | None = None, *, started: bool = True) -> Outcome:
        """`fail` itself tells a cancelled attempt from one that timed out."""
        assert self.stopped
        if self.stopped is Stop.TIMEOUT:
            return Outcome(Ending.FAILED, output, f"timed out after {self.timeout:g} s")
        if self.stopped is Stop.REVOKED:
            return Outcome(Ending.FAILED, output, self.stopped.value)
        return Outcome(Ending.LOST if started else Ending.UNSTARTED, output, self.stopped.value)
