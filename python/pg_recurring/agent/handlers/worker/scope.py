"""What belongs to one attempt in a shared worker: its output, and the tasks, threads and processes that it starts."""

from __future__ import annotations

import asyncio
import functools
import io
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from pg_recurring.agent.handlers.worker.channel import Channel
from pg_recurring.agent.handlers.worker.event_loop import Work, end_work, own_work
from pg_recurring.agent.handlers.worker.process_state import is_service
from pg_recurring.outcomes import Interrupted
from pg_recurring.run import Run

_LOOK_EVERY = 0.02
_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


class Scope:
    def __init__(self, token: str, target: str) -> None:
        self.token = token
        self.target = target
        self.stopped: Interrupted | None = None
        self._calling: asyncio.Task[Any] | None = None
        self._work: WeakSet[Work] = WeakSet()
        self._started: list[tuple[str, Callable[[], bool]]] = []
        """Its threads and processes: what each is, and whether it is still running."""

    def enter(self) -> None:
        """Call this in the attempt's task."""
        _current.set(self)
        own_work.set(self._work)

    async def call(self, function: Callable[[Run], Awaitable[object]], run: Run) -> object:
        """Only the user's code is interrupted, and never the worker's own, such as a commit."""
        self._calling = asyncio.current_task()
        try:
            returned = await function(run)
        except asyncio.CancelledError as error:
            if not self.stopped:
                raise
            raise self.stopped from error
        finally:
            self._calling = None
            if self._work:
                await end_work(self._work)
        # A handler that swallows the interruption has not succeeded, and must not commit.
        if self.stopped:
            raise self.stopped
        return returned

    def stop(self, reason: str) -> None:
        self.stopped = Interrupted(reason)
        if self._calling:
            self._calling.cancel()

    def note(self, what: str, is_running: Callable[[], bool]) -> None:
        if len(self._started) % 1000 == 999:
            self._started = [started for started in self._started if started[1]()]
        self._started.append((what, is_running))

    async def left_running(self, within: float | None) -> str | None:
        """Wait for its threads and processes. Returns one that has not ended in time."""
        give_up_at = time.monotonic() + (math.inf if within is None else within)
        for what, is_running in self._started:
            while is_running():
                if time.monotonic() > give_up_at:
                    return what
                await asyncio.sleep(_LOOK_EVERY)
        return None


class _Output(io.RawIOBase):
    """Sends what an attempt prints to the agent, with its token. Anything else goes to the descriptor."""

    def __init__(self, channel: Channel, descriptor: int) -> None:
        self._channel, self._descriptor, self._pid = channel, descriptor, os.getpid()
        self.name = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        if not (scope := _current.get()) or os.getpid() != self._pid:
            return os.write(self._descriptor, data)
        self._channel.send({"token": scope.token, "output": bytes(data).decode("latin-1")})
        return len(data)

    def close(self) -> None:
        """The other attempts still need it."""


def install_scopes(channel: Channel) -> None:
    """From now on, what is printed or started in an attempt's context belongs to its scope."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Output(channel, descriptor), "utf-8", "backslashreplace", write_through=True)
        for descriptor in (1, 2)
    )
    _after(subprocess.Popen, "__init__", lambda scope, child, _: scope.note("a process", lambda: _is_alive(child)))
    _after(ThreadPoolExecutor, "submit", lambda scope, _, call: scope.note("a thread", lambda: not call.done()))
    _after(threading.Thread, "start", _note_thread)


def _after(kind: type, name: str, note: Callable[[Scope, Any, Any], None]) -> None:
    """Python has no other way to learn who starts a thread or a process."""
    method = getattr(kind, name)

    @functools.wraps(method)
    def noting(self: object, /, *arguments: Any, **options: Any) -> Any:
        returned = method(self, *arguments, **options)
        if scope := _current.get():
            note(scope, self, returned)
        return returned

    setattr(kind, name, noting)


def _note_thread(scope: Scope, thread: threading.Thread, _: None) -> None:
    # An executor keeps its threads. What counts there is each call.
    of_executor = getattr(getattr(thread, "_target", None), "__module__", "") == ThreadPoolExecutor.__module__
    if not (of_executor or is_service(thread, scope.target)):
        scope.note(f'the thread "{thread.name}"', thread.is_alive)


def _is_alive(child: subprocess.Popen[Any]) -> bool:
    """Without reaping it, which would take its exit status from asyncio."""
    try:
        return child.returncode is None and not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
