"""Which definitions an agent uses in one database, and the change to new ones."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from pg_recurring.agent.db.connection import LOST_TOUCH
from pg_recurring.agent.db.control import Control, Handlers
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.threads import in_thread


class Applier:
    """New handlers are used only once the database has been offered the jobs that go with them."""

    def __init__(self, agent: str, definitions: Definitions, settings: Settings, log: Log) -> None:
        self._agent = agent
        self._settings = settings
        self._log = log
        self._task: asyncio.Task[None] | None = None
        self._has_offered = False
        self._last_refusal = ""
        self.in_use = definitions
        self.wanted: Definitions | None = definitions
        self.take_over = False
        """The database says that the definitions in use are now the newest that any live agent has."""

    @property
    def has_work(self) -> bool:
        return self._task is None and (self.wanted is not None or self.take_over)

    def claimable(self) -> Handlers:
        """While new definitions are being applied, only the handlers that they leave as they are."""
        if self._task and self.wanted:
            return self.in_use.handlers_shared_with(self.wanted)
        return self.in_use.handler_names

    async def apply(self, dsn: str, control: Control) -> None:
        """Offer the wanted definitions, and use them from then on."""
        if not (wanted := self.wanted):
            return
        # Definitions without jobs are offered too if they replace some, so that the agent no longer counts for those.
        if self._settings.apply and (wanted.has_jobs or self._has_offered):
            check_in = control.registration(wanted.handler_names)
            applied = await in_thread(lambda: wanted.offer(dsn, self._agent, check_in))
            self._has_offered = True
            for source in applied.passed_over:
                self._log.warning(
                    f'leaving the jobs of "{source}" as they are, because a newer version is in force; '
                    "this one is applied when the newer one's agents are gone, or by pg-recurring apply"
                )
            if applied.changes or not applied.passed_over:
                self._log.info(f"applied the jobs: {applied.summary}")
        self.in_use = wanted
        self._no_longer_want(wanted)

    def start(self, dsn: str, control: Control, on_reloaded: Callable[[], None]) -> None:
        """Apply beside the database's loop, which must go on with its heartbeats."""
        work = self._reload(dsn, control, on_reloaded) if self.wanted else self._take_over(dsn, control)
        self._task = asyncio.create_task(work)

    async def _reload(self, dsn: str, control: Control, on_reloaded: Callable[[], None]) -> None:
        wanted = self.wanted
        try:
            await self.apply(dsn, control)
            self._log.info("reloaded the configuration")
        except LOST_TOUCH as error:
            self._log.warning(f"cannot apply the jobs: {error}; trying again")
            await asyncio.sleep(self._settings.heartbeat)
        except Exception as error:
            self._log.error(f"keeping the old configuration: {with_hint(error)}")
            self._no_longer_want(wanted)
        self._task = None
        on_reloaded()

    async def _take_over(self, dsn: str, control: Control) -> None:
        """If this fails, the next check-in asks for it again."""
        self.take_over = False
        definitions, check_in = self.in_use, control.registration(self.in_use.handler_names)
        try:
            applied = await in_thread(lambda: definitions.take_over(dsn, self._agent, check_in))
        except Exception as error:
            if str(error) != self._last_refusal:
                self._log.error(f"cannot put this agent's jobs back in force: {with_hint(error)}; trying again")
            self._last_refusal = str(error)
        else:
            self._last_refusal = ""
            if applied.changes:
                self._log.info(f"the newer version's agents are gone, so applied the jobs: {applied.summary}")
        self._task = None

    def _no_longer_want(self, definitions: Definitions | None) -> None:
        """Leaves `wanted` alone if another reload has been asked for meanwhile."""
        if self.wanted is definitions:
            self.wanted = None
