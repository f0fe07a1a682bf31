"""One claimed attempt, and how its work is stopped."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pg_recurring.agent.outcome import Ending, Outcome, Stop
from pg_recurring.agent.output import Tail

T = TypeVar("T")


class Stopped(Exception):
    """The attempt's work must stop. `Attempt.stopped` says why."""


@dataclass(slots=True, eq=False)
class Attempt:
    run_id: int
    number: int
    token: str
    job: str
    """Empty for a run with no job."""
    timeout: float | None
    details: dict[str, Any] | None
    """The other columns of `claim`. None for one transactional statement of SQL, which needs none."""
    work_until: float
    """When the work must stop unless its lease is renewed, on the monotonic clock. The lease itself ends later."""
    output: Tail = field(default_factory=Tail)
    """The work appends what it prints."""
    began_at: float | None = None
    stopped: Stop | None = None
    _timeout_timer: asyncio.TimerHandle | None = None
    _waiting: asyncio.Task[Any] | None = None

    @property
    def handler(self) -> str | None:
        """None for SQL."""
        return self.details["handler"] if self.details else None

    @property
    def application_name(self) -> str:
        """The database treats a connection with this name as part of the attempt."""
        return f"pg_recurring run {self.run_id}/{self.number}"

    @property
    def title(self) -> str:
        """For the log."""
        name = self.job or self.handler
        title = f"run {self.run_id} of {name}" if name else f"run {self.run_id}"
        return title if self.number == 1 else f"{title} (attempt {self.number})"

    def begin(self) -> None:
        """The job's own time starts now."""
        self.began_at = time.monotonic()
        if self.timeout is not None:
            self._timeout_timer = asyncio.get_running_loop().call_later(self.timeout, self.stop, Stop.TIMEOUT)

    def stop_clock(self) -> None:
        """The job's own time no longer runs."""
        if self._timeout_timer:
            self._timeout_timer.cancel()

    def stop(self, reason: Stop) -> None:
        if self.stopped is None:
            self.stopped = reason
            if self._waiting:
                self._waiting.cancel()

    async def unless_stopped(self, awaitable: Awaitable[T]) -> T:
        """Wait for something. If the attempt must stop, that wait is cancelled and this raises Stopped.

        A stop takes effect only here, so it never cuts short the work's own cleaning up.
        """
        if not self.may_work():
            if asyncio.iscoroutine(awaitable):
                awaitable.close()
            raise Stopped
        self._waiting = asyncio.current_task()
        try:
            return await awaitable
        except asyncio.CancelledError:
            if self.stopped:
                raise Stopped from None
            raise
        finally:
            self._waiting = None

    def may_work(self) -> bool:
        """Whether the work may go on. It reads the clock, because timers are late after the process was frozen."""
        if time.monotonic() >= self.work_until:
            self.stop(Stop.LEASE)
        return self.stopped is None

    def stopped_outcome(self, *, started: bool = True) -> Outcome:
        """The outcome of work that was stopped."""
        assert self.stopped
        output = self.output.text()
        if self.stopped is Stop.TIMEOUT:
            return Outcome(Ending.FAILED, output, f"timed out after {self.timeout:g} s")
        if self.stopped is Stop.REVOKED:
            return Outcome(Ending.REVOKED, output, self.stopped.value)
        return Outcome(Ending.LOST if started else Ending.UNSTARTED, output, self.stopped.value)
