"""The event loop that a worker's async handlers share, so that their pools and clients last from run to run."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any
from weakref import WeakSet

from pg_recurring.agent.handlers.worker.process_state import is_library
from pg_recurring.outcomes import Interrupted

Work = asyncio.Task[Any] | asyncio.TimerHandle
own_work: ContextVar[WeakSet[Work] | None] = ContextVar("own_work", default=None)
"""The tasks and timers that the code of the current attempt has made."""


class HandlerLoop(asyncio.SelectorEventLoop):
    """It notes which tasks and timers a handler's own code makes, so that they can end with its attempt."""

    def __init__(self) -> None:
        super().__init__()
        # asyncio reads each socket into a new block of 256 KiB, which glibc maps and unmaps until it has once freed a
        # larger one. That is a seventh of the time of a small attempt.
        bytes(1 << 20)
        self.target = ""
        self._handlers_task: asyncio.Task[Any] | None = None
        self._own_work: WeakSet[Work] = WeakSet()
        self._interruption: Interrupted | None = None
        self.spoilt = False
        """A library's task had to be cancelled, so the library may no longer work."""

    def run(self, coroutine: Coroutine[Any, Any, object], target: str) -> object:
        """Like asyncio.run, except that the loop stays, and so do the tasks that libraries have made for themselves."""
        asyncio.set_event_loop(self)
        self.set_default_executor(threads := ThreadPoolExecutor(thread_name_prefix="asyncio"))
        self.target, before = target, asyncio.all_tasks(self)
        own_work.set(self._own_work)
        self._handlers_task = task = super().create_task(coroutine)
        try:
            return self.run_until_complete(task)
        except asyncio.CancelledError as error:
            if not self._interruption:
                raise
            raise self._interruption from error
        finally:
            self._handlers_task = None
            failed = not task.done() or task.cancelled() or task.exception() is not None
            if not task.done():
                self._own_work.add(task)
            if self._own_work:
                self.run_until_complete(end_work(self._own_work))
            # After a failure, a library may be in the middle of something that the handler asked for.
            if failed and (unfinished := asyncio.all_tasks(self) - before):
                self.spoilt = True
                self._cancel(unfinished)
            threads.shutdown()

    def cancel_if_waiting(self, interruption: Interrupted) -> bool:
        """Cancel the handler's task. False if some task is running code, which only an exception can interrupt."""
        if not self._handlers_task or asyncio.current_task(self):
            return False
        self._interruption = interruption
        self.call_soon_threadsafe(self._handlers_task.cancel)
        return True

    def create_task(self, *arguments: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(*arguments, **options)
        self._note(task)
        return task

    def call_at(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(*arguments, **options)
        self._note(timer)
        return timer

    def finish(self) -> None:
        self._cancel(asyncio.all_tasks(self))
        self.run_until_complete(self.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        self.close()

    def _note(self, work: Work) -> None:
        """It is the handler's own unless the nearest caller outside asyncio is a library, or the worker itself."""
        frame: FrameType | None = sys._getframe(2)
        while frame and (caller := frame.f_globals.get("__name__", "")).startswith("asyncio."):
            frame = frame.f_back
        if (noted := own_work.get()) is not None and _is_handlers_code(caller, self.target):
            noted.add(work)

    def _cancel(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        if tasks:
            self.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


async def end_work(noted: WeakSet[Work]) -> None:
    # A task that is cancelled may make others while it cleans up.
    while tasks := [work for work in noted if isinstance(work, asyncio.Task) and not work.done()]:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for work in noted:
        work.cancel()
    noted.clear()


@cache
def _is_handlers_code(module: str, target: str) -> bool:
    return not (module.startswith("pg_recurring.agent.") or is_library(sys.modules.get(module), target))
