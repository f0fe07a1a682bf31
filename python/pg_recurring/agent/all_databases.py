"""--all-databases: finding the databases of one server, and serving each for as long as it is there."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from pg_recurring.agent.alarm import Alarm
from pg_recurring.agent.back_off import BackOff
from pg_recurring.agent.database import Database
from pg_recurring.agent.db.admission import NotLetIn
from pg_recurring.agent.db.connection import LOST_TOUCH, QueryError, text
from pg_recurring.agent.db.control import ask
from pg_recurring.agent.db.target import Standby, Target
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.resources import Resources
from pg_recurring.agent.settings import POLL_OF_ALL_DATABASES
from pg_recurring.base.databases import USABLE_DATABASES, dsn_for, maintenance_dsn
from pg_recurring.base.errors import NotInstalled, RecurringError
from pg_recurring.base.text import counted


class AllDatabases:
    """To the service it is like one `Database`: it has the same arguments, and the same public members."""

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
        self._name, self._dsn, self._others, self._shared = name, target.given, others, shared
        self._definitions = definitions
        self._settings = shared.settings
        self._alarm = Alarm()
        self._served: dict[str, tuple[Database, asyncio.Task[None]]] = {}
        self._problems: dict[str, str] = {}
        """Why each is not served, as the log has said."""
        self._stopping = False
        self.log = log
        self.back_off = BackOff(shared.settings, log, all_stuck)
        self.tried = asyncio.Event()

    async def run(self) -> None:
        try:
            while not self._stopping:
                look_again_at = time.monotonic() + min(self._settings.poll, POLL_OF_ALL_DATABASES)
                try:
                    self._follow(await self._names())
                    if self._settings.once:
                        break
                except (*LOST_TOUCH, QueryError, RecurringError) as error:
                    if self._settings.once and isinstance(error, Standby):
                        return self.log.info("the server is a standby: nothing to do")
                    look_again_at = time.monotonic() + self.back_off.pause_after(error, outcomes_wait=False)
                self.tried.set()
                await self._alarm.sleep_until(look_again_at)
            await asyncio.gather(*(task for _, task in self._served.values()))
        finally:
            tasks = [task for _, task in self._served.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._settings.once and self._problems:
            raise RecurringError(f"{counted(len(self._problems), 'database')} could not be served")

    def stop_claiming(self) -> None:
        self._stopping = True
        self._alarm.ring()
        for database, _ in self._served.values():
            database.stop_claiming()

    def stop_work(self) -> None:
        for database, _ in self._served.values():
            database.stop_work()

    @property
    def running(self) -> int:
        return sum(database.running for database, _ in self._served.values())

    @property
    def idle(self) -> bool:
        return all(database.idle for database, _ in self._served.values())

    def redefine(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._alarm.ring()
        for database, _ in self._served.values():
            database.redefine(definitions)

    async def _names(self) -> set[str]:
        conn, _ = await Target(maintenance_dsn(self._dsn)).connect()
        try:
            [found] = await ask(conn, USABLE_DATABASES, self._settings.patience)
        finally:
            conn.close()
        self.back_off.connected()
        self.back_off.reset()
        return {text(found, row) for row in range(found.ntuples)}

    def _follow(self, names: set[str]) -> None:
        """One that cannot be served, as before pg_recurring is installed there, is tried anew each time."""
        self._problems = {name: problem for name, problem in self._problems.items() if name in names}
        for name in self._served.keys() - names:
            database, task = self._served[name]
            # It has had since the last look to record its outcomes.
            if database.stopping and not database.running:
                task.cancel()
            database.stop_claiming()
        for name in () if self._stopping else sorted(names - self._served.keys()):
            target, log = Target(dsn_for(self._dsn, name)), self.log.about(name)
            database = Database(self._name, target, self._others, self._definitions, self._shared, log, lambda: True)
            self._served[name] = database, asyncio.create_task(self._serve(name, database))

    async def _serve(self, name: str, database: Database) -> None:
        try:
            await database.run()
        except RecurringError as error:
            if database.back_off.has_served and not self._settings.once:
                database.log.info(f"no longer serving this database: {error}")
            elif not isinstance(error, NotInstalled | NotLetIn) and self._problems.get(name) != str(error):
                self._problems[name] = str(error)
                database.log.error(with_hint(error))
        finally:
            del self._served[name]
