"""Getting work from one database and reporting back: when to tick, to claim and to record outcomes."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.calls import BATCH
from pg_recurring.agent.db.connection import Disconnected, QueryError
from pg_recurring.agent.db.control import Answer, Claim, Control
from pg_recurring.agent.db.target import Server, Target
from pg_recurring.agent.handlers.launch import Environments
from pg_recurring.agent.log import Log
from pg_recurring.agent.occupancy import Backlog, Occupancy, Plan
from pg_recurring.agent.outbox import Entry
from pg_recurring.agent.outcome import READ_ONLY, Ending, Outcome, Stop, read_only
from pg_recurring.agent.poll_timer import PollTimer
from pg_recurring.agent.requests import Requests
from pg_recurring.agent.resources import Resources
from pg_recurring.agent.slot import Slot
from pg_recurring.agent.slots import Share
from pg_recurring.agent.sql.batch import Burst
from pg_recurring.base.errors import ConnectionFailed

_UNREADABLE = "its arguments hold a byte that is not valid text in the database's encoding"
# In seconds: how long before SQL falls due its connections are opened, and the least time that makes this worth trying.
_CONNECT_AHEAD, _TOO_LATE_TO_CONNECT = 1, 0.05


class Dispatcher:
    """It calls `wake` when it has a call to make sooner than it last said. Times are on the monotonic clock."""

    server: Server

    def __init__(
        self, target: Target, others: list[str], applier: Applier, shared: Resources, log: Log, wake: Callable[[], None]
    ) -> None:
        self._target = target
        self._applier = applier
        self._wake = wake
        self._trim = shared.trim
        self._timer = PollTimer(shared.settings.poll)
        self.share = Share(shared.slots, wake)
        self._occupancy = Occupancy(self.share, applier, partial(Slot, self))
        self._slots = self._occupancy.slots
        self._read_only_until = 0.0
        """While the database is read-only: when to look again. Otherwise 0."""
        self._retries_rest_until = 0.0
        self._doubt_until = 0.0
        """Until when a claim that had no answer may still commit."""
        self._release_at = math.inf
        """When to look for attempts whose claim had no answer. It is 0 until that has been done once."""
        self._connecting: asyncio.Task[None] | None = None
        self.settings, self.pool, self.handlers = shared.settings, shared.pool, shared.handlers
        self.environments = Environments(target, others)
        self.active = ActiveAttempts(self.settings, self.handlers.keeper, log)
        self._outbox = self.active.outbox
        self.requests = Requests(wake)
        self.burst = Burst()
        self.stopping = False
        self.next_call_at = 0.0
        """It is 0 while the database's loop is making calls, or has been woken to."""

    # What the database's loop calls.

    @property
    def idle(self) -> bool:
        return not (self._slots or self.active or self._release_at == 0)

    @property
    def finished(self) -> bool:
        """It has nothing in hand, and is to claim no more."""
        return self.idle and (self.stopping or (self.settings.once and self._timer.drained))

    @property
    def has_backlog(self) -> bool:
        return self._timer.backlog

    def connected(self, server: Server) -> None:
        self.server = server
        self._read_only_until = time.monotonic() + self.settings.poll if server.read_only else 0
        self.requests.set_connected(True)

    @property
    def due_at(self) -> float:
        """When it next needs a connection, if it is idle."""
        return 0 if self.finished else self._claim_at()

    def disconnected(self, *, on_purpose: bool) -> None:
        self.requests.set_connected(False)
        if on_purpose:
            self.handlers.workers.retire_idle(self.environments)
        else:
            self._set_backlog(Backlog())
        if self._connecting:
            self._connecting.cancel()
        # They may be dead, or lead to a former primary.
        self.pool.close(self.pool.idle(self.server))

    def stop_claiming(self) -> None:
        self.stopping = True
        self._set_backlog(Backlog())
        self._wake()

    def look_for_work(self) -> None:
        self._timer.expect_work()
        self._wake()

    async def abandon(self) -> None:
        """Kill the work that is left. Its leases will run out, and a tick will recover it."""
        self.stop_claiming()
        while tasks := [task for slot in self._slots for task in slot.tasks.values() if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)

    async def make_call(self, control: Control) -> bool:
        """Make the most urgent call, and one for a slot. Returns False if none is due."""
        self.next_call_at = 0
        if served := bool(self.requests) and not self._outbox.hands_back:
            await self.requests.serve_one(control)
        now, claim_at = time.monotonic(), self._claim_at()
        tick = now >= self._timer.tick_at()
        if now >= self._release_at:
            await self._release_unseen(control)
        elif now >= self._retry_at():
            await self._retry_outcomes(control)
        # Outcomes must not pile up behind claims, but no number of them may hold up a tick.
        elif now >= claim_at and (tick or (self._outbox.new <= BATCH and not self._outbox.hands_back)):
            await self._tick_and_claim(control, tick=tick)
        elif now >= self._record_at(claim_at):
            await self._exchange(control, self._outbox.next_new())
        else:
            self.next_call_at = min(self._release_at, self._retry_at(), claim_at)
            return served
        return True

    # What slots call.

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        if outcome.shortage:
            self.hold_back(outcome)
        self.active.end(attempt, outcome)
        self._timer.expect_work()
        if self._outbox.new == 1:
            self._wake_if_sooner()

    def hand_back(self, attempt: Attempt) -> None:
        self.active.hand_back(attempt)
        self._wake()

    def hold_back(self, shortage: Outcome) -> None:
        """A slot lacks something. Other runs would lack it too, so for a moment no further slots are filled."""
        self.active.log.waiting(shortage.error)
        self.handlers.workers.retire_idle()
        self._occupancy.limit_to(max(len(self._slots) - 1, len(self.pool.idle(self.server))))
        self._timer.look_again()
        if shortage.sqlstate == READ_ONLY:
            self._read_only_until = self._read_only_until or time.monotonic() + self.settings.poll

    async def claim_batch(self, size: int) -> list[Attempt]:
        async def claim(control: Control) -> list[Attempt]:
            if not (batch := self._may_claim and self._occupancy.plan_batch(size)):
                return []
            await self._exchange(control, self._outbox.next_new(), [batch])
            return batch.attempts

        return await self.requests.make(claim)

    def left(self, slot: Slot) -> None:
        """One of its attempts has ended."""
        self._occupancy.free_if_unused(slot)
        self._timer.expect_work()
        self._wake_if_sooner()

    # When to make a call.

    @property
    def _may_claim(self) -> bool:
        """A claim that is made while a run is on its way back to its queue could pass that run over."""
        return not (self.stopping or self._read_only_until or self._outbox.hands_back)

    def _wake_if_sooner(self) -> None:
        """A wake-up costs as much as a small job."""
        if not self.next_call_at:
            return
        claim_at = self._claim_at()
        if not self._slots or min(claim_at, self._record_at(claim_at)) < self.next_call_at:
            self.next_call_at = 0
            self._wake()

    def _claim_at(self) -> float:
        if self.stopping:
            return math.inf
        all_ended = not any(slot.tasks for slot in self._slots)
        return self._timer.claim_at(has_room=self._occupancy.has_room_for_backlog, all_ended=all_ended)

    def _record_at(self, claim_at: float) -> float:
        """New outcomes go with the next claim if that is only moments away, and otherwise at once."""
        if not self._outbox.new:
            return math.inf
        return claim_at if self._outbox.new <= BATCH and self._timer.is_soon(claim_at) else 0

    def _retry_at(self) -> float:
        return max(self._outbox.retry_at(), self._retries_rest_until)

    # The calls.

    async def _tick_and_claim(self, control: Control, *, tick: bool) -> None:
        if self._read_only_until:
            await self._check_read_only()
        if self._may_claim:
            plan = self._occupancy.plan(processes=self.handlers.room())
        else:
            plan = Plan(self._applier.in_use, leaves_out=self._outbox.hands_back)
        if tick:
            self._timer.ticking()
        try:
            with self._occupancy.reserving(plan):
                answer = await self._exchange(control, self._outbox.next_new(), plan.claims, tick=tick)
        except QueryError:
            # Runs that are ready should not wait for a tick that cannot get through: claim without it.
            self._timer.failed()
            self._set_backlog(Backlog(others=tick))
            raise
        if self.settings.all_databases:
            # After the new slots have taken what they need.
            asyncio.get_running_loop().call_soon(self._trim)
        self._set_backlog(await self._left_behind(control, plan, tick=tick))
        if tick:
            found_work = bool(answer.enqueued or answer.unreadable or any(claim.attempts for claim in plan.claims))
            await self._plan_next_tick(control, found_work=found_work)
        if plan.leaves_out:
            self._timer.look_again()

    async def _left_behind(self, control: Control, plan: Plan, *, tick: bool) -> Backlog:
        if self._read_only_until:
            return Backlog()
        if plan.for_slots.count:
            others = len(plan.for_slots.attempts) == plan.for_slots.count
        else:
            others = await control.can_claim(plan.for_slots.handlers) if tick else self._occupancy.backlog.others
        return Backlog(plan.handlers_with_backlog(), others)

    def _set_backlog(self, backlog: Backlog) -> None:
        self._occupancy.set_backlog(Backlog() if self.stopping else backlog)
        self._timer.claimed(backlog=bool(backlog))
        if not backlog:
            self.burst.end()

    async def _plan_next_tick(self, control: Control, *, found_work: bool) -> None:
        """Asks when to tick next. This is a round trip of its own, so that it does not delay the start of the work."""
        await asyncio.sleep(0)
        next_wake = await control.next_wake()
        self._timer.ticked(found_work=found_work, next_wake=next_wake)
        if self.settings.once:
            if found_work and self.idle:
                # What it enqueued is for other agents. Look again now, rather than at the next due instant.
                self._timer.expect_work()
        elif next_wake > _TOO_LATE_TO_CONNECT and not (self._slots or self.settings.all_databases):
            due_in, runs = await control.upcoming_sql(next_wake + _CONNECT_AHEAD)
            if self._connecting:
                self._connecting.cancel()
            if runs:
                self._connecting = asyncio.create_task(self._connect_ahead(due_in, runs))

    async def _connect_ahead(self, due_in: float, runs: int) -> None:
        await asyncio.sleep(due_in - _CONNECT_AHEAD)
        await self.pool.prepare(self.server, runs)

    async def _check_read_only(self) -> None:
        """Only a new session tells, since a session keeps the defaults that it was opened with."""
        if time.monotonic() >= self._read_only_until:
            self._read_only_until = time.monotonic() + self.settings.poll
            with suppress(ConnectionFailed):
                conn, server = await self._target.connect()
                conn.close()
                if not server.read_only:
                    self._read_only_until = 0
        if self._read_only_until:
            self.active.log.waiting(read_only().error)

    async def _retry_outcomes(self, control: Control) -> None:
        """Outcomes that are blocked, however many, get at most half of the connection's time."""
        began = time.monotonic()
        try:
            await self._exchange(control, self._outbox.next_retries())
        finally:
            self._retries_rest_until = 2 * time.monotonic() - began

    async def _exchange(
        self, control: Control, outcomes: list[Entry], claims: Sequence[Claim] = (), *, tick: bool = False
    ) -> Answer:
        options = self._applier.in_use.handler_options
        try:
            answer = await control.exchange(self._outbox.calls(outcomes), claims, options, tick=tick)
        except (QueryError, Disconnected) as error:
            self._outbox.failed(outcomes, error)
            if claims:
                # The claim may have been committed, or may still be, until each of its statements has timed out.
                self._release_at = 0
                self._doubt_until = time.monotonic() + self.settings.lease + 4 * self.settings.patience
            raise
        self._outbox.answered(outcomes, answer.refusals)
        if outcomes and not tick:
            self._timer.expect_work()
        for attempt in [*(attempt for claim in claims for attempt in claim.attempts), *answer.unreadable]:
            self.active.add(attempt)
            if self.stopping:
                attempt.stop(Stop.SHUTDOWN)
        for attempt in answer.unreadable:
            self.end(attempt, Outcome(Ending.FAILED, error=_UNREADABLE, final=True))
        return answer

    async def _release_unseen(self, control: Control) -> None:
        """Hand back the attempts that the database gave to this agent, and that never reached it."""
        now = time.monotonic()
        held = [*self.active.running, *self._outbox]
        await control.release_others([*(attempt.token for attempt in held), *self._outbox.left_to_recovery])
        self._release_at = now + self.settings.heartbeat if now < self._doubt_until else math.inf
        self._timer.expect_work()
