"""Waiting for a busy worker, when that is quicker than starting another.

Starting a worker costs as much processor time as hundreds of small attempts, and once every core has a worker, more
workers only slow small attempts down. So attempts wait in line for a moment, and a worker whose attempts are small
takes several at a time. If they turn out not to be small, some of those that wait are sent off to start workers, and so
on until none waits.
"""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable

from pg_recurring.agent.handlers.python_worker import PythonWorker
from pg_recurring.agent.handlers.request import Request, may_reuse
from pg_recurring.agent.handlers.worker import tickets

# The seconds between two looks at the line: about what it takes to start a worker.
_PATIENCE = 0.4
# The wait counts towards a timeout, so an attempt with a shorter one than this does not wait.
_SHORT_TIMEOUT = 10
_SMALL_ATTEMPT = 0.004
# New workers for each busy one, at one look. Hundreds that start at once would make every attempt seem slow.
_GROWTH = 3
_CORES = os.cpu_count() or 1
# In characters. What a worker does not get to is sent again, so a batch is kept short.
_LONGEST_BATCH = 12_000


def may_wait(request: Request) -> bool:
    timeout = request.attempt.timeout
    return may_reuse(request.handler) and (timeout is None or timeout >= _SHORT_TIMEOUT)


class WaitingLine:
    """For the workers of one kind. It calls `dispatch` when some of its requests may be ready to leave it.

    Requests stand in the order in which their leases end. If the agent freezes, the keeper ends a batch by the lease of
    an early attempt, so that of a later one must not end sooner.
    """

    def __init__(self, dispatch: Callable[[], None]) -> None:
        self._dispatch = dispatch
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Request] = deque()
        self._busy: dict[PythonWorker, tuple[float, int]] = {}
        """When each got its batch, and how many attempts it had served by then."""
        self._ended, self._seconds = 0, 0.0
        """How many attempts have ended since the last look, and what they took together."""
        self._batches_pay = False
        """The last attempts were small, and printed nothing. One that prints ends its batch."""
        self._sent_off = 0
        """How many may start workers of their own, as of the last look."""
        self._dispatch_is_due = False
        self._timer: asyncio.TimerHandle | None = None

    def first(self) -> Request | None:
        """The one that is next. Those before it that have been stopped meanwhile, or whose lease has ended, leave."""
        while self._waiting:
            if (request := self._waiting[0]).attempt.may_work() and not request.outcome.done():
                return request
            self._waiting.popleft()
        return None

    def join(self, request: Request) -> None:
        request.attempt.on_stop = request.end_unstarted
        self._waiting.append(request)
        # Not at once, so that the rest of its claim is in line too.
        if not self._dispatch_is_due:
            self._dispatch_is_due = True
            self._loop.call_soon(self._dispatch_now)
        if not self._timer:
            self._look_later()

    def rejoin(self, requests: Iterable[Request]) -> None:
        """For those that a worker did not get to. The attempts may have turned slow, so they now go one by one."""
        self._batches_pay = False
        behind, self._waiting = self._waiting, deque()
        for request in requests:
            if request.attempt.stopped:
                request.end_unstarted()
            else:
                self.join(request)
        self._waiting = deque(sorted(self._waiting + behind, key=lambda request: request.attempt.work_until))

    def needs_another_worker(self) -> bool:
        recently = time.monotonic() - _PATIENCE
        return self._sent_off > 0 or sum(since > recently for since, _ in self._busy.values()) < _CORES

    def take(self, worker: PythonWorker | None) -> list[Request]:
        """The next batch for a free worker; None stands for a new one. There must be a `first`."""
        share = math.ceil(len(self._waiting) / max(1, _CORES - len(self._busy)))
        batch = [self._waiting.popleft()]
        if worker is None:
            self._sent_off -= 1
        elif self._batches_pay:
            room = _LONGEST_BATCH
            while len(batch) < share and (request := self.first()) and (room := room - len(request.message)) > 0:
                batch.append(self._waiting.popleft())
        return batch

    def began(self, worker: PythonWorker) -> None:
        self._busy[worker] = time.monotonic(), worker.attempts

    def ended(self, worker: PythonWorker) -> None:
        since, attempts_before = self._busy.pop(worker)
        count, seconds = worker.attempts - attempts_before, time.monotonic() - since
        self._batches_pay = tickets.SUPPORTED and seconds < count * _SMALL_ATTEMPT and not worker.request.attempt.output
        # A worker's first attempt includes its start.
        if attempts_before:
            self._ended += count
            self._seconds += seconds

    def _dispatch_now(self) -> None:
        self._dispatch_is_due = False
        self._dispatch()

    def _look_later(self) -> None:
        self._ended, self._seconds = 0, 0.0
        self._timer = self._loop.call_later(_PATIENCE, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._seconds >= self._ended * _SMALL_ATTEMPT:
            self._sent_off = _GROWTH * max(len(self._busy), _CORES)
        self._dispatch()
        self._sent_off = 0
        if self.first():
            self._look_later()
