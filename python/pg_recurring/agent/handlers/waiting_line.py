"""Waiting for a busy worker, when that is quicker than starting another.

Starting a worker costs as much processor time as hundreds of small attempts, and once every core has a worker, more
workers only slow small attempts down. So attempts wait in line for a moment. If they turn out not to be small, some of
those that wait are sent off to start workers, and so on until none waits.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.python_worker import PythonWorker

# The seconds between two looks at the line: about what it takes to start a worker.
_PATIENCE = 0.4
# The wait counts towards a timeout, so an attempt with a shorter one than this does not wait.
_SHORT_TIMEOUT = 10
_SMALL_ATTEMPT = 0.004
# New workers for each busy one, at one look. Hundreds that start at once would make every attempt seem slow.
_GROWTH = 3
_CORES = os.cpu_count() or 1


class WaitingLine:
    """For the workers of one kind."""

    def __init__(self) -> None:
        self._busy_since: dict[PythonWorker, float] = {}
        self._ended, self._seconds = 0, 0.0
        """How many attempts have ended since the last look, and what they took together."""
        self._waiting: deque[asyncio.Future[PythonWorker | None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def is_worth_joining(self, attempt: Attempt) -> bool:
        if attempt.timeout is not None and attempt.timeout < _SHORT_TIMEOUT:
            return False
        recently = time.monotonic() - _PATIENCE
        return sum(since > recently for since in self._busy_since.values()) >= _CORES

    async def wait(self, attempt: Attempt) -> PythonWorker | None:
        """The next worker to come free, or None when the attempt should start its own or has been stopped."""
        turn: asyncio.Future[PythonWorker | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        if not self._timer:
            self._look_later()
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
            self._ended += 1
            self._seconds += duration

    def offer(self, worker: PythonWorker) -> bool:
        """Hand a free worker to the attempt that has waited longest. False if none is waiting."""
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(worker)
                self.began(worker)
                return True
        return False

    def withdraw(self, worker: PythonWorker) -> None:
        """The attempt that was handed this worker has been stopped meanwhile."""
        del self._busy_since[worker]

    def _look_later(self) -> None:
        self._ended, self._seconds = 0, 0.0
        self._timer = asyncio.get_running_loop().call_later(_PATIENCE, self._look)

    def _look(self) -> None:
        self._timer = None
        all_small = self._busy_since and self._seconds < self._ended * _SMALL_ATTEMPT
        if not all_small:
            for _ in range(min(len(self._waiting), _GROWTH * max(len(self._busy_since), _CORES))):
                _end_wait(self._waiting.popleft())
        if self._waiting:
            self._look_later()


def _end_wait(turn: asyncio.Future[PythonWorker | None]) -> None:
    if not turn.done():
        turn.set_result(None)
