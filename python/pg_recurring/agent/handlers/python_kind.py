"""The Python workers that can serve one another's attempts, and whether to wait for one of them or start another.

Starting a worker costs as much processor time as hundreds of small attempts, and once each core has a worker, further
ones only slow small attempts down.
"""

from __future__ import annotations

import asyncio
import os
import time

from pg_recurring.agent.handlers.python_worker import PythonWorker

CORES = os.cpu_count() or 1
# In seconds: about what it takes to start a worker, and the most that an attempt takes which counts as small.
_PATIENCE, _SMALL = 0.6, 0.004
_WAITING_FOR_EACH = 3


class WorkerKind:
    def __init__(self) -> None:
        self.busy: dict[PythonWorker, float] = {}
        """When each got its attempt. The latest comes last."""
        self._waiting: dict[asyncio.Future[None], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._usual_time = 0.0

    def worth_waiting_until(self) -> float:
        """On the monotonic clock. It is in the past if another worker should start at once."""
        has_room = len(self.busy) >= CORES and len(self._waiting) < _WAITING_FOR_EACH * len(self.busy)
        return next(reversed(self.busy.values())) + _PATIENCE if has_room and self._usual_time < _SMALL else 0

    async def wait(self, until: float) -> None:
        """Until a worker is done, at the latest until then. The attempt that has waited longest is woken first."""
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()
        self._waiting[woken] = None
        # One timer serves all that wait.
        if self._timer and until < self._timer.when():
            self._timer.cancel()
        if not self._timer or self._timer.cancelled():
            self._timer = loop.call_at(until, self._wake_all)
        try:
            await woken
        finally:
            self._waiting.pop(woken, None)

    def done(self, worker: PythonWorker) -> None:
        del self.busy[worker]
        # A moving average, in which a few attempts that were held up count for little.
        self._usual_time += (min(time.monotonic() - worker.called_at, 2 * _SMALL) - self._usual_time) / 32
        if self._waiting:
            self._wake(next(iter(self._waiting)))

    def _wake_all(self) -> None:
        self._timer = None
        for woken in list(self._waiting):
            self._wake(woken)

    def _wake(self, woken: asyncio.Future[None]) -> None:
        self._waiting.pop(woken, None)
        if not woken.done():
            woken.set_result(None)
