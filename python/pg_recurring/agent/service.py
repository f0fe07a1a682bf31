"""One agent: its databases, started, reloaded and stopped together, and one set of slots for them all."""

from __future__ import annotations

import asyncio
import math
import os
import socket
import time
from collections.abc import Callable, Sequence

from pg_recurring.agent.all_databases import AllDatabases
from pg_recurring.agent.database import Database
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.resources import Resources
from pg_recurring.agent.settings import Settings
from pg_recurring.base.connection import describe_dsn, parse_dsn, with_role
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.text import counted

# Long enough to learn that a password is wrong; a server that does not answer must not hold up the start.
_READY_WITHIN = 5
# Seconds for handing attempts back and unregistering, once the work has been killed. With the default stop timeout
# and kill delay the whole stop then fits into the 30 seconds that Kubernetes and Heroku allow.
SIGN_OFF_WITHIN = 3


class Service:
    """Create it inside the event loop that will run it."""

    def __init__(self, dsns: Sequence[str], settings: Settings, definitions: Definitions, log: Log) -> None:
        # Containers share host names and process ids.
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(2).hex()}"
        self._settings = settings
        self._log = log
        targets, self._malformed = _targets(dsns, settings.roles, log)
        self._count = len(targets) + self._malformed
        self._shared = Resources(settings, log, several_databases=len(targets) > 1 or settings.all_databases)
        self._exit_by = math.inf
        self._stop_asked, self._hurry = asyncio.Event(), asyncio.Event()
        self._databases: list[Database | AllDatabases] = [
            (AllDatabases if settings.all_databases else Database)(
                # Two targets may lead to one role in one database, and each must know which attempts are its own.
                self.name if number == 1 else f"{self.name}/{number}",
                target,
                [other.given for other in targets if other is not target],
                definitions,
                self._shared,
                log.about(describe_dsn(target.given)) if self._count > 1 else log,
                lambda: all(database.back_off.stuck for database in self._databases),
            )
            for number, target in enumerate(targets, 1)
        ]

    def stop(self) -> None:
        """Stop claiming and let work finish. A second call does not wait for it."""
        (self._hurry if self._stop_asked.is_set() else self._stop_asked).set()
        self._shared.handlers.signalled_at = time.monotonic()
        for database in self._databases:
            database.stop_claiming()

    def redefine(self, definitions: Definitions) -> None:
        self._shared.handlers.workers.retire_all()
        for database in self._databases:
            database.redefine(definitions)

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Raises RecurringError if no database can be served, or at the end if with `once` some could not be."""
        tasks = [asyncio.create_task(database.run()) for database in self._databases]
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
            await self._shared.close(within=min(self._settings.kill_delay, self._exit_by - time.monotonic()))
        self._conclude(results)

    def _conclude(self, results: list[BaseException | None]) -> None:
        failed = 0
        for database, result in zip(self._databases, results, strict=True):
            if isinstance(result, RecurringError) and self._count > 1:
                database.log.error(with_hint(result))
                failed += 1
            elif isinstance(result, Exception):
                raise result
        if self._settings.once and failed + self._malformed:
            raise RecurringError(f"{failed + self._malformed} of the {self._count} databases could not be served")
        if failed:
            raise RecurringError("none of the databases can be served")
        if self._stop_asked.is_set():
            self._log.info("stopped")

    async def _announce(self, on_ready: Callable[[], None]) -> None:
        waits = [asyncio.create_task(database.tried.wait()) for database in self._databases]
        await asyncio.wait(waits, timeout=_READY_WITHIN)
        self._log.info(f"agent {self.name} is ready", agent=self.name)
        on_ready()

    async def _wind_down(self, tasks: list[asyncio.Task[None]]) -> None:
        for database in self._databases:
            database.stop_claiming()
        if running := sum(database.running for database in self._databases):
            self._log.info(f"stopping: waiting up to {self._settings.stop_timeout:g} s for {counted(running, 'run')}")
        await self._until_idle(tasks, self._settings.stop_timeout, self._hurry)
        for database in self._databases:
            database.stop_work()
        self._exit_by = time.monotonic() + self._settings.kill_delay + SIGN_OFF_WITHIN
        await asyncio.wait(tasks, timeout=self._exit_by - time.monotonic())

    async def _until_idle(self, tasks: list[asyncio.Task[None]], timeout: float, cut_short: asyncio.Event) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and not cut_short.is_set():
            if all(database.idle or task.done() for database, task in zip(self._databases, tasks, strict=True)):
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
