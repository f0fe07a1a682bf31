"""Calling a handler's function, plain or async, so that it can be interrupted."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import TYPE_CHECKING

from pg_recurring.outcomes import Interrupted
from pg_recurring.run import Run

if TYPE_CHECKING:
    from pg_recurring.agent.handlers.worker.event_loop import HandlerLoop


class Caller:
    def __init__(self) -> None:
        self._loop: HandlerLoop | None = None
        self._interruptible = False
        self.stopped: Interrupted | None = None

    def call(self, function: Callable[[Run], object], run: Run, target: str) -> object:
        """What the function returns. `target` is its name, as "module:function"."""
        try:
            with self.interruptible():
                # Context variables that the function sets, such as the current tenant, end with the attempt.
                context = copy_context()
                returned = context.run(function, run)
                if isinstance(returned, Coroutine):
                    returned = context.run(self._event_loop().run, returned, target)
        except SystemExit as exit:
            if exit.code not in (None, 0):
                raise
            returned = None
        refuse_generator(returned, target)
        return returned

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Only the user's code is interrupted, and never the worker's own, such as a commit."""
        try:
            self._interruptible = True
            self.check_not_stopped()
            yield
        finally:
            self._interruptible = False

    def stop(self, reason: str) -> None:
        """Called from a signal handler. A second signal does nothing, so that `finally` blocks can finish."""
        if self.stopped:
            return
        self.stopped = Interrupted(reason)
        if self._interruptible and not (self._loop and self._loop.cancel_if_waiting(self.stopped)):
            raise self.stopped

    def check_not_stopped(self) -> None:
        if self.stopped:
            raise self.stopped

    @property
    def spoilt(self) -> bool:
        """Whether the event loop is unfit for another attempt."""
        return bool(self._loop and self._loop.spoilt)

    def close(self) -> None:
        if self._loop:
            self._loop.finish()

    def _event_loop(self) -> HandlerLoop:
        if not self._loop:
            from pg_recurring.agent.handlers.worker.event_loop import HandlerLoop

            self._loop = HandlerLoop()
        return self._loop


def refuse_generator(returned: object, target: str) -> None:
    if isinstance(returned, Generator | AsyncGenerator):
        raise TypeError(f"{target} is a generator, so none of its code has run: a handler cannot yield")
