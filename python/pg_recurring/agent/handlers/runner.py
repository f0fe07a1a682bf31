"""The only part of this folder that the agent's loop uses."""

from __future__ import annotations

import asyncio
import errno
import resource
import sys
import time
from collections.abc import Sequence

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.handlers.child import Supervision
from pg_recurring.agent.handlers.command import run_command
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Environments
from pg_recurring.agent.handlers.python_pool import PythonPool
from pg_recurring.agent.log import Log
from pg_recurring.agent.output import storable
from pg_recurring.agent.settings import Settings
from pg_recurring.config.model import Handler

# A running handler has its input, its output, and a descriptor that reports its exit. A worker has tickets too.
_DESCRIPTORS_EACH = 4
# The share of the limit on open files that handlers may use. The rest is for connections, and for the application.
_SHARE_OF_FILES = 0.75
# A start that fails for want of descriptors, processes or memory is no fault of the handler's.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_PAUSE_AFTER_SHORTAGE = 1


class HandlerRunner:
    """Runs commands and Python functions for all the databases of one agent. Make it inside the agent's event loop."""

    def __init__(self, targets: Sequence[Target], settings: Settings, log: Log) -> None:
        self._supervision = Supervision(Keeper(log), settings.kill_delay)
        self._environments = {
            target: Environments(target, [other.given for other in targets if other is not target])
            for target in targets
        }
        self._pools = {
            target: PythonPool(target, environments, settings.concurrency, self._supervision, log)
            for target, environments in self._environments.items()
        }
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = max(1, int(files * _SHARE_OF_FILES) // _DESCRIPTORS_EACH) if files > 0 else sys.maxsize
        self._running = 0
        self._paused_until = 0.0

    def room(self) -> int:
        """How many more handlers the machine has room for now."""
        return 0 if time.monotonic() < self._paused_until else max(0, self._most - self._running)

    async def run(self, attempt: Attempt, handler: Handler, target: Target) -> Outcome:
        """Returns once nothing of the attempt is running any more. Cancelling the call kills the handler."""
        if not attempt.may_work():
            return attempt.stopped_outcome(started=False)
        self._running += 1
        try:
            if handler.python:
                return await self._pools[target].run(attempt, handler)
            env = self._environments[target].environment(handler)
            return await run_command(attempt, handler, env, self._supervision)
        except (OSError, ValueError) as error:
            return self._could_not_start(handler.command[0] if handler.command else sys.executable, error)
        finally:
            self._running -= 1

    def reload(self) -> None:
        """Make the attempts that start from now on import their code afresh."""
        for pool in self._pools.values():
            pool.reload()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))
        await self._supervision.keeper.close()

    def _could_not_start(self, program: str, error: OSError | ValueError) -> Outcome:
        message = storable(f"cannot start {program}: {error}")
        if not (isinstance(error, OSError) and error.errno in _SHORTAGES):
            return Outcome(Ending.FAILED, error=message)
        self._paused_until = time.monotonic() + _PAUSE_AFTER_SHORTAGE
        for pool in self._pools.values():
            pool.retire_idle()
        return Outcome(Ending.UNSTARTED, error=message)
