"""Serving one database: the loop that ticks, claims, renews and records, and that reconnects."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.alarm import Alarm
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.back_off import BackOff
from pg_recurring.agent.db.admission import admit
from pg_recurring.agent.db.calls import BATCH
from pg_recurring.agent.db.connection import LOST_TOUCH, Disconnected, QueryError
from pg_recurring.agent.db.control import Answer, Control, Wanted
from pg_recurring.agent.db.target import Primary, Standby, Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.runner import HandlerRunner
from pg_recurring.agent.log import Log
from pg_recurring.agent.outbox import Entry
from pg_recurring.agent.poll_timer import PollTimer
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.runner import SqlRunner
from pg_recurring.base.errors import RecurringError

_ADMIT_EVERY = 30
_LOOK_FOR_ROOM_EVERY = 1
_NOTHING = Wanted(0, 0, (), take_sql=False)
_UNREADABLE = "its arguments hold a byte that is not valid text in the database's encoding"


class DatabaseLoop:
    """All of its calls share one connection, so each is short, and `_step` always makes the most urgent one next."""

    def __init__(
        self,
        name: str,
        target: Target,
        settings: Settings,
        definitions: Definitions,
        handlers: HandlerRunner,
        log: Log,
        all_stuck: Callable[[], bool],
    ) -> None:
        self._name = name
        self._target = target
        self._settings = settings
        self._handlers = handlers
        self._applier = Applier(name, definitions, settings, log)
        self._alarm = Alarm()
        self._poll_timer = PollTimer(settings.poll, settings.concurrency)
        self._active = ActiveAttempts(settings, log, self._work_ended)
        self._outbox = self._active.outbox
        self._sql = SqlRunner(self._active, settings, self._alarm.ring)
        self._server_dsn = ""
        self._stopping = False
        # When each duty is next due, on the monotonic clock.
        self._heartbeat_at = self._output_at = self._check_in_at = self._admit_at = self._retry_at = 0.0
        self._release_at = math.inf
        self._awake_at = self._doubt_until = 0.0
        self.log = log
        self.back_off = BackOff(settings, log, all_stuck)
        self.tried = asyncio.Event()
        """Set once the loop is serving, or has started to wait for the server."""

    async def run(self) -> None:
        """Until stopped, or with `once` until nothing is left. Raises RecurringError if it gives up."""
        try:
            while not (self._stopping and not self._active):
                try:
                    await self._connect_and_serve()
                    return
                except (*LOST_TOUCH, QueryError, RecurringError) as error:
                    if self._settings.once and isinstance(error, Standby) and not self._active:
                        self.log.info("the server is a standby: nothing to do")
                        return
                    leases_last = time.monotonic() < self._heartbeat_at + self._settings.lease
                    pause = self.back_off.pause_after(error, outcomes_wait=bool(self._active) and leases_last)
                self.tried.set()
                await self._alarm.sleep_until(time.monotonic() + pause)
        finally:
            if self._active:
                self.log.warning(f"leaving {len(self._active)} unrecorded: a tick recovers each when its lease ends")
            self._sql.close()
            await self._active.abandon()

    def stop_claiming(self) -> None:
        self._stopping = True
        self._sql.stop_claiming()
        self._alarm.ring()

    def stop_work(self) -> None:
        self._active.stop_all(Stop.SHUTDOWN)

    @property
    def running(self) -> int:
        return len(self._active.running)

    @property
    def idle(self) -> bool:
        return not self._active

    def redefine(self, definitions: Definitions) -> None:
        self._applier.wanted = definitions
        self._alarm.ring()

    async def _connect_and_serve(self) -> None:
        primary = await self._target.connect()
        try:
            control = Control(primary.conn, self._name, self._settings)
            await self._handshake(control, primary)
            while not self._done():
                try:
                    await self._step(control)
                except QueryError as error:
                    if not error.passing:
                        raise
                    self.back_off.report(error)
            if self._release_at < math.inf:
                await self._release_unseen(control)
            await control.unregister()
        finally:
            primary.conn.on_event = None
            primary.conn.close()

    async def _handshake(self, control: Control, primary: Primary) -> None:
        role = await self._admit(control)
        self._server_dsn = primary.dsn
        self._sql.connected(primary.dsn, behind_pooler=primary.behind_pooler)
        if not primary.behind_pooler:
            await control.call("LISTEN pg_recurring")
        if not self.back_off.has_served:
            await self._applier.apply(primary.dsn, control)
        await self._check_in(control)
        info = primary.conn.info
        polling = ", through a pooler: polling, with no NOTIFY" if primary.behind_pooler else ""
        self.log.info(f"connected to {info.dbname} on {info.host}:{info.port} as {role}{polling}")
        primary.conn.on_event = self._notified
        self.back_off.connected()
        self._notified()
        self.tried.set()

    def _done(self) -> bool:
        return not self._active and (self._stopping or (self._settings.once and self._poll_timer.drained))

    async def _step(self, control: Control) -> None:
        """Leases come first, because a tick would take an attempt for lost whose lease ran out during an outage."""
        now, claim_at = time.monotonic(), self._claim_at()
        control.conn.check_open()
        if now >= self._heartbeat_at and self._active:
            self._heartbeat_at = now + self._settings.heartbeat
            await self._active.renew(control)
        elif now >= self._release_at:
            await self._release_unseen(control)
        elif now >= self._admit_at:
            await self._admit(control)
        elif now >= self._check_in_at:
            await self._check_in(control)
        elif self._applier.has_work:
            self._applier.start(self._server_dsn, control, self._reloaded)
        elif self._sql.wants_control:
            await self._sql.use_control(control)
        elif now >= self._retry_due():
            await self._retry_outcomes(control)
        elif now >= claim_at and (now >= self._poll_timer.tick_at() or self._outbox.new <= BATCH):
            await self._tick_and_claim(control, tick=now >= self._poll_timer.tick_at())
        elif now >= self._record_at(claim_at):
            await self._exchange(control, self._outbox.next_new())
        else:
            await self._sleep(claim_at)
        # This takes turns with the other calls, so that a stream of claims and a flood of output both get through.
        if now >= self._output_at and self._active.running and await self._active.send_output(control):
            self._output_at = now + self._settings.heartbeat

    async def _sleep(self, claim_at: float) -> None:
        self.back_off.reset()
        self._awake_at = min(
            self._heartbeat_at if self._active else math.inf,
            self._output_at if self._active.running else math.inf,
            self._release_at,
            self._admit_at,
            self._check_in_at,
            self._retry_due(),
            claim_at,
        )
        await self._alarm.sleep_until(
            self._awake_at, precisely=self._awake_at == claim_at and not self._poll_timer.backlog
        )

    async def _admit(self, control: Control) -> str:
        role = await admit(control, self._target.role)
        self._admit_at = time.monotonic() + _ADMIT_EVERY
        return role

    async def _check_in(self, control: Control) -> None:
        self._check_in_at = time.monotonic() + self._settings.check_in
        if await control.check_in(self._applier.in_use.handler_names) and not self._stopping:
            self._applier.take_over = True

    def _room(self) -> int:
        return self._settings.concurrency - len(self._active.running)

    def _claim_at(self) -> float:
        if self._stopping:
            return math.inf
        return 0 if self._spare() else self._poll_timer.claim_at(self._room())

    def _record_at(self, claim_at: float) -> float:
        """While runs wait for room, the next claim is a few milliseconds away, and takes the outcomes with it."""
        if not self._outbox.new:
            return math.inf
        return claim_at if self._outbox.new <= BATCH and self._poll_timer.is_soon(claim_at) else 0

    def _retry_due(self) -> float:
        return max(self._outbox.retry_at(), self._retry_at)

    def _spare(self) -> int:
        return self._sql.spare_wanted() if self._poll_timer.backlog else 0

    async def _retry_outcomes(self, control: Control) -> None:
        """Outcomes that are blocked, however many, get at most half of the connection's time."""
        began = time.monotonic()
        try:
            await self._exchange(control, self._outbox.next_retries())
        finally:
            self._retry_at = 2 * time.monotonic() - began

    async def _exchange(
        self, control: Control, outcomes: list[Entry], wanted: Wanted = _NOTHING, *, tick: bool = False
    ) -> Answer:
        try:
            answer = await control.exchange(self._outbox.calls(outcomes), wanted, tick=tick)
        except (QueryError, Disconnected) as error:
            self._outbox.failed(outcomes, error)
            if wanted.count + wanted.spare:
                self._doubt_claim()
            raise
        self._outbox.answered(outcomes, answer.refusals)
        if outcomes and not tick:
            self._poll_timer.expect_work()
        return answer

    def _doubt_claim(self) -> None:
        """A claim without an answer may have been committed, or may still be: each of its statements has a timeout."""
        self._release_at = time.monotonic()
        self._doubt_until = self._release_at + self._settings.lease + 4 * self._settings.patience

    async def _release_unseen(self, control: Control) -> None:
        """Hand back the attempts that the database gave to this agent, and that never reached it."""
        now = time.monotonic()
        self._release_at = now + self._settings.heartbeat
        held = [*self._active.running, *self._outbox, *self._sql.held()]
        await control.release_others([*(attempt.token for attempt in held), *self._outbox.left_to_recovery])
        if now > self._doubt_until:
            self._release_at = math.inf
        self._poll_timer.expect_work()

    def _wanted(self) -> tuple[Wanted, bool]:
        """What to claim, and whether a lack of connections or open files rules out a kind of work for now."""
        handlers, connections = self._applier.claimable(), self._sql.limit()
        processes = None if handlers is not None and not handlers else self._handlers.room()
        count = min(limit for limit in (self._room(), connections or None, processes or None) if limit is not None)
        wanted = Wanted(count, self._spare(), () if processes == 0 else handlers, take_sql=connections != 0)
        return wanted, 0 in (connections, processes)

    async def _tick_and_claim(self, control: Control, *, tick: bool) -> None:
        timer, definitions = self._poll_timer, self._applier.in_use
        wanted, held_back = self._wanted()
        if not wanted.count + wanted.spare + tick:
            return
        if not self._active:
            self._heartbeat_at = self._output_at = time.monotonic() + self._settings.heartbeat
        if tick:
            timer.ticking()
        try:
            answer = await self._exchange(control, self._outbox.next_new(), wanted, tick=tick)
        except QueryError:
            timer.failed(tick=tick)
            raise
        attempts = answer.attempts
        timer.claimed(all_it_could=len(attempts) >= wanted.count)
        for attempt in attempts[: wanted.count]:
            self._start(attempt, definitions)
        self._sql.keep_spare(attempts[wanted.count :], got_all=len(attempts) >= wanted.count + wanted.spare)
        for attempt in answer.unreadable:
            self._active.add(attempt)
            self._active.end(attempt, Outcome(Ending.FAILED, error=_UNREADABLE, final=True))
        if tick:
            await self._plan_next_tick(control, found_work=bool(answer.enqueued or attempts), held_back=held_back)

    async def _plan_next_tick(self, control: Control, *, found_work: bool, held_back: bool) -> None:
        """Asks when to tick next. This is a round trip of its own, so that it does not delay the start of the work."""
        await asyncio.sleep(0)
        next_wake = await control.next_wake()
        if held_back:
            found_work, next_wake = True, min(next_wake, _LOOK_FOR_ROOM_EVERY)
        self._poll_timer.ticked(found_work=found_work, next_wake=next_wake)
        if not self._settings.once:
            self._sql.ticked(next_wake)
        elif found_work and not held_back and not self._active:
            # What it enqueued is for other agents. Look again now, rather than at the next due instant.
            self._poll_timer.expect_work()

    def _start(self, attempt: Attempt, definitions: Definitions) -> None:
        if self._stopping:
            attempt.stop(Stop.SHUTDOWN)
        if attempt.details and (name := attempt.details["handler"]) is not None:
            self._active.add(attempt)
            self._active.follow(attempt, lambda: self._handlers.run(attempt, definitions.handler(name), self._target))
        else:
            self._sql.start(attempt)

    def _reloaded(self) -> None:
        self._check_in_at = 0
        self._look_for_work()

    def _work_ended(self, outcome: Outcome) -> None:
        """Wakes the loop only if it has something to do sooner: a wake-up costs as much as a small job."""
        self._sql.work_ended(outcome)
        self._poll_timer.expect_work()
        claim_at = self._claim_at()
        if not self._active.running or min(claim_at, self._record_at(claim_at)) < self._awake_at:
            self._alarm.ring()

    def _look_for_work(self) -> None:
        self._poll_timer.expect_work()
        self._alarm.ring()

    def _notified(self) -> None:
        """A NOTIFY means new work or a cancelled run. Only a heartbeat tells which run, so one is sent soon."""
        self._heartbeat_at = min(self._heartbeat_at, time.monotonic() + 0.05)
        self._look_for_work()
