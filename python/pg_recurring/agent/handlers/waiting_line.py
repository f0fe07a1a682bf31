"""Waiting for a busy worker, when that is quicker than starting another.

Starting a worker costs as much processor time as hundreds of small attempts, and once every core has a worker, more
workers only slow small attempts down. Attempts that take longer spend their time waiting for something else, so each
of those gets a worker of its own.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.python_worker import PythonWorker

# The longest wait, in seconds: about what it takes to start a worker.
_PATIENCE = 0.4
_SMALL_ATTEMPT = 0.004
# The share that the newest attempt has in the average duration.
_WEIGHT = 0.02
_CORES = os.cpu_count() or 1


class WaitingLine:
    """For the workers of one kind."""

    def __init__(self) -> None:
        self._busy_since: dict[PythonWorker, float] = {}
        self._average = 0.0
        self._waiting: deque[tuple[float, asyncio.Future[PythonWorker | None]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def is_worth_joining(self, attempt: Attempt) -> bool:
        if self._average > _SMALL_ATTEMPT or (attempt.timeout is not None and attempt.timeout < 10 * _PATIENCE):
            return False
        recently = time.monotonic() - _PATIENCE
        return sum(since > recently for since in self._busy_since.values()) >= _CORES

    async def wait(self, attempt: Attempt) -> PythonWorker | None:
        """The next worker to come free, or None when the attempt has waited long enough or has been stopped."""
        turn: asyncio.Future[PythonWorker | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((time.monotonic() + _PATIENCE, turn))
        if not self._timer:
            self._release_overdue()
        attempt.on_stop = lambda: _end_wait(turn)
        try:
            return await turn
        finally:
            attempt.on_stop = None

    def began(self, worker: PythonWorker) -> None:
        self._busy_since[worker] = time.monotonic()

    def ended(self, worker: PythonWorker) -> None:
        duration = time.monotonic() - self._busy_since.pop(worker)
        # A worker's first attempt includes its start.
        if worker.attempts > 1:
            self._average += _WEIGHT * (min(duration, _PATIENCE) - self._average)

    def offer(self, worker: PythonWorker) -> bool:
        """Hand a free worker to the attempt that has waited longest. False if none is waiting."""
        while self._waiting:
            if not (turn := self._waiting.popleft()[1]).done():
                turn.set_result(worker)
                self.began(worker)
                return True
        return False

    def withdraw(self, worker: PythonWorker) -> None:
        """The attempt that was handed this worker has been stopped meanwhile."""
        del self._busy_since[worker]

    def _release_overdue(self) -> None:
        self._timer = None
        while self._waiting and not self._timer:
            if (left := self._waiting[0][0] - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._release_overdue)
            else:
                _end_wait(self._waiting.popleft()[1])


def _end_wait(turn: asyncio.Future[PythonWorker | None]) -> None:
    if not turn.done():
        turn.set_result(None)
