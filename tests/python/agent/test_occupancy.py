"""Orders of events around a claim that real processes meet too rarely to test."""

import time
from types import SimpleNamespace

from pg_recurring.agent.occupancy import Backlog, Occupancy
from pg_recurring.agent.slots import Share, Slots


class SharedSlot:
    """It has one place."""

    is_shared = is_ready = True
    is_slow = False

    def __init__(self, definitions, first):
        self.definitions, self.handler_name, self.tasks = definitions, first.handler, []
        self.start = self.tasks.append

    @property
    def free_places(self):
        return 1 - len(self.tasks)

    def close(self):
        pass


def test_a_database_keeps_its_turn_if_its_shared_slot_runs_empty_during_a_tick():
    slots = Slots(1, several_databases=True)
    ours, other = Share(slots, lambda: None), Share(slots, lambda: None)
    applier = SimpleNamespace(in_use=SimpleNamespace(handler_names=["work"]), claimable=lambda: ["work"])
    occupancy = Occupancy(ours, applier, SharedSlot)
    with occupancy.reserving(plan := occupancy.plan(processes=1)):
        plan.for_slots.attempts.append(SimpleNamespace(handler="work"))
    occupancy.set_backlog(Backlog({"work"}))
    ours.worker_started(since=time.monotonic() - 60)
    other.set_waiting(True)

    [slot] = occupancy.slots
    with occupancy.reserving(occupancy.plan(processes=1)):
        slot.tasks.clear()
        occupancy.free_if_unused(slot)

    assert (other.room(), occupancy.has_room_for_backlog) == (0, True)


def test_a_claim_that_hangs_leaves_a_slot_for_the_other_databases():
    slots = Slots(8, several_databases=True)
    hanging, other = Share(slots, lambda: None), Share(slots, lambda: None)
    hanging.set_waiting(True)
    hanging.take(hanging.room())
    other.set_waiting(True)
    assert (hanging.used, other.room()) == (7, 1)


def test_no_slot_is_kept_for_a_database_that_is_short_of_connections():
    slots = Slots(1, several_databases=True)
    short, other = Share(slots, lambda: None), Share(slots, lambda: None)
    applier = SimpleNamespace(in_use=SimpleNamespace(handler_names=[]), claimable=list)
    occupancy = Occupancy(short, applier, SharedSlot)
    occupancy.set_backlog(Backlog(others=True))
    other.set_waiting(True)
    assert other.room() == 0
    occupancy.limit_to(0)
    assert other.room() == 1
    occupancy.set_backlog(Backlog(others=True))
    assert other.room() == 1
    # Nobody will wake it, so it must look again by itself.
    assert occupancy.plan(processes=1).leaves_out
