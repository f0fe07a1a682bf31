"""One agent: a worker for each database, started, reloaded and stopped together."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections.abc import Callable, Sequence

from pg_recurring.agent.db.target import Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Launcher
from pg_recurring.agent.log import Log
from pg_recurring.agent.loop import DatabaseLoop
from pg_recurring.agent.settings import Settings
from pg_recurring.base.connection import describe_dsn
from pg_recurring.base.text import counted

# Long enough to learn that a password is wrong; a server that does not answer must not hold up the start.
_READY_WITHIN = 5
# For handing back and unregistering, beyond the time that stopping the work may take.
_LAST_WORDS = 2


class Service:
    """Make it inside the loop that will run it."""

    def __init__(self, dsns: Sequence[str], settings: Settings, definitions: Definitions, log: Log) -> None:
        # Containers share host names and process ids.
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(2).hex()}"
        self._settings = settings
        self._log = log
        self._keeper = Keeper(log)
        self._stop_asked, self._hurry = asyncio.Event(), asyncio.Event()
        self._workers = [
            DatabaseLoop(
                self.name,
                target,
                settings,
                definitions,
                Launcher(target, [other for other in dsns if other != target.given]),
                self._keeper,
                log.about(describe_dsn(target.given)) if len(dsns) > 1 else log,
            )
            for target in map(Target, dict.fromkeys(dsns))
        ]

    def stop(self) -> None:
        """Stop claiming and let work finish. A second call does not wait for it."""
        (self._hurry if self._stop_asked.is_set() else self._stop_asked).set()
        for worker in self._workers:
            worker.stop_claiming()

    def redefine(self, definitions: Definitions) -> None:
        for worker in self._workers:
            worker.redefine(definitions)

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Raises RecurringError if one of the workers cannot start, once the others have stopped in good order."""
        tasks = [asyncio.create_task(worker.run()) for worker in self._workers]
        ended = asyncio.create_task(asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION))
        asked = asyncio.create_task(self._stop_asked.wait())
        ready = asyncio.create_task(self._announce(on_ready))
        try:
            await asyncio.wait([ended, asked], return_when=asyncio.FIRST_COMPLETED)
            ready.cancel()
            await self._wind_down(tasks)
        finally:
            for task in (*tasks, ended, asked, ready):
                task.cancel()
            results = await asyncio.gather(*tasks, return_exceptions=True)
            await self._keeper.close()
        for result in results:
            if isinstance(result, Exception):
                raise result
        if self._stop_asked.is_set():
            self._log.info("stopped")

    async def _announce(self, on_ready: Callable[[], None]) -> None:
        waits = [asyncio.create_task(worker.tried.wait()) for worker in self._workers]
        await asyncio.wait(waits, timeout=_READY_WITHIN)
        self._log.info(f"agent {self.name} is ready", agent=self.name)
        on_ready()

    async def _wind_down(self, tasks: list[asyncio.Task[None]]) -> None:
        for worker in self._workers:
            worker.stop_claiming()
        if running := sum(worker.running for worker in self._workers):
            self._log.info(f"stopping: waiting up to {self._settings.stop_timeout:g} s for {counted(running, 'run')}")
        await self._until_idle(tasks, self._settings.stop_timeout, self._hurry)
        for worker in self._workers:
            worker.stop_work()
        await self._until_idle(tasks, 2 * self._settings.kill_delay + _LAST_WORDS, asyncio.Event())
        await asyncio.wait(tasks, timeout=_LAST_WORDS)

    async def _until_idle(self, tasks: list[asyncio.Task[None]], timeout: float, cut_short: asyncio.Event) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and not cut_short.is_set():
            if all(worker.idle or task.done() for worker, task in zip(self._workers, tasks, strict=True)):
                return
            await asyncio.wait(tasks, timeout=0.05)
