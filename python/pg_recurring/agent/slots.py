"""The agent's slots, and how its databases share them."""

from __future__ import annotations

from collections.abc import Callable


class Slots:
    """--concurrency of them. Of the databases that wait for one, that which has the fewest goes first."""

    def __init__(self, count: int, *, several_databases: bool) -> None:
        self.free = count
        self.several_databases = several_databases
        self.waiting: dict[Share, None] = {}
        """The databases that have ready runs. The one that has waited longest comes first."""

    def in_turn(self) -> list[Share]:
        """Those waiting databases for which a slot is free."""
        return sorted(self.waiting, key=lambda share: share.used)[: self.free]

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

    def room(self) -> int:
        """How many it may take now."""
        slots = self._slots
        if not slots.several_databases:
            return slots.free
        in_turn = slots.in_turn()
        if self in in_turn:
            return slots.free // len(in_turn)
        # One is enough to find out whether it has work. A claim that hangs must not hold them all.
        return min(1, slots.free - len(in_turn))

    def take(self, count: int) -> None:
        self.used += count
        self._slots.free -= count

    def give_back(self, count: int) -> None:
        self.take(-count)
        self._slots.wake(other_than=self)

    def set_waiting(self, waiting: bool) -> None:
        """After each claim: whether it has left ready runs behind. If so, this database goes to the back."""
        self._slots.waiting.pop(self, None)
        if waiting:
            self._slots.waiting[self] = None
        self._slots.wake(other_than=self)

    def should_yield(self) -> bool:
        """Whether another database has more need of one of these slots, which must then take on no further runs."""
        needy = (share for share in self._slots.waiting if share is not self)
        return not self._slots.free and any(share.used < max(1, self.used - 1) for share in needy)
