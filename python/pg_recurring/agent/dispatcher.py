"""Getting work from one database and reporting back: when to tick, what to claim, and who runs it."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.db.calls import BATCH
from pg_recurring.agent.db.connection import Disconnected, QueryError
from pg_recurring.agent.db.control import Answer, Control, Wanted
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.runner import HandlerRunner
from pg_recurring.agent.log import Log
from pg_recurring.agent.outbox import Entry
from pg_recurring.agent.poll_timer import PollTimer
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.runner import SqlRunner

_NOTHING = Wanted(0, 0, (), take_sql=False)
_UNREADABLE = "its arguments hold a byte that is not valid text in the database's encoding"


class Dispatcher:
    """It calls `wake` when it has a call to make sooner than it last said. Times are on the monotonic clock."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        applier: Applier,
        handlers: HandlerRunner,
        log: Log,
        wake: Callable[[], None],
    ) -> None:
        self._target = target
        self._settings = settings
        self._applier = applier
        self._handlers = handlers
        self._wake = wake
        self._timer = PollTimer(settings.poll)
        self._retries_rest_until = self._doubt_until = 0.0
        self._release_at = math.inf
        """When to look for attempts whose claim had no answer. It is 0 until that has been done once."""
        self.active = ActiveAttempts(settings, log, self._work_ended)
        self._outbox = self.active.outbox
        self.sql = SqlRunner(self.active, settings, wake)
        self.stopping = False
        self.next_call_at = 0.0
        """As of the last `make_call` that found none due."""

    @property
    def finished(self) -> bool:
        """It has nothing in hand, and is to claim no more."""
        if self.active or self._release_at == 0:
            return False
        return self.stopping or (self._settings.once and self._timer.drained)

    @property
    def has_backlog(self) -> bool:
        return self._timer.backlog

    def stop_claiming(self) -> None:
        self.stopping = True
        self.sql.stop_claiming()
        self._wake()

    def look_for_work(self) -> None:
        self._timer.expect_work()
        self._wake()

    async def make_call(self, control: Control) -> bool:
        """Make the most urgent call. Returns False if none is due."""
        now, claim_at = time.monotonic(), self._claim_at()
        tick = now >= self._timer.tick_at()
        if now >= self._release_at:
            await self._release_unseen(control)
        elif self.sql.wants_control:
            await self.sql.use_control(control)
        elif now >= self._retry_at():
            await self._retry_outcomes(control)
        # Outcomes must not pile up behind claims, but no number of them may hold up a tick.
        elif now >= claim_at and (tick or (self._outbox.new <= BATCH and not self._outbox.hands_back)):
            await self._tick_and_claim(control, tick=tick)
        elif now >= self._record_at(claim_at):
            await self._exchange(control, self._outbox.next_new())
        else:
            self.next_call_at = min(self._release_at, self._retry_at(), claim_at)
            return False
        return True

    def _room(self) -> int:
        return self._settings.concurrency - len(self.active.running)

    def _spare(self) -> int:
        return self.sql.spare_wanted() if self._timer.backlog else 0

    def _claim_at(self) -> float:
        if self.stopping:
            return math.inf
        return 0 if self._spare() else self._timer.claim_at(self._room(), self.active.newest_start)

    def _record_at(self, claim_at: float) -> float:
        """New outcomes go with the next claim if that is only moments away, and otherwise at once."""
        if not self._outbox.new:
            return math.inf
        return claim_at if self._outbox.new <= BATCH and self._timer.is_soon(claim_at) else 0

    def _retry_at(self) -> float:
        return max(self._outbox.retry_at(), self._retries_rest_until)

    async def _retry_outcomes(self, control: Control) -> None:
        """Outcomes that are blocked, however many, get at most half of the connection's time."""
        began = time.monotonic()
        try:
            await self._exchange(control, self._outbox.next_retries())
        finally:
            self._retries_rest_until = 2 * time.monotonic() - began

    async def _exchange(
        self, control: Control, outcomes: list[Entry], wanted: Wanted = _NOTHING, *, tick: bool = False
    ) -> Answer:
        try:
            answer = await control.exchange(self._outbox.calls(outcomes), wanted, tick=tick)
        except (QueryError, Disconnected) as error:
            self._outbox.failed(outcomes, error)
            if wanted.count + wanted.spare:
                # The claim may have been committed, or may still be, until each of its statements has timed out.
                self._release_at = 0
                self._doubt_until = time.monotonic() + self._settings.lease + 4 * self._settings.patience
            raise
        self._outbox.answered(outcomes, answer.refusals)
        if outcomes and not tick:
            self._timer.expect_work()
        return answer

    async def _release_unseen(self, control: Control) -> None:
        """Hand back the attempts that the database gave to this agent, and that never reached it."""
        now = time.monotonic()
        held = [*self.active.running, *self._outbox, *self.sql.held()]
        await control.release_others([*(attempt.token for attempt in held), *self._outbox.left_to_recovery])
        self._release_at = now + self._settings.heartbeat if now < self._doubt_until else math.inf
        self._timer.expect_work()

    def _wanted(self) -> tuple[Wanted, bool]:
        """What to claim, and whether some work must wait: for a hand-back to be recorded, a connection or a file."""
        if self._outbox.hands_back:
            return _NOTHING, True
        handlers, connections = self._applier.claimable(), self.sql.limit()
        processes = self._handlers.room() if handlers is None or handlers else None
        count = min(limit for limit in (self._room(), connections or None, processes or None) if limit is not None)
        wanted = Wanted(count, self._spare(), () if processes == 0 else handlers, take_sql=connections != 0)
        return wanted, 0 in (connections, processes)

    async def _tick_and_claim(self, control: Control, *, tick: bool) -> None:
        definitions = self._applier.in_use
        wanted, held_back = self._wanted()
        if not wanted.count + wanted.spare + tick:
            return
        if tick:
            self._timer.ticking()
        try:
            answer = await self._exchange(control, self._outbox.next_new(), wanted, tick=tick)
        except QueryError:
            self._timer.failed(tick=tick)
            raise
        attempts = answer.attempts
        self._timer.claimed(all_it_could=len(attempts) + len(answer.unreadable) >= wanted.count)
        for attempt in attempts[: wanted.count]:
            self._start(attempt, definitions)
        self.sql.keep_spare(attempts[wanted.count :], got_all=len(attempts) >= wanted.count + wanted.spare)
        for attempt in answer.unreadable:
            self.active.add(attempt)
            self.active.end(attempt, Outcome(Ending.FAILED, error=_UNREADABLE, final=True))
        if tick:
            await self._plan_next_tick(control, found_work=bool(answer.enqueued or attempts), held_back=held_back)

    async def _plan_next_tick(self, control: Control, *, found_work: bool, held_back: bool) -> None:
        """Asks when to tick next. This is a round trip of its own, so that it does not delay the start of the work."""
        await asyncio.sleep(0)
        next_wake = await control.next_wake()
        self._timer.ticked(found_work=found_work, next_wake=next_wake, held_back=held_back)
        if not self._settings.once:
            self.sql.ticked(next_wake)
        elif found_work and not held_back and not self.active:
            # What it enqueued is for other agents. Look again now, rather than at the next due instant.
            self._timer.expect_work()

    def _start(self, attempt: Attempt, definitions: Definitions) -> None:
        if self.stopping:
            attempt.stop(Stop.SHUTDOWN)
        if attempt.details and (name := attempt.details["handler"]) is not None:
            self.active.add(attempt)
            self.active.follow(attempt, lambda: self._handlers.run(attempt, definitions.handler(name), self._target))
        else:
            self.sql.start(attempt)

    def _work_ended(self, outcome: Outcome) -> None:
        """Wakes the loop only if it has something to do sooner: a wake-up costs as much as a small job."""
        self.sql.work_ended(outcome)
        self._timer.expect_work()
        claim_at = self._claim_at()
        if not self.active.running or min(claim_at, self._record_at(claim_at)) < self.next_call_at:
            self._wake()
