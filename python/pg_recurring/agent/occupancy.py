"""The slots that one database has, and what to claim so that every run has a place the moment it arrives."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.control import Claim, Handlers
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.slot import Slot
from pg_recurring.agent.slots import Share

_SHORTAGE_LASTS = 1


@dataclass(frozen=True)
class Backlog:
    """The ready runs that the last claims may have left behind, for want of room."""

    handlers: Set[str | None] = frozenset()
    """Those that had a shared slot."""
    others: bool = False

    def __bool__(self) -> bool:
        return bool(self.handlers or self.others)


@dataclass
class Plan:
    """The claims of one round trip."""

    definitions: Definitions
    for_slots: Claim = field(default_factory=lambda: Claim(()))
    for_places: list[Claim] = field(default_factory=list)
    """One for each handler that has free places in its shared slots."""
    shared: list[Slot] = field(default_factory=list)
    leaves_out: bool = False
    """Runs of some kind may be ready, and are not asked for."""

    @property
    def claims(self) -> list[Claim]:
        return [self.for_slots, *self.for_places] if self.for_slots.count else self.for_places

    def handlers_with_backlog(self) -> set[str | None]:
        """After the claims: the shared slots' handlers that may have more ready runs."""
        # A claim that came short may have stopped at a run that another then took.
        served = {claim.spare_for for claim in self.for_places if claim.attempts}
        short = {claim.spare_for for claim in self.for_places if len(claim.attempts) < claim.spare}
        return {slot.handler_name for slot in self.shared} - {name for name in short if served <= {name}}


class Occupancy:
    def __init__(self, share: Share, applier: Applier, new_slot: Callable[[Definitions, Attempt], Slot]) -> None:
        self._share = share
        self._applier = applier
        self._new_slot = new_slot
        self._claiming_for: list[Slot] = []
        self._limit, self._limit_until = 0, 0.0
        self.slots: dict[Slot, None] = {}
        self.backlog = Backlog()

    @property
    def has_room_for_backlog(self) -> bool:
        return bool(self._needs_a_slot and self._room()) or not self.backlog.handlers.isdisjoint(self._free_places())

    @property
    def _needs_a_slot(self) -> bool:
        """Whether some of the backlog has no shared slot to join."""
        return self.backlog.others or not self.backlog.handlers <= {slot.handler_name for slot in self._shared()}

    @property
    def _is_limited(self) -> bool:
        return time.monotonic() < self._limit_until

    def limit_to(self, slots: int) -> None:
        """For a moment, during a shortage."""
        self._limit, self._limit_until = slots, time.monotonic() + _SHORTAGE_LASTS
        self._update_waiting()

    def set_backlog(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self._update_waiting()
        for slot in list(self.slots):
            self.free_if_unused(slot)

    def plan(self, processes: int) -> Plan:
        """`processes` is how many more handlers the machine has room for."""
        shared, room = self._shared(), self._room()
        names = {slot.handler_name for slot in shared}
        # A handler gets another worker only when the attempts in each that it has are slow.
        enough = {slot.handler_name for slot in shared if not slot.is_slow}
        for_slots = Claim(self._handlers(without=enough), min(room, processes)) if processes else Claim((), room)
        # These stop at a more urgent run that needs a slot, so that a worker cannot keep its slot from that run.
        for_places = [
            Claim(self._handlers(without=names - {name}), spare=free, spare_for=name)
            for name, free in self._free_places().items()
        ]
        leaves_out = bool(enough) or not processes or self._is_limited or room < self._share.room()
        return Plan(self._applier.in_use, for_slots, for_places, shared, leaves_out)

    def plan_batch(self, size: int) -> Claim | None:
        """Quick SQL jobs for a slot that is at work, for as long as they are the most urgent runs."""
        if self._share.should_yield():
            return None
        return Claim(self._handlers(without={slot.handler_name for slot in self._shared()}), spare=size)

    @contextmanager
    def reserving(self, plan: Plan) -> Iterator[None]:
        """Keeps the slots and places while the claims are made, and then starts what they got."""
        self._share.take(plan.for_slots.count)
        self._claiming_for = plan.shared
        try:
            yield
            for claim in [*plan.for_places, plan.for_slots]:
                for attempt in claim.attempts:
                    self._slot_for(attempt, plan).start(attempt)
        finally:
            self._claiming_for = []
            self._share.give_back(plan.for_slots.count)
            for slot in plan.shared:
                self.free_if_unused(slot, may_stay=False)

    def free_if_unused(self, slot: Slot, *, may_stay: bool = True) -> None:
        """A shared slot that has run empty stays for one claim, if that is to fill its places."""
        if slot.tasks or slot in self._claiming_for or slot not in self.slots:
            return
        has_backlog = slot.handler_name in self.backlog.handlers
        if may_stay and has_backlog and slot in self._open():
            return
        del self.slots[slot]
        slot.close()
        if has_backlog:
            # First, or another database would get the slot although it is still this one's turn.
            self._update_waiting()
        self._share.give_back(1)

    def _update_waiting(self) -> None:
        """During a shortage it leaves the line for slots, or a slot that it cannot use would be kept free for it."""
        self._share.set_waiting(self._needs_a_slot and not self._is_limited)

    def _slot_for(self, attempt: Attempt, plan: Plan) -> Slot:
        for slot in plan.shared:
            if slot.handler_name == attempt.handler and slot.free_places:
                return slot
        slot = self._new_slot(plan.definitions, attempt)
        self.slots[slot] = None
        self._share.take(1)
        if slot.is_shared:
            plan.shared.append(slot)
        return slot

    def _room(self) -> int:
        room = self._share.room()
        if self._is_limited:
            room = min(room, self._limit - len(self.slots))
        if self._applier.in_use.handler_names is None:
            # A claim for any handler cannot leave out one whose worker is still starting, and would pile runs on it.
            room -= sum(len(slot.tasks) - 1 for slot in self._shared() if not slot.is_ready)
        return max(0, room)

    def _shared(self) -> list[Slot]:
        """The slots that further attempts may join."""
        return [slot for slot in self.slots if slot.is_shared and slot.definitions is self._applier.in_use]

    def _free_places(self) -> Counter[str | None]:
        """By handler: how many further attempts could begin at once in the shared slots."""
        places: Counter[str | None] = Counter()
        for slot in self._open():
            places[slot.handler_name] += slot.free_places
        return places

    def _open(self) -> list[Slot]:
        return [
            slot for slot in self._shared() if slot.is_ready and slot.free_places and not self._share.should_yield()
        ]

    def _handlers(self, without: set[str | None]) -> Handlers:
        names = self._applier.claimable()
        return names and [name for name in names if name not in without]
