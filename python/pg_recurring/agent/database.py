"""Serving one database: the loop that connects, renews leases and checks in, and lets the dispatcher work."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from pg_recurring.agent.alarm import Alarm
from pg_recurring.agent.applier import Applier
from pg_recurring.agent.back_off import BackOff
from pg_recurring.agent.db.admission import NotLetIn, admit
from pg_recurring.agent.db.connection import LOST_TOUCH, QueryError
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.target import Rejected, Server, Standby, Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.dispatcher import Dispatcher
from pg_recurring.agent.log import Log
from pg_recurring.agent.outcome import Stop
from pg_recurring.agent.resources import Resources
from pg_recurring.base.errors import NotInstalled, RecurringError

_ADMIT_EVERY = 30
# In seconds: the least time for which an idle database gives up its connection. A new one costs about as much.
_WORTH_LEAVING = 0.05


class Database:
    """All of its calls share one connection, so each is short, and `_step` always makes the most urgent one next."""

    def __init__(
        self,
        name: str,
        target: Target,
        others: list[str],
        definitions: Definitions,
        shared: Resources,
        log: Log,
        all_stuck: Callable[[], bool],
    ) -> None:
        """`others` are the connection strings of the agent's other databases, which its handlers must not see."""
        self._name = name
        self._target = target
        self._settings = settings = shared.settings
        self._applier = Applier(name, definitions, settings, log)
        self._newest = definitions
        self._visits = shared.visits
        self._installation: str | None = None
        self._announced = False
        self._alarm = Alarm()
        self._dispatcher = Dispatcher(target, others, self._applier, shared, log, self._alarm.ring)
        self._active = self._dispatcher.active
        # When each duty is next due, on the monotonic clock.
        self._heartbeat_at = self._output_at = self._check_in_at = self._admit_at = 0.0
        self.log = log
        self.back_off = BackOff(settings, log, all_stuck)
        self.tried = asyncio.Event()
        """Set once the loop is serving, or has started to wait for the server."""

    async def run(self) -> None:
        """Until stopped, or with `once` until nothing is left. Raises RecurringError if it gives up."""
        try:
            while True:
                try:
                    async with self._visits:
                        if await self._connect_and_serve():
                            return
                    await self._stay_away()
                except (*LOST_TOUCH, QueryError, RecurringError) as error:
                    if self._settings.once and isinstance(error, Standby) and not self._active:
                        self.log.info("the server is a standby: nothing to do")
                        return
                    is_gone = isinstance(error, Rejected | NotInstalled | NotLetIn)
                    if is_gone and self._settings.all_databases and self.idle:
                        raise
                    await self._pause_after(error)
                    if self._dispatcher.finished:
                        return
        finally:
            if self._active:
                self.log.warning(f"leaving {len(self._active)} unrecorded: a tick recovers each when its lease ends")
            await self._dispatcher.abandon()

    def stop_claiming(self) -> None:
        self._dispatcher.stop_claiming()

    def stop_work(self) -> None:
        self._active.stop_all(Stop.SHUTDOWN)

    @property
    def running(self) -> int:
        return len(self._active.running)

    @property
    def idle(self) -> bool:
        return self._dispatcher.idle

    def redefine(self, definitions: Definitions) -> None:
        self._newest = definitions
        self._applier.want(definitions)
        self._alarm.ring()

    @property
    def stopping(self) -> bool:
        return self._dispatcher.stopping

    async def _connect_and_serve(self) -> bool:
        """Returns True when all is done, and False at the end of a visit."""
        conn, server = await self._target.connect()
        self._dispatcher.connected(server)
        visit_is_over = False
        try:
            control = Control(conn, self._name, self._settings)
            await self._handshake(control, server)
            while not self._dispatcher.finished:
                try:
                    await self._step(control)
                except QueryError as error:
                    if not error.passing:
                        raise
                    self.back_off.report(error)
                if visit_is_over := self._may_leave():
                    return False
            await self._applier.finish()
            await control.unregister()
            if not (self._applier.has_applied or self._dispatcher.stopping):
                raise RecurringError("the work is done, but the jobs could not be applied")
            return True
        finally:
            conn.close()
            self._dispatcher.disconnected(on_purpose=visit_is_over)

    def _may_leave(self) -> bool:
        """With --all-databases, a database that has nothing to do holds no connection."""
        is_idle = self._settings.all_databases and self.idle and not self._applier.is_at_work
        return is_idle and self._next_visit_at() > time.monotonic() + _WORTH_LEAVING

    def _next_visit_at(self) -> float:
        return min(self._dispatcher.due_at, self._apply_at())

    async def _stay_away(self) -> None:
        self.back_off.reset()
        while (visit_at := self._next_visit_at()) > time.monotonic():
            await self._alarm.sleep_until(visit_at)

    async def _pause_after(self, error: Exception) -> None:
        self._announced = False
        self._dispatcher.share.set_waiting(False)
        leases_last = time.monotonic() < self._heartbeat_at + self._settings.lease
        pause = self.back_off.pause_after(error, outcomes_wait=bool(self._active) and leases_last)
        self.tried.set()
        await self._alarm.sleep_until(time.monotonic() + pause)

    async def _handshake(self, control: Control, server: Server) -> None:
        role = await self._admit(control)
        if not server.behind_pooler:
            await control.call("LISTEN pg_recurring")
        if not self.back_off.has_served:
            await self._applier.apply_first(server.dsn, control)
        await self._check_in(control)
        if not self._announced:
            info = control.conn.info
            polling = ", through a pooler: polling, with no NOTIFY" if server.behind_pooler else ""
            self.log.info(f"connected to {info.dbname} on {info.host}:{info.port} as {role}{polling}")
            self._announced = True
        self.back_off.connected()
        self._notified()
        self.tried.set()

    async def _step(self, control: Control) -> None:
        """Leases come first, because a tick would take an attempt for lost whose lease ran out during an outage."""
        if control.conn.poll():
            self._notified()
        control.conn.check_open()
        now = time.monotonic()
        if not self._active:
            self._heartbeat_at = self._output_at = now + self._settings.heartbeat
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + self._settings.heartbeat
            await self._active.renew(control)
        elif now >= self._admit_at:
            await self._admit(control)
        elif now >= self._check_in_at:
            await self._check_in(control)
        elif now >= self._apply_at():
            self._applier.start(self._dispatcher.server.dsn, control, self._applied)
        elif not (await self._dispatcher.make_call(control) or self._may_leave()):
            await self._sleep(control)
        # This takes turns with the other calls, so that a stream of claims and a flood of output both get through.
        if now >= self._output_at and await self._active.send_output(control):
            self._output_at = now + self._settings.heartbeat

    async def _sleep(self, control: Control) -> None:
        self.back_off.reset()
        call_at = self._dispatcher.next_call_at
        upkeep_at = min(self._admit_at, self._check_in_at, self._apply_at())
        if self._active:
            upkeep_at = min(upkeep_at, self._heartbeat_at, self._output_at)
        precisely = call_at <= upkeep_at and not self._dispatcher.has_backlog
        with control.conn.watched(self._alarm.ring):
            await self._alarm.sleep_until(min(call_at, upkeep_at), precisely=precisely)

    async def _admit(self, control: Control) -> str:
        role, installation = await admit(control, self._target.role, trust_roles=self._settings.trust_roles)
        if self._installation not in (None, installation):
            # The database was dropped and made again under its name, so it lacks the files' jobs.
            self._applier.want(self._newest)
        self._installation, self._admit_at = installation, time.monotonic() + _ADMIT_EVERY
        return role

    async def _check_in(self, control: Control) -> None:
        try:
            self._applier.take_over = await control.check_in(self._applier.in_use.handler_names)
        finally:
            # Counted from the answer, so that after a stall the other agents have a whole interval to check in.
            self._check_in_at = time.monotonic() + self._settings.check_in

    def _apply_at(self) -> float:
        return math.inf if self._dispatcher.stopping else self._applier.due_at

    def _applied(self) -> None:
        self._check_in_at = 0
        self._dispatcher.look_for_work()

    def _notified(self) -> None:
        """A NOTIFY means new work or a cancelled run. Only a heartbeat tells which run, so one is sent soon."""
        self._heartbeat_at = min(self._heartbeat_at, time.monotonic() + 0.05)
        self._dispatcher.look_for_work()
