"""Naming a function as "module:attribute", and finding it again in another process."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import cache, reduce
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from pg_recurring.base.errors import RecurringError

_SCRIPT_MODULE = "__pg_recurring_main__"
_MOST_SHARING = 1000


def name_of(function: Callable[..., object]) -> str:
    """A function of the main script is named by that script's module, or else by its path."""
    module = function.__module__
    if module == "__main__":
        script = sys.modules[module]
        module = script.__spec__.name if script.__spec__ else getattr(script, "__file__", module)
    return f"{module}:{function.__qualname__}"


def resolve(target: str) -> Any:
    place, _, attribute = target.rpartition(":")
    return reduce(getattr, attribute.split("."), _load_script(place) if "/" in place else import_module(place))


@cache
def _load_script(path: str) -> object:
    """The script gets another name than __main__, so that its `if __name__ == "__main__"` part does not run."""
    spec = spec_from_file_location(_SCRIPT_MODULE, path, loader=SourceFileLoader(_SCRIPT_MODULE, path))
    assert spec
    assert spec.loader
    module = sys.modules[_SCRIPT_MODULE] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_async(function: Callable[..., object]) -> bool:
    """A decorator may have wrapped it in a plain function."""
    return inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))


def check_can_share(function: Callable[..., object], target: str) -> None:
    """For a function with a concurrency."""
    if not is_async(function):
        raise RecurringError(f"{target} has a concurrency, and only an `async def` function can share a worker")


def concurrency_problem(concurrency: int, *, in_kept_worker: bool) -> str | None:
    if not 1 <= concurrency <= _MOST_SHARING:
        return f"concurrency must be from 1 to {_MOST_SHARING}, not {concurrency}"
    if concurrency > 1 and not in_kept_worker:
        return "concurrency needs a Python worker that is kept, so it rules out command, database and reuse: false"
    return None
