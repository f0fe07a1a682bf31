"""One agent: a loop for each database, started, reloaded and stopped together."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections.abc import Callable, Sequence

from pg_recurring.agent.db.target import Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.runner import HandlerRunner
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.loop import DatabaseLoop
from pg_recurring.agent.settings import Settings
from pg_recurring.base.connection import describe_dsn, parse_dsn, with_role
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.text import counted

# Long enough to learn that a password is wrong; a server that does not answer must not hold up the start.
_READY_WITHIN = 5
# Seconds for handing attempts back and unregistering, once the work has been stopped.
_SIGN_OFF_WITHIN = 2


class Service:
    """Create it inside the event loop that will run it."""

    def __init__(self, dsns: Sequence[str], settings: Settings, definitions: Definitions, log: Log) -> None:
        # Containers share host names and process ids.
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(2).hex()}"
        self._settings = settings
        self._log = log
        targets, self._malformed = _targets(dsns, settings.roles, log)
        self._databases = len(targets) + self._malformed
        self._handlers = HandlerRunner(targets, settings, log)
        self._stop_asked, self._hurry = asyncio.Event(), asyncio.Event()
        self._loops: list[DatabaseLoop] = [
            DatabaseLoop(
                # Two targets may lead to one role in one database, and each loop must know which attempts are its own.
                self.name if number == 1 else f"{self.name}/{number}",
                target,
                settings,
                definitions,
                self._handlers,
                log.about(describe_dsn(target.given)) if self._databases > 1 else log,
                lambda: all(loop.back_off.stuck for loop in self._loops),
            )
            for number, target in enumerate(targets, 1)
        ]

    def stop(self) -> None:
        """Stop claiming and let work finish. A second call does not wait for it."""
        (self._hurry if self._stop_asked.is_set() else self._stop_asked).set()
        for loop in self._loops:
            loop.stop_claiming()

    def redefine(self, definitions: Definitions) -> None:
        self._handlers.reload()
        for loop in self._loops:
            loop.redefine(definitions)

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Raises RecurringError if no database can be served, or at the end if with `once` some could not be."""
        tasks = [asyncio.create_task(loop.run()) for loop in self._loops]
        until = asyncio.ALL_COMPLETED if self._settings.once else asyncio.FIRST_EXCEPTION
        ended = asyncio.create_task(asyncio.wait(tasks, return_when=until))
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
            await self._handlers.close()
        self._conclude(results)

    def _conclude(self, results: list[BaseException | None]) -> None:
        failed = 0
        for loop, result in zip(self._loops, results, strict=True):
            if isinstance(result, RecurringError) and self._databases > 1:
                loop.log.error(with_hint(result))
                failed += 1
            elif isinstance(result, Exception):
                raise result
        if self._settings.once and failed + self._malformed:
            raise RecurringError(f"{failed + self._malformed} of the {self._databases} databases could not be served")
        if failed:
            raise RecurringError("none of the databases can be served")
        if self._stop_asked.is_set():
            self._log.info("stopped")

    async def _announce(self, on_ready: Callable[[], None]) -> None:
        waits = [asyncio.create_task(loop.tried.wait()) for loop in self._loops]
        await asyncio.wait(waits, timeout=_READY_WITHIN)
        self._log.info(f"agent {self.name} is ready", agent=self.name)
        on_ready()

    async def _wind_down(self, tasks: list[asyncio.Task[None]]) -> None:
        for loop in self._loops:
            loop.stop_claiming()
        if running := sum(loop.running for loop in self._loops):
            self._log.info(f"stopping: waiting up to {self._settings.stop_timeout:g} s for {counted(running, 'run')}")
        await self._until_idle(tasks, self._settings.stop_timeout, self._hurry)
        for loop in self._loops:
            loop.stop_work()
        await self._until_idle(tasks, 2 * self._settings.kill_delay + _SIGN_OFF_WITHIN, asyncio.Event())
        await asyncio.wait(tasks, timeout=_SIGN_OFF_WITHIN)

    async def _until_idle(self, tasks: list[asyncio.Task[None]], timeout: float, cut_short: asyncio.Event) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and not cut_short.is_set():
            if all(loop.idle or task.done() for loop, task in zip(self._loops, tasks, strict=True)):
                return
            await asyncio.wait(tasks, timeout=0.05)


def _targets(dsns: Sequence[str], roles: Sequence[str], log: Log) -> tuple[list[Target], int]:
    """With the number of malformed connection strings. Those are left out, unless all are malformed."""
    wanted: list[str] = []
    malformed = 0
    for number, dsn in enumerate(dsns, 1):
        try:
            parse_dsn(dsn)
        except RecurringError as error:
            if (malformed := malformed + 1) == len(dsns):
                raise
            # It may hold a password, so it is named by its number.
            log.error(f"leaving out --dsn number {number}: {with_hint(error)}")
        else:
            wanted += [with_role(dsn, role) for role in roles] or [dsn]
    return [Target(dsn) for dsn in dict.fromkeys(wanted)], malformed
