"""Serving one database: the loop that ticks, claims, renews and records, and that reconnects."""

from __future__ import annotations

import asyncio
import math
import random
import time

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.alarm import Alarm
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt, Outcome, Stop
from pg_recurring.agent.db.admission import admit
from pg_recurring.agent.db.connection import LOST_TOUCH, Connection, Disconnected, QueryError, text
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.target import Target, is_hopeless, is_standby
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.runner import HandlerRunner
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.poll_timer import PollTimer
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.runner import SqlRunner
from pg_recurring.base.errors import ConnectionFailed, RecurringError

_REGISTER_EVERY = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_REPEAT_WARNING_AFTER = 60


class DatabaseLoop:
    def __init__(
        self,
        name: str,
        target: Target,
        settings: Settings,
        definitions: Definitions,
        handlers: HandlerRunner,
        log: Log,
    ) -> None:
        self._name = name
        self._target = target
        self._settings = settings
        self._handlers = handlers
        self._log = log
        self._applier = Applier(definitions, settings, log)
        self._alarm = Alarm()
        self._poll_timer = PollTimer(settings.poll, settings.concurrency)
        self._server_dsn = ""
        self._active = ActiveAttempts(settings, log, self._work_ended)
        self._sql = SqlRunner(self._active, settings, self._alarm.ring)
        self._heartbeat_at = self._register_at = self._awake_at = 0.0
        self._stopping = self._has_served = False
        self._pause = _FIRST_PAUSE
        self._last_warning = ("", 0.0)
        self.tried = asyncio.Event()
        """Set once the loop is serving, or has started to wait for the server."""

    async def run(self) -> None:
        """Until stopped, or with `once` until nothing is left. Raises RecurringError if it cannot start."""
        try:
            while not (self._stopping and not self._active):
                try:
                    await self._connect_and_serve()
                    return
                except (*LOST_TOUCH, QueryError, RecurringError) as error:
                    if self._settings.once and isinstance(error, ConnectionFailed) and self._is_idle_standby(error):
                        self._log.info("the server is a standby: nothing to do")
                        return
                    await self._back_off(error)
        finally:
            if self._active:
                self._log.warning(f"leaving {len(self._active)} unrecorded: a tick recovers each when its lease ends")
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

    def _is_idle_standby(self, error: ConnectionFailed) -> bool:
        return is_standby(error) and not self._active

    async def _back_off(self, error: Exception) -> None:
        """Wait before connecting again, or raise if that is of no use."""
        if isinstance(error, QueryError):
            transient = error.passing
        elif isinstance(error, ConnectionFailed):
            transient = not is_hopeless(error)
        else:
            transient = isinstance(error, LOST_TOUCH)
        # Once it has served, a changed password or a half-done upgrade should not end the other databases' service.
        if not (transient or self._has_served) or (self._settings.once and self._once_gives_up(error)):
            if isinstance(error, RecurringError):
                raise error
            hint = error.remarks.get("HINT") if isinstance(error, QueryError) else None
            raise RecurringError(str(error), hint) from error
        self.tried.set()
        self._warn_once(f"lost the connection: {error}" if isinstance(error, Disconnected) else _described(error))
        await self._alarm.sleep_until(time.monotonic() + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE, self._settings.heartbeat)

    def _once_gives_up(self, error: Exception) -> bool:
        """With --once, the next agent starts soon. This one waits only to record outcomes, while their leases last."""
        if self._active:
            return time.monotonic() > self._heartbeat_at + self._settings.lease
        return not isinstance(error, Disconnected)

    def _warn_once(self, problem: str) -> None:
        now = time.monotonic()
        if problem != self._last_warning[0] or now > self._last_warning[1] + _REPEAT_WARNING_AFTER:
            self._last_warning = (problem, now)
            self._log.warning(f"{problem}; trying again")

    async def _connect_and_serve(self) -> None:
        conn = await Connection.open(self._target.dsn)
        try:
            control = Control(conn, self._name, self._settings)
            await self._handshake(control)
            while not self._done():
                try:
                    await self._step(control)
                except QueryError as error:
                    if not error.passing:
                        raise
                    self._warn_once(str(error))
            # A timer's agent counts as alive until its next start, or `health` would raise an alarm in between.
            await (
                control.register(self._applier.in_force.handler_names) if self._settings.once else control.unregister()
            )
        finally:
            conn.on_event = None
            conn.close()

    async def _handshake(self, control: Control) -> None:
        conn = control.conn
        await admit(control)
        # A pooler makes up the process id that it tells its clients.
        backend = int(text((await control.call("SELECT pg_backend_pid()"))[-1]))
        behind_pooler = backend != conn.info.backend_pid
        self._server_dsn = self._target.pinned(conn)
        self._sql.connected(self._server_dsn, behind_pooler=behind_pooler)
        if not behind_pooler:
            await control.call("LISTEN pg_recurring")
        if not self._has_served:
            await self._applier.apply(self._server_dsn)
        await control.register(self._applier.in_force.handler_names)
        info = conn.info
        polling = ", through a pooler: polling, with no NOTIFY" if behind_pooler else ""
        self._log.info(f"connected to {info.dbname} on {info.host}:{info.port} as {info.user}{polling}")
        conn.on_event = self._notified
        self._has_served = True
        self._register_at = time.monotonic() + _REGISTER_EVERY
        self._notified()
        self.tried.set()

    def _done(self) -> bool:
        return not self._active and (self._stopping or (self._settings.once and self._poll_timer.drained))

    async def _step(self, control: Control) -> None:
        """Do the most urgent thing. Heartbeats and outcomes come before a tick, which would take them for lost."""
        now = time.monotonic()
        control.conn.check_open()
        if self._active and now >= self._heartbeat_at:
            self._heartbeat_at = now + self._settings.heartbeat
            await self._active.renew(control)
        elif now >= self._active.record_at():
            await self._active.record(control)
            self._poll_timer.expect_work()
        elif now >= self._register_at:
            await admit(control)
            await control.register(self._applier.in_force.handler_names)
            self._register_at = now + _REGISTER_EVERY
        elif self._applier.wanted and not self._applier.busy:
            self._applier.start(self._server_dsn, self._reloaded)
        elif self._sql.wants_control:
            await self._sql.use_control(control)
        elif now >= self._claim_at():
            await self._tick_and_claim(control, tick=now >= self._poll_timer.tick_at())
        else:
            self._pause, self._last_warning = _FIRST_PAUSE, ("", 0.0)
            heartbeat_at = self._heartbeat_at if self._active else math.inf
            self._awake_at = min(heartbeat_at, self._active.record_at(), self._register_at, self._claim_at())
            await self._alarm.sleep_until(self._awake_at, precisely=not self._poll_timer.backlog)

    def _room(self) -> int:
        return self._settings.concurrency - len(self._active.running)

    def _claim_at(self) -> float:
        if self._stopping:
            return math.inf
        return 0 if self._spare() else self._poll_timer.claim_at(self._room())

    def _spare(self) -> int:
        return self._sql.spare_wanted() if self._poll_timer.backlog else 0

    async def _tick_and_claim(self, control: Control, *, tick: bool) -> None:
        timer, definitions = self._poll_timer, self._applier.in_force
        room, connections = self._room(), self._sql.limit()
        count, spare = min(room, connections or room), self._spare()
        if not count + spare + tick:
            return
        if not self._active:
            self._heartbeat_at = time.monotonic() + self._settings.heartbeat
        if tick:
            timer.ticking()
        # While new jobs are being applied, the handlers that go with them are not in force yet.
        handlers = () if self._applier.busy else definitions.handler_names
        try:
            enqueued, attempts = await control.claim(count, spare, handlers, take_sql=connections != 0, tick=tick)
        except QueryError:
            timer.failed(tick=tick)
            raise
        timer.claimed(all_it_could=len(attempts) >= count)
        for attempt in attempts[:count]:
            if self._stopping:
                attempt.stop(Stop.SHUTDOWN)
            self._start(attempt, definitions)
        self._sql.keep_spare(attempts[count:], got_all=len(attempts) >= count + spare)
        if tick:
            await self._plan_next_tick(control, found_work=bool(enqueued or attempts), left_sql=connections == 0)

    async def _plan_next_tick(self, control: Control, *, found_work: bool, left_sql: bool) -> None:
        """Asks when to tick next. This is a round trip of its own, so that it does not delay the start of the work."""
        await asyncio.sleep(0)
        next_wake = await control.next_wake()
        if left_sql:
            found_work, next_wake = True, min(next_wake, self._sql.refused_until - time.monotonic())
        self._poll_timer.ticked(found_work=found_work, next_wake=next_wake)
        if not self._settings.once:
            self._sql.ticked(next_wake)
        elif found_work and not left_sql and not self._active:
            # What it enqueued is for other agents. Look again now, rather than at the next due instant.
            self._poll_timer.expect_work()

    def _start(self, attempt: Attempt, definitions: Definitions) -> None:
        if attempt.details and (name := attempt.details["handler"]) is not None:
            self._active.add(attempt)
            self._active.follow(attempt, lambda: self._handlers.run(attempt, definitions.handler(name), self._target))
        else:
            self._sql.start(attempt)

    def _reloaded(self) -> None:
        self._register_at = 0
        self._look_for_work()

    def _work_ended(self, outcome: Outcome) -> None:
        """Wakes the loop only if it has something to do sooner: a wake-up costs as much as a small job."""
        self._sql.work_ended(outcome)
        self._poll_timer.expect_work()
        if not self._active.running or min(self._claim_at(), self._active.record_at()) < self._awake_at:
            self._alarm.ring()

    def _look_for_work(self) -> None:
        self._poll_timer.expect_work()
        self._alarm.ring()

    def _notified(self) -> None:
        """A NOTIFY means new work or a cancelled run. Only a heartbeat tells which run, so one is sent soon."""
        self._heartbeat_at = min(self._heartbeat_at, time.monotonic() + 0.05)
        self._look_for_work()


def _described(error: Exception) -> str:
    """A server that is away needs no hint on how to name a database."""
    return str(error) if isinstance(error, ConnectionFailed) else with_hint(error)
