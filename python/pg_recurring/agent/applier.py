"""Which definitions an agent uses in one database, and the change to new ones."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from psycopg.errors import LockNotAvailable

from pg_recurring.agent.db.connection import LOST_TOUCH
from pg_recurring.agent.db.control import Control, Handlers
from pg_recurring.agent.definitions import Applied, Definitions
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.threads import in_thread


class Applier:
    """After a reload, the new handlers are used only once the database has been offered the jobs that go with them."""

    def __init__(self, agent: str, definitions: Definitions, settings: Settings, log: Log) -> None:
        self._agent = agent
        self._settings = settings
        self._log = log
        self._wanted: Definitions | None = definitions
        self._task: asyncio.Task[None] | None = None
        self._retry_at = 0.0
        self._has_offered = False
        self._last_problem = ""
        self.in_use = definitions
        self.has_applied = False
        self.take_over = False
        """The database says that the definitions in use are now the newest that any live agent has."""

    def want(self, definitions: Definitions) -> None:
        self._wanted, self._retry_at, self._last_problem = definitions, 0, ""

    @property
    def due_at(self) -> float:
        """When to call `start`, on the monotonic clock."""
        return self._retry_at if self._task is None and (self._wanted or self.take_over) else math.inf

    @property
    def is_at_work(self) -> bool:
        return self._task is not None

    def claimable(self) -> Handlers:
        """While new definitions are being applied, only the handlers that they leave as they are."""
        if self._task and self._wanted and self._wanted is not self.in_use:
            return self.in_use.handlers_shared_with(self._wanted)
        return self.in_use.handler_names

    async def apply_first(self, dsn: str, control: Control) -> None:
        """Raises what the database refuses. If a lock is in the way, the agent serves, and `start` tries again."""
        try:
            await self._apply(dsn, control)
        except LockNotAvailable as error:
            self._try_later(error)

    def start(self, dsn: str, control: Control, on_done: Callable[[], None]) -> None:
        """Apply beside the database's loop, which must go on with its heartbeats."""

        async def work() -> None:
            await (self._reload(dsn, control) if self._wanted else self._take_over(dsn, control))
            self._task = None
            on_done()

        self._task = asyncio.create_task(work())

    async def finish(self) -> None:
        """Wait for an apply that is under way. It ends with a check-in, which must not follow the agent's sign-off."""
        if self._task:
            await self._task

    async def _apply(self, dsn: str, control: Control) -> None:
        """Offer the wanted definitions, and use them from then on."""
        if not (wanted := self._wanted):
            return
        # Definitions without jobs are offered too if they replace some, so that the agent no longer counts for those.
        if self._settings.apply and (wanted.has_jobs or self._has_offered):
            applied = await self._offer(wanted, dsn, control, taking_over=False)
            self._has_offered = True
            for source in applied.passed_over:
                self._log.warning(
                    f'leaving the jobs of "{source}" as they are, because a newer version is in force; '
                    "this one is applied when the newer one's agents are gone, or by pg-recurring apply"
                )
            if applied.changes or not applied.passed_over:
                self._log.info(f"applied the jobs: {applied.summary}")
        if wanted.handler_options:
            await in_thread(lambda: wanted.check_timeouts(dsn))
        if wanted is not self.in_use:
            self._log.info("reloaded the configuration")
        self.in_use, self.has_applied = wanted, True
        self._no_longer_want(wanted)

    async def _reload(self, dsn: str, control: Control) -> None:
        wanted = self._wanted
        try:
            await self._apply(dsn, control)
        except LOST_TOUCH as error:
            self._try_later(error)
        except Exception as error:
            self._log.error(f"keeping the old configuration: {with_hint(error)}")
            self._no_longer_want(wanted)

    async def _take_over(self, dsn: str, control: Control) -> None:
        """If this fails, a later check-in asks for it again."""
        self.take_over = False
        try:
            applied = await self._offer(self.in_use, dsn, control, taking_over=True)
        except Exception as error:
            self._try_later(error)
        else:
            if applied.changes:
                self._log.info(f"the newer version's agents are gone, so applied the jobs: {applied.summary}")

    async def _offer(self, definitions: Definitions, dsn: str, control: Control, *, taking_over: bool) -> Applied:
        check_in = control.registration(definitions.handler_names)
        applied = await in_thread(lambda: definitions.offer(dsn, self._agent, check_in, taking_over=taking_over))
        self._last_problem = ""
        for warning in applied.warnings:
            self._log.warning(warning)
        return applied

    def _try_later(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + self._settings.heartbeat
        problem = "another transaction holds a lock" if isinstance(error, LockNotAvailable) else with_hint(error)
        if problem != self._last_problem:
            self._last_problem = problem
            self._log.warning(f"cannot apply the jobs yet: {problem}; trying again")

    def _no_longer_want(self, definitions: Definitions | None) -> None:
        """Another reload may have been asked for meanwhile, and that one is still wanted."""
        if self._wanted is definitions:
            self._wanted = None
