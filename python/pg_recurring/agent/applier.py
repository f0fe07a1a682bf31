"""Which definitions are in force for one database, and the change to new ones."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from pg_recurring.agent.db.connection import LOST_TOUCH
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.threads import in_thread


class Applier:
    """New handlers come into force only once the database has taken the jobs that go with them."""

    def __init__(self, definitions: Definitions, settings: Settings, log: Log) -> None:
        self._settings = settings
        self._log = log
        self._task: asyncio.Task[None] | None = None
        self.in_force = definitions
        self.wanted: Definitions | None = definitions

    @property
    def busy(self) -> bool:
        return self._task is not None

    async def apply(self, dsn: str) -> None:
        if wanted := self.wanted:
            if self._settings.apply and wanted.has_jobs:
                self._log.info(f"applied the jobs: {await in_thread(lambda: wanted.apply(dsn))}")
            self.in_force = wanted
            self._no_longer_want(wanted)

    def start(self, dsn: str, on_done: Callable[[], None]) -> None:
        """Apply beside the database's loop, which must go on with its heartbeats."""
        self._task = asyncio.create_task(self._reload(dsn, on_done))

    async def _reload(self, dsn: str, on_done: Callable[[], None]) -> None:
        wanted = self.wanted
        try:
            await self.apply(dsn)
            self._log.info("reloaded the configuration")
        except LOST_TOUCH as error:
            self._log.warning(f"cannot apply the jobs: {error}; trying again")
            await asyncio.sleep(self._settings.heartbeat)
        except Exception as error:
            self._log.error(f"keeping the old configuration: {with_hint(error)}")
            self._no_longer_want(wanted)
        self._task = None
        on_done()

    def _no_longer_want(self, definitions: Definitions | None) -> None:
        """Leaves `wanted` alone if another reload has been asked for meanwhile."""
        if self.wanted is definitions:
            self.wanted = None
