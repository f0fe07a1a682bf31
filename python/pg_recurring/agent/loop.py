"""Serving one database: the loop that ticks, claims, renews and records, and that reconnects."""

from __future__ import annotations

import asyncio
import math
import random
import time

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.alarm import Alarm
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.db.admission import admit
from pg_recurring.agent.db.connection import LOST_TOUCH, Connection, Disconnected, QueryError, text
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.db.target import Target, is_hopeless, is_standby
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Launcher
from pg_recurring.agent.handlers.work import HandlerWork
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.poll_timer import PollTimer
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.batch import SqlBatch
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.work import SqlWork
from pg_recurring.base.errors import ConnectionFailed, RecurringError

_REGISTER_EVERY = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_REPEAT_COMPLAINT_AFTER = 60


class DatabaseLoop:
    def __init__(
        self,
        name: str,
        target: Target,
        settings: Settings,
        definitions: Definitions,
        launcher: Launcher,
        keeper: Keeper,
        log: Log,
    ) -> None:
        self._name = name
        self._target = target
        self._settings = settings
        self._launcher = launcher
        self._keeper = keeper
        self._log = log
        self._applier = Applier(definitions, settings, log)
        self._alarm = Alarm()
        self._poll_timer = PollTimer(settings.poll, settings.concurrency)
        self._pool = Pool()
        self._active = ActiveAttempts(settings, log, self._work_ended)
        self._prefetch = Prefetch(self._hand_back)
        self._heartbeat_at = self._register_at = self._awake_at = 0.0
        self._stopping = self._has_served = False
        self._pause = _FIRST_PAUSE
        self._complaint = ("", 0.0)
        self.tried = asyncio.Event()
        """Set once it works, or has started to wait for the server."""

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
            self._pool.close()
            await self._active.abandon()

    def stop_claiming(self) -> None:
        self._stopping = True
        self._prefetch.clear()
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
            passing = error.passing
        else:
            passing = isinstance(error, LOST_TOUCH) and not (isinstance(error, ConnectionFailed) and is_hopeless(error))
        # Once it has served, a changed password or a half-done upgrade should not end the other databases' service.
        if not (passing or self._has_served) or (self._settings.once and self._once_gives_up(error)):
            if isinstance(error, RecurringError):
                raise error
            hint = error.remarks.get("HINT") if isinstance(error, QueryError) else None
            raise RecurringError(str(error), hint) from error
        self.tried.set()
        self._complain(f"lost the connection: {error}" if isinstance(error, Disconnected) else _described(error))
        await self._alarm.sleep_until(time.monotonic() + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE, self._settings.heartbeat)

    def _once_gives_up(self, error: Exception) -> bool:
        """A timer starts another soon. Only outcomes in hand are worth waiting for, while their lease lasts."""
        if self._active:
            return time.monotonic() > self._heartbeat_at + self._settings.lease
        return not isinstance(error, Disconnected)

    def _complain(self, problem: str) -> None:
        now = time.monotonic()
        if problem != self._complaint[0] or now > self._complaint[1] + _REPEAT_COMPLAINT_AFTER:
            self._complaint = (problem, now)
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
                    self._complain(str(error))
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
        self._pool.point_at(self._target.pinned(conn), behind_pooler=backend != conn.info.backend_pid)
        if not self._pool.behind_pooler:
            await control.call("LISTEN pg_recurring")
        if not self._has_served:
            await self._applier.apply(self._pool.dsn)
        await control.register(self._applier.in_force.handler_names)
        info = conn.info
        polling = ", through a pooler: polling, with no NOTIFY" if self._pool.behind_pooler else ""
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
            self._poll_timer.stir()
        elif now >= self._register_at:
            await admit(control)
            await control.register(self._applier.in_force.handler_names)
            self._register_at = now + _REGISTER_EVERY
        elif self._applier.wanted and not self._applier.busy:
            self._applier.start(self._pool.dsn, self._reloaded)
        elif now >= self._claim_at():
            await self._tick_and_claim(control, tick=now >= self._poll_timer.tick_at())
        else:
            self._pause, self._complaint = _FIRST_PAUSE, ("", 0.0)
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
        return self._prefetch.wanted() if self._poll_timer.backlog and self._pool.limit() is None else 0

    async def _tick_and_claim(self, control: Control, *, tick: bool) -> None:
        pace, definitions = self._poll_timer, self._applier.in_force
        room, connections = self._room(), self._pool.limit()
        count, spare = min(room, connections or room), self._spare()
        if not count + spare + tick:
            return
        if not self._active:
            self._heartbeat_at = time.monotonic() + self._settings.heartbeat
        if tick:
            pace.ticking()
        # While new jobs are being applied, the handlers that go with them are not in force yet.
        handlers = () if self._applier.busy else definitions.handler_names
        try:
            enqueued, attempts = await control.claim(count, spare, handlers, take_sql=connections != 0, tick=tick)
        except QueryError:
            pace.failed(tick=tick)
            raise
        pace.claimed(all_it_could=len(attempts) >= count)
        if len(attempts) < count + spare:
            self._prefetch.ran_dry()
        self._prefetch.put(attempts[count:])
        for attempt in attempts[:count]:
            if self._stopping:
                attempt.stop(Stop.SHUTDOWN)
            self._start(attempt, definitions)
        self._start_prefetched()
        if tick:
            await self._plan_next_tick(control, found_work=bool(enqueued or attempts), left_sql=connections == 0)

    async def _plan_next_tick(self, control: Control, *, found_work: bool, left_sql: bool) -> None:
        """In a round trip of its own, after the work has started."""
        await asyncio.sleep(0)
        next_wake = await control.next_wake()
        if left_sql:
            found_work, next_wake = True, min(next_wake, self._pool.refused_until - time.monotonic())
        self._poll_timer.ticked(found_work=found_work, next_wake=next_wake)
        if not self._settings.once:
            self._pool.tend()
        elif found_work and not left_sql and not self._active:
            # What it enqueued is for other agents. Look again now, rather than at the next due instant.
            self._poll_timer.stir()

    def _start(self, attempt: Attempt, definitions: Definitions) -> None:
        self._active.add(attempt)
        if attempt.details and (name := attempt.details["handler"]) is not None:
            self._active.follow(attempt, lambda: self._run_handler(attempt, name, definitions))
        else:
            SqlWork(attempt, self._active, self._pool, self._settings).start()

    def _start_prefetched(self) -> None:
        if self._stopping:
            self._prefetch.clear()
        while self._prefetch and self._room() > 0:
            attempt = self._prefetch.take()
            if attempt.may_work() and (conn := self._pool.take()):
                self._active.add(attempt)
                series = SqlBatch(attempt, self._active, self._pool, self._settings)
                series.start_with(conn, self._prefetch.take_share(self._settings.concurrency), self._prefetch)
            else:
                self._start(attempt, self._applier.in_force)

    def _hand_back(self, attempt: Attempt) -> None:
        self._active.hand_back(attempt)
        self._alarm.ring()

    async def _run_handler(self, attempt: Attempt, name: str, definitions: Definitions) -> Outcome:
        handler = definitions.handler(name)
        launch = self._launcher.prepare(handler, attempt)
        return await HandlerWork(attempt, handler, launch, self._keeper, self._settings.kill_delay).run()

    def _reloaded(self) -> None:
        self._register_at = 0
        self._stir()

    def _work_ended(self, outcome: Outcome) -> None:
        """In a burst most ends change no plan, and waking the loop for each would cost as much as the job."""
        if outcome.ending is Ending.EXECUTED:
            self._prefetch.job_ended()
        self._start_prefetched()
        self._poll_timer.stir()
        if not self._active.running or min(self._claim_at(), self._active.record_at()) < self._awake_at:
            self._alarm.ring()

    def _stir(self) -> None:
        self._poll_timer.stir()
        self._alarm.ring()

    def _notified(self) -> None:
        """It may be about a cancelled run, which a heartbeat will name."""
        self._heartbeat_at = min(self._heartbeat_at, time.monotonic() + 0.05)
        self._stir()


def _described(error: Exception) -> str:
    """A server that is away needs no hint on how to name a database."""
    return str(error) if isinstance(error, ConnectionFailed) else with_hint(error)
