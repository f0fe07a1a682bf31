"""Claiming ahead: attempts that are claimed a moment before there is room for them.

A claim costs as much as several small jobs, however few runs it takes, and so does a round trip. So while SQL jobs are
quick, the agent keeps the next batch or two for each slot at hand. `claim` gives only runs that a loss cannot harm.

Attempts start in the order in which they were claimed. When one is handed back to the database, so are the others that
have not begun. They could otherwise fill every slot, and keep that more urgent run waiting until one of them ends.

This is only an optimisation. With `wanted` always 0, each batch holds one attempt and nothing else changes.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from pg_recurring.agent.attempt import Attempt

# In seconds: how long the size that a batch has advised stays good, and attempts wait here without such advice.
_LONGEST_WAIT = 0.2
_PAUSE_WHEN_DRY = 0.03
_SMALLEST_BATCH = 4
_MOST = 512
_CLAIM_ORDER = attrgetter("claimed_at", "place")


class Prefetch:
    def __init__(self, slots: int, hand_back: Callable[[Attempt], None]) -> None:
        self._slots = slots
        self._hand_back = hand_back
        self._waiting: deque[Attempt] = deque()
        self.lent: set[Attempt] = set()
        """Those that are in a batch, and whose turn has not come."""
        self._size = 1
        self._size_until = self._dry_until = self._lent_at = self._handed_back_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def held(self) -> list[Attempt]:
        return [*self.lent, *self._waiting]

    @property
    def batch_size(self) -> int:
        """What the last batch has advised. Once none has ended for a while, the jobs are no longer quick."""
        return self._size if time.monotonic() < self._size_until else 1

    def resize(self, batch_size: int) -> None:
        self._size, self._size_until = batch_size, time.monotonic() + _LONGEST_WAIT

    def wanted(self) -> int:
        """How many more to claim. None are until half of the last claim is gone, so that claims stay large."""
        # After a hand-back, wait for the older batches to end. What they leave over would send a new claim back too.
        if self._size < _SMALLEST_BATCH or (self.lent and self._lent_at < self._handed_back_at):
            return 0
        count = min(2 * self._size * self._slots, _MOST)
        return (
            count if 2 * len(self._waiting) <= count and self._dry_until <= time.monotonic() < self._size_until else 0
        )

    def ran_dry(self) -> None:
        """What is next in line cannot be claimed ahead, so asking again at once would be of no use."""
        self._dry_until = time.monotonic() + _PAUSE_WHEN_DRY

    def put(self, attempts: list[Attempt]) -> None:
        if not attempts:
            return
        self._waiting = deque(sorted([*attempts, *self._waiting], key=_CLAIM_ORDER))
        if self._waiting[0].claimed_at < self._handed_back_at:
            self.hand_back_all()
        self._watch()

    def take(self) -> Attempt:
        return self._waiting.popleft()

    def lend(self) -> list[Attempt]:
        """The rest of a batch, after its first attempt. It ends before one that must be sent statement by statement."""
        rest: list[Attempt] = []
        for _ in range(min(self._size - 1, len(self._waiting))):
            if self._waiting[0].details is not None:
                break
            rest.append(self.take())
        self.lent.update(rest)
        self._lent_at = time.monotonic()
        return rest

    def take_back(self, attempts: Iterable[Attempt]) -> None:
        """Keep the attempts that a batch did not reach, for another batch."""
        self.put(self._recall(attempts))

    def give_up(self, attempts: Iterable[Attempt]) -> None:
        """Hand those that are still lent back to the database."""
        if recalled := self._recall(attempts):
            self.put(recalled)
            self.hand_back_all()

    def hand_back_all(self) -> None:
        """Those that wait go back now. Those in a batch, or in a claim under way, go back when they come to `put`."""
        self._handed_back_at = time.monotonic()
        while self._waiting:
            self._hand_back(self.take())

    def _recall(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        recalled = [attempt for attempt in attempts if attempt in self.lent]
        self.lent.difference_update(recalled)
        return recalled

    def _watch(self) -> None:
        if self._waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT, self._check_progress)

    def _check_progress(self) -> None:
        """If the jobs have turned slow, other agents should have these."""
        self._timer = None
        if self.batch_size < _SMALLEST_BATCH:
            self.hand_back_all()
        self._watch()
