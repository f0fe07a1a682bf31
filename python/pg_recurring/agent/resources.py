"""What all the databases of one agent share."""

from __future__ import annotations

import asyncio
import sys

from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.handlers.host import HandlerHost
from pg_recurring.agent.log import Log
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.slots import Slots

# With --all-databases: how many may be connected besides those that have a slot.
_VISITORS = 4


class Resources:
    def __init__(self, settings: Settings, log: Log, *, several_databases: bool) -> None:
        self.settings = settings
        self.slots = Slots(settings.concurrency, several_databases=several_databases)
        self.pool = Pool(settings.concurrency)
        self.handlers = HandlerHost(settings, log)
        self.visits = asyncio.Semaphore(settings.concurrency + _VISITORS if settings.all_databases else sys.maxsize)
        """A database holds one for as long as it has a control connection."""

    def trim(self) -> None:
        """Keep no more idle workers and connections than there are free slots, so that each slot has one of either."""
        workers = self.handlers.workers.keep_idle(self.slots.free)
        self.pool.keep_idle(self.slots.free - workers)

    async def close(self, within: float) -> None:
        self.pool.keep_idle(0)
        await self.handlers.close(within)
