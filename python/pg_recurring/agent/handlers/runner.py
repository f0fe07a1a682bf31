"""The only part of this folder that the agent's loop uses."""

from __future__ import annotations

import resource
import sys
from collections.abc import Sequence

from pg_recurring.agent.attempt import Attempt, Outcome
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Launcher
from pg_recurring.agent.handlers.work import HandlerWork
from pg_recurring.agent.log import Log
from pg_recurring.agent.settings import Settings
from pg_recurring.config.model import Handler

# A running handler has its input, its output, and a descriptor that reports its exit.
_DESCRIPTORS_EACH = 3
# The share of the limit on open files that handlers may use. The rest is for connections, and for the application.
_SHARE_OF_FILES = 0.75


class HandlerRunner:
    """Runs commands and Python functions for all the databases of one agent. Make it inside the agent's event loop."""

    def __init__(self, targets: Sequence[Target], settings: Settings, log: Log) -> None:
        self._settings = settings
        self._keeper = Keeper(log)
        self._launchers = {
            target: Launcher(target, [other.given for other in targets if other is not target]) for target in targets
        }
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = max(1, int(files * _SHARE_OF_FILES) // _DESCRIPTORS_EACH) if files > 0 else sys.maxsize
        self._running = 0

    def room(self) -> int:
        """How many more handlers the machine has room for now."""
        return max(0, self._most - self._running)

    async def run(self, attempt: Attempt, handler: Handler, target: Target) -> Outcome:
        """Returns once nothing of the attempt is running any more. Cancelling the call kills the handler."""
        launch = self._launchers[target].prepare(handler, attempt)
        self._running += 1
        try:
            return await HandlerWork(attempt, handler, launch, self._keeper, self._settings.kill_delay).run()
        finally:
            self._running -= 1

    def reload(self) -> None:
        """Make the attempts that start from now on import their code afresh."""

    async def close(self) -> None:
        await self._keeper.close()
