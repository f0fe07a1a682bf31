"""The event loop that a worker's async handlers share, so that their pools and clients last from run to run."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pg_recurring.agent.handlers.worker.process_state import is_library
from pg_recurring.outcomes import Interrupted


class SharedLoop:
    """It runs only while a handler does."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._task: asyncio.Task[Any] | None = None
        self._interruption: Interrupted | None = None

    def run(self, coroutine: Coroutine[Any, Any, object], target: str) -> object:
        """Like asyncio.run, except that the loop and the background tasks of libraries stay."""
        asyncio.set_event_loop(self._loop)
        threads = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._loop.set_default_executor(threads)
        self._task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(self._task)
        except asyncio.CancelledError as error:
            if not self._interruption:
                raise
            raise self._interruption from error
        finally:
            self._task = None
            self._cancel([task for task in asyncio.all_tasks(self._loop) if not _serves_library(task, target)])
            threads.shutdown()

    def cancel_if_waiting(self, interruption: Interrupted) -> bool:
        """Cancel the handler's task. False if some task is running code, which only an exception can interrupt."""
        if not self._task or asyncio.current_task(self._loop):
            return False
        self._interruption = interruption
        self._loop.call_soon_threadsafe(self._task.cancel)
        return True

    def close(self) -> None:
        self._cancel(list(asyncio.all_tasks(self._loop)))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        self._loop.close()

    def _cancel(self, tasks: list[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


def _serves_library(task: asyncio.Task[Any], target: str) -> bool:
    frame = getattr(task.get_coro(), "cr_frame", None)
    return frame is not None and is_library(sys.modules.get(frame.f_globals.get("__name__", "")), target)
