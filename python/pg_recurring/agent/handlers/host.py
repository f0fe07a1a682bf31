"""What the handlers of all of an agent's databases share: the keeper, the Python workers, and the machine's limits."""

from __future__ import annotations

import asyncio
import errno
import math
import resource
import sys
import time
from dataclasses import replace

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.python_pool import PythonPool
from pg_recurring.agent.log import Log
from pg_recurring.agent.outcome import Ending, Outcome, short_of
from pg_recurring.agent.output import storable
from pg_recurring.agent.settings import Settings
from pg_recurring.config.model import Handler

# A running handler has its input, its output, and a descriptor that reports its exit.
_DESCRIPTORS_EACH = 3
# The share of the limit on open files that handlers may use. The rest is for connections, and for the application.
_SHARE_OF_FILES = 0.75
# A start that fails for want of descriptors, processes or memory is no fault of the handler's.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_DIES_OF_SIGNAL_WITHIN = 1
# In seconds. The agent may see a handler fail from a signal before that signal reaches the agent itself.
_HEARS_OF_SIGNAL_WITHIN = 0.05


class HandlerHost:
    """Make it inside the agent's event loop."""

    def __init__(self, settings: Settings, log: Log) -> None:
        self.keeper = Keeper(settings.kill_delay, log)
        self.workers = PythonPool(settings, self.keeper, log)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = max(1, int(files * _SHARE_OF_FILES) // _DESCRIPTORS_EACH) if files > 0 else sys.maxsize
        self.signalled_at = -math.inf
        """When the agent was told to stop."""

    def room(self) -> int:
        """How many more handlers' processes the agent has descriptors for."""
        return max(0, self._most - self.keeper.sessions)

    def could_not_start(self, handler: Handler, error: OSError | ValueError) -> Outcome:
        message = storable(f"cannot start {handler.command[0] if handler.command else sys.executable}: {error}")
        is_shortage = isinstance(error, OSError) and error.errno in _SHORTAGES
        return short_of(message) if is_shortage else Outcome(Ending.FAILED, error=message)

    async def allowing_for_signal(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        """The signal that stops the agent may go to every process. A program that catches it exits with an error, and
        a function whose subprocess gets it raises one. So a failure that comes just then counts as lost.
        """
        if outcome.ending is not Ending.FAILED or attempt.stopped or outcome.final or outcome.retry:
            return outcome
        await asyncio.sleep(_HEARS_OF_SIGNAL_WITHIN)
        just_then = time.monotonic() < self.signalled_at + _DIES_OF_SIGNAL_WITHIN
        return replace(outcome, ending=Ending.LOST) if just_then else outcome

    async def close(self, within: float) -> None:
        await self.workers.close(within)
        await self.keeper.close()
