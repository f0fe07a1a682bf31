"""Which functions are Django tasks, and how one looks as a handler. This module works without the task API."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from pg_recurring.base.errors import InvalidValue
from pg_recurring.base.options import RunOptions

POSITIONAL = "*"
"""A run's `args` holds the keyword arguments by name, and under this key the list of the others."""
OWN_OPTIONS = tuple(name for name in RunOptions.__annotations__ if name not in ("queue", "priority"))
"""The options of a run for which Django has no word of its own."""
DEFAULT_PRIORITY = 100
"""Django's default is 0, and there the higher number starts first."""


def backend_aliases() -> list[str]:
    """The keys of TASKS that name our back end, or a subclass of it."""
    backends = getattr(settings, "TASKS", None)
    return [
        alias
        for alias, entry in (backends.items() if isinstance(backends, Mapping) else ())
        if isinstance(entry, Mapping) and "BACKEND" in entry
        if any(kind.__module__.startswith("pg_recurring.") for kind in inspect.getmro(import_string(entry["BACKEND"])))
    ]


def _task_classes() -> tuple[type, ...]:
    return tuple(sys.modules[name].Task for name in ("django.tasks.base", "django_tasks.base") if name in sys.modules)


def is_task(value: object) -> bool:
    return issubclass(type(value), _task_classes())


def imported_tasks() -> list[Any]:
    """The tasks at the top level of the modules that are loaded. No name from the database is ever imported."""
    classes = _task_classes()
    found: dict[str, Any] = {}
    for module in list(sys.modules.values()):
        # This leaves lazy modules, and Django's lazy objects, as they are.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        found |= {value.module_path: value for value in list(names.values()) if issubclass(type(value), classes)}
    return [as_declared(task) for task in found.values()]


def as_declared(task: Any) -> Any:
    """The task that the decorator made, where this is one that `using` has made of it."""
    first = getattr(sys.modules.get(task.func.__module__), task.func.__qualname__, None)
    return first if first is not None and is_task(first) and first.func is task.func else task


def options_of(task: Any) -> dict[str, Any]:
    """The options of its runs: the task's own, else those of its back end."""
    shared = task.get_backend().options if task.backend in backend_aliases() else {}
    own = {name: value for name in OWN_OPTIONS if (value := getattr(task, name, None)) is not None}
    return {**shared, **own, "queue": task.queue_name, "priority": DEFAULT_PRIORITY - int(task.priority)}


def packed(args: list[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if POSITIONAL in kwargs:
        raise TypeError(f"{POSITIONAL!r} cannot be the name of a task's argument")
    return {POSITIONAL: args, **kwargs} if args else dict(kwargs)


def unpacked(stored: object) -> tuple[list[Any], dict[str, Any]]:
    """Raises InvalidValue."""
    stored = {} if stored is None else stored
    if not isinstance(stored, Mapping) or not isinstance(stored.get(POSITIONAL, []), list):
        raise InvalidValue("args must be a JSON object, with the arguments by name")
    kwargs = dict(stored)
    return kwargs.pop(POSITIONAL, []), kwargs


def check_arguments(task: Any, stored: object) -> None:
    """Raises InvalidValue unless the function can be called with this `args`."""
    args, kwargs = unpacked(stored)
    context = [None] if task.takes_context else []
    try:
        # A decorator may supply arguments of the function that it wraps.
        inspect.signature(task.func, follow_wrapped=False).bind(*context, *args, **kwargs)
    except TypeError as error:
        raise InvalidValue(f'task "{task.module_path}": {error}') from None
