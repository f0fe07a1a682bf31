"""The agent's slots, and how its databases share them."""

from __future__ import annotations

import time
from collections.abc import Callable

# So at most about a quarter of a slot's time goes into starting workers.
_TURN_PER_START = 3


class Slots:
    """--concurrency of them. Of the databases that wait for one, the one that has the fewest goes first."""

    def __init__(self, count: int, *, several_databases: bool) -> None:
        self.free = count
        self.several_databases = several_databases
        self.waiting: dict[Share, None] = {}
        """The databases that have ready runs. The one that has waited longest comes first."""

    def in_turn(self) -> list[Share]:
        """Those waiting databases for which a slot is free."""
        return sorted(self.waiting, key=lambda share: (share.used, not share.keeps_turn))[: self.free]

    def wake(self, other_than: Share) -> None:
        for share in self.in_turn():
            if share is not other_than:
                share.wake()


class Share:
    """What one database has of the slots. It takes them before a claim, and gives back those that it did not fill."""

    def __init__(self, slots: Slots, wake: Callable[[], None]) -> None:
        self._slots = slots
        self.wake = wake
        """Called when it is this database's turn."""
        self.used = 0
        self._keeps_turn_until = 0.0

    @property
    def keeps_turn(self) -> bool:
        return time.monotonic() < self._keeps_turn_until

    def worker_started(self, since: float) -> None:
        """A Python worker serves one database. Were slots passed on after each run, every run would wait for a new one.

        A start within the turn does not prolong it, or a handler whose workers never last would keep its slot for ever.
        """
        if since > self._keeps_turn_until:
            now = time.monotonic()
            self._keeps_turn_until = now + _TURN_PER_START * (now - since)

    def room(self) -> int:
        """How many it may take now."""
        slots = self._slots
        if not slots.several_databases:
            return slots.free
        in_turn = slots.in_turn()
        if self in in_turn:
            # A claim that hangs must not hold them all.
            return max(1, (slots.free - 1) // len(in_turn))
        # One is enough to find out whether it has work.
        return min(1, slots.free - len(in_turn))

    def take(self, count: int) -> None:
        """With that, this database goes behind the others that wait."""
        self.used += count
        self._slots.free -= count
        if count > 0 and self in self._slots.waiting:
            self._slots.waiting[self] = self._slots.waiting.pop(self)

    def give_back(self, count: int) -> None:
        self.take(-count)
        self._slots.wake(other_than=self)

    def set_waiting(self, waiting: bool) -> None:
        """Whether it has ready runs that need a further slot."""
        if waiting:
            self._slots.waiting.setdefault(self)
        else:
            self._slots.waiting.pop(self, None)
        self._slots.wake(other_than=self)

    def should_yield(self) -> bool:
        """Whether another database has more need of one of these slots, which must then take on no further runs."""
        needy = (share for share in self._slots.waiting if share is not self)
        return not (self._slots.free or self.keeps_turn) and any(share.used < max(1, self.used - 1) for share in needy)
