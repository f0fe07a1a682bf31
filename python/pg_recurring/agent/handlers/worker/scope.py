"""What belongs to one attempt in a shared worker: its output, and the tasks, threads and processes that it starts."""

from __future__ import annotations

import asyncio
import functools
import glob
import io
import math
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

from pg_recurring.agent.handlers.worker.channel import Channel
from pg_recurring.agent.handlers.worker.event_loop import Work, end_work, own_work
from pg_recurring.agent.handlers.worker.process_state import is_service
from pg_recurring.agent.output import KEPT
from pg_recurring.outcomes import Interrupted

T = TypeVar("T")
Method = Callable[..., Any]
_LOOK_EVERY = 0.02
_current: ContextVar[Scope | None] = ContextVar("scope", default=None)
_subprocesses: WeakValueDictionary[int, subprocess.Popen[Any]] = WeakValueDictionary()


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

    async def call(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """A stop interrupts only what is called through this, and so never a commit."""
        self._calling = asyncio.current_task()
        try:
            returned = await function(*arguments)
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
        # In pieces, because the agent holds each message whole.
        whole = bytes(data)
        for start in range(0, len(whole), KEPT):
            self._channel.send({"token": scope.token, "output": whole[start : start + KEPT].decode("latin-1")})
        return len(whole)

    def close(self) -> None:
        """The other attempts still need it."""


def install_scopes(channel: Channel) -> None:
    """From now on, what is printed or started in an attempt's context belongs to its scope."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Output(channel, descriptor), "utf-8", "backslashreplace", write_through=True)
        for descriptor in (1, 2)
    )
    # Python has no other way to learn who starts a thread or a process.
    _replace(subprocess.Popen, "__init__", _start_subprocess)
    _replace(BaseProcess, "start", _start_process)
    _replace(threading.Thread, "start", _start_thread)
    _replace(ThreadPoolExecutor, "submit", _submit)
    _replace(ProcessPoolExecutor, "submit", _submit)


def _replace(kind: type, name: str, replacement: Callable[..., Any]) -> None:
    """In an attempt's context, `replacement` is called in place of the method, with the scope and that method first."""
    method = getattr(kind, name)

    @functools.wraps(method)
    def either(*arguments: Any, **options: Any) -> Any:
        scope = _current.get()
        return replacement(scope, method, *arguments, **options) if scope else method(*arguments, **options)

    setattr(kind, name, either)


def _start_subprocess(scope: Scope, start: Method, child: Any, /, *arguments: Any, **options: Any) -> None:
    """What it leaves behind, as a killed shell does, becomes a child of the worker, and counts too."""
    before = _orphans()
    start(child, *arguments, **options)
    _subprocesses[child.pid] = child
    scope.note("a process", lambda: _is_alive(child.pid) or any(map(_is_alive, _orphans() - before)))


def _start_process(scope: Scope, start: Method, child: BaseProcess) -> None:
    start(child)
    scope.note("a process", lambda: child in multiprocessing.active_children())


def _start_thread(scope: Scope, start: Method, thread: threading.Thread) -> None:
    if not is_service(thread, scope.target):
        thread.run = functools.partial(_call_in, scope, thread.run)  # type: ignore[method-assign]
        scope.note(f'the thread "{thread.name}"', thread.is_alive)
    start(thread)


def _submit(scope: Scope, submit: Method, executor: Executor, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """The call belongs to the attempt. The threads and processes that an executor starts, and keeps, belong to none."""
    if isinstance(executor, ThreadPoolExecutor):
        function = functools.partial(_call_in, scope, function)
    call = _call_in(None, submit, executor, function, *arguments, **options)
    scope.note("a call in an executor", lambda: not call.done())
    return call


def _call_in(scope: Scope | None, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    before = _current.set(scope)
    try:
        return function(*arguments, **options)
    finally:
        _current.reset(before)


def _orphans() -> set[int]:
    """The worker's children that no attempt has started itself. Empty where there is no /proc."""
    children: set[int] = set()
    for of_thread in glob.glob("/proc/self/task/*/children"):
        with suppress(OSError), open(of_thread) as listed:
            children.update(map(int, listed.read().split()))
    children -= {child.pid for child in multiprocessing.active_children()}
    return {pid for pid in children if pid not in _subprocesses}


def _is_alive(child: int) -> bool:
    """Without reaping it, which would take its exit status from asyncio."""
    try:
        return not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
