"""A slot at work: from an attempt's claim to its outcome."""

from __future__ import annotations

import asyncio
import time
import traceback
from typing import TYPE_CHECKING

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.handlers.command import run_command
from pg_recurring.agent.handlers.python import run_python
from pg_recurring.agent.outcome import Ending, Outcome, short_of
from pg_recurring.agent.output import storable
from pg_recurring.agent.sql.batch import run_batches
from pg_recurring.agent.sql.statements import run_statements
from pg_recurring.base.errors import ConnectionFailed, RecurringError

if TYPE_CHECKING:
    from pg_recurring.agent.dispatcher import Dispatcher
    from pg_recurring.agent.handlers.python_worker import PythonWorker

# Attempts a second. A shared worker that gets through more is short of processor time, and not of places.
_BRISK = 400


class Slot:
    """It runs one attempt; or several of one async function, if that has a `concurrency`. It ends with the last."""

    def __init__(self, dispatcher: Dispatcher, definitions: Definitions, first: Attempt) -> None:
        self._dispatcher = dispatcher
        self._worker: PythonWorker | None = None
        self.definitions = definitions
        self.handler_name = first.handler
        self.handler = None if first.handler is None else definitions.handler(first.handler)
        self.tasks: dict[Attempt, asyncio.Task[None]] = {}
        """The oldest comes first."""

    @property
    def is_shared(self) -> bool:
        """Whether further attempts may join it."""
        return bool(self.handler and self.handler.concurrency > 1 and not (self._worker and self._worker.is_worn))

    @property
    def free_places(self) -> int:
        return self.handler.concurrency - len(self.tasks) if self.handler else 0

    @property
    def is_ready(self) -> bool:
        """Its worker has started, so an attempt that is claimed for it begins at once."""
        return bool(self._worker and self.handler and self._worker.has_loaded(self.handler))

    @property
    def is_slow(self) -> bool:
        oldest = next(iter(self.tasks), None)
        if not (self.handler and oldest and oldest.began_at):
            return False
        return time.monotonic() - oldest.began_at > self.handler.concurrency / _BRISK

    def start(self, attempt: Attempt) -> None:
        self.tasks[attempt] = asyncio.create_task(self._serve(attempt))

    def close(self) -> None:
        if self._worker:
            self._dispatcher.handlers.workers.give_back(self._worker)

    async def _serve(self, attempt: Attempt) -> None:
        dispatcher = self._dispatcher
        try:
            dispatcher.end(attempt, await self._outcome(attempt))
            if not self.handler:
                dispatcher.burst.note(attempt)
                if dispatcher.burst:
                    await run_batches(dispatcher)
        finally:
            del self.tasks[attempt]
            dispatcher.left(self)

    async def _outcome(self, attempt: Attempt) -> Outcome:
        try:
            if not attempt.may_work():
                return attempt.stopped_outcome(started=False)
            return await (self._run_handler(attempt) if self.handler else run_statements(attempt, self._dispatcher))
        except RecurringError as error:
            return Outcome(Ending.FAILED, error=error.message)
        except Exception as error:
            # One odd run must not take the agent, and with it every other job, down.
            return Outcome(Ending.FAILED, storable(traceback.format_exc()), storable(f"the agent failed: {error!r}"))

    async def _run_handler(self, attempt: Attempt) -> Outcome:
        assert self.handler
        assert attempt.details
        if attempt.details["scheduled_local"] is None:
            raise RecurringError(f"the server no longer knows the time zone {attempt.details['time_zone']}")
        dispatcher, handler, handlers = self._dispatcher, self.handler, self._dispatcher.handlers
        try:
            if handler.command:
                env = await dispatcher.environments.for_command(handler)
                outcome = await run_command(attempt, handler, env, handlers.keeper, dispatcher.settings.kill_delay)
            else:
                since = time.monotonic()
                # `take` never waits for a shared worker, so the attempts of one slot cannot each start their own.
                self._worker = self._worker or await handlers.workers.take(attempt, handler, dispatcher.environments)
                outcome = await run_python(attempt, handler, self._worker, time.monotonic() - since, dispatcher)
        except Stopped:
            return attempt.stopped_outcome(started=False)
        except ConnectionFailed as error:
            return short_of(error.message)
        except (OSError, ValueError) as error:
            return handlers.could_not_start(handler, error)
        finally:
            handlers.keeper.forget(attempt)
        return await handlers.allowing_for_signal(attempt, outcome)
