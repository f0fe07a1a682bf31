"""From a handler's name to what is called with each Run. Workers and InlineAgent all load functions here."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any

from pg_recurring.base import targets
from pg_recurring.base.errors import RecurringError
from pg_recurring.current import working_for
from pg_recurring.run import Run
from pg_recurring.tasks import Task

Function = Callable[[Run], Any]


def load(target: str, around: str | None) -> Function:
    """The function, called as the current run and inside its App's hook. It is `async def` if the function is."""
    named = targets.resolve(target)
    found: Any = named.handler if isinstance(named, Task) else named
    function: Function = found if _takes_run(found) else lambda run: found()
    hook = _hook(targets.resolve(around)) if around else lambda run: nullcontext()

    def call(run: Run) -> object:
        returned = None
        with working_for(run):
            if not isinstance(surroundings := hook(run), AbstractContextManager):
                raise RecurringError(f"{around} must be a plain context manager, since {target} is a plain function")
            with surroundings:
                returned = function(run)
        # A decorator can hide that a function is async, and then none of its own code has run yet.
        return call_async(run, lambda run: returned) if isinstance(returned, Coroutine) else returned

    async def call_async(run: Run, start: Callable[[Run], Awaitable[object]] = function) -> object:
        with working_for(run):
            if isinstance(surroundings := hook(run), AbstractContextManager):
                with surroundings:
                    return await start(run)
            else:
                async with surroundings:
                    return await start(run)
        return None

    return call_async if targets.is_async(found) else call


def _hook(function: Any) -> Function:
    if inspect.isgeneratorfunction(function):
        return contextmanager(function)
    return asynccontextmanager(function) if inspect.isasyncgenfunction(function) else function


def _takes_run(function: Callable[..., object]) -> bool:
    """A decorator that passes any arguments on leaves the answer to the function inside it."""
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except (ValueError, NameError):  # From Python 3.14 on, a signature evaluates its annotations.
        return True
    first = next(iter(parameters), None)
    if first and first.kind is first.VAR_POSITIONAL and hasattr(function, "__wrapped__"):
        return _takes_run(function.__wrapped__)
    return first is not None
