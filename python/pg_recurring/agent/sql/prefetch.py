"""Attempts claimed a moment before there is room for them.

A claim costs as much as several small jobs, however few runs it takes. So while SQL jobs end by the dozen, the worker
keeps the next few hundredths of a second of them at hand. `claim` gives only runs that a loss cannot harm.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

from pg_recurring.agent.attempt import Attempt

_AHEAD = 0.03
_LONGEST_WAIT = 0.1
_FEWEST, _MOST = 16, 256


class Prefetch:
    def __init__(self, hand_back: Callable[[Attempt], None]) -> None:
        self.hand_back = hand_back
        self._waiting: deque[tuple[float, Attempt]] = deque()
        self._ends: deque[float] = deque(maxlen=_MOST)
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def job_ended(self) -> None:
        self._ends.append(time.monotonic())

    def wanted(self) -> int:
        """How many more to claim: none until it is half empty."""
        since = time.monotonic() - _AHEAD
        while self._ends and self._ends[0] < since:
            self._ends.popleft()
        pace = len(self._ends)
        return pace if pace >= max(_FEWEST, 2 * len(self._waiting)) else 0

    def ran_dry(self) -> None:
        """What is next in line cannot be claimed ahead, so asking again at once would be of no use."""
        self._ends.clear()

    def put(self, attempts: list[Attempt]) -> None:
        now = time.monotonic()
        self._waiting.extend((now, attempt) for attempt in attempts)
        if self._waiting and not self._timer:
            self._watch()

    def put_back(self, attempts: deque[Attempt]) -> None:
        """Takes them out of `attempts`."""
        waiting, self._waiting = self._waiting, deque()
        self.put(list(attempts))
        self._waiting += waiting
        attempts.clear()

    def take_share(self, slots: int) -> deque[Attempt]:
        """As many as one of that many slots gets through in a moment."""
        return deque(self.take() for _ in range(min(len(self._waiting), len(self._ends) // slots)))

    def take(self) -> Attempt:
        return self._waiting.popleft()[1]

    def clear(self) -> None:
        while self._waiting:
            self.hand_back(self.take())

    def _watch(self) -> None:
        """If the jobs have turned slow, other agents should have these."""
        self._timer = None
        if self._waiting and (left := self._waiting[0][0] + _LONGEST_WAIT - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self.clear()
