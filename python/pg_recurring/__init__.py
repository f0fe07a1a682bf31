"""Recurring jobs that live in PostgreSQL. Each name is imported on first use, so that the agent stays small."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pg_recurring.app import App
    from pg_recurring.client import AsyncClient, Client
    from pg_recurring.current import current_run
    from pg_recurring.migrating import migrate
    from pg_recurring.run import Run
    from pg_recurring.tasks import Task

from pg_recurring.base.errors import (
    ConfigError,
    Conflict,
    ConnectionFailed,
    InvalidValue,
    NotAllowed,
    NotFound,
    NotInstalled,
    RecurringError,
    Refused,
    WrongState,
)
from pg_recurring.outcomes import Fail, Interrupted, Postpone, Retry

__all__ = [
    "App",
    "AsyncClient",
    "Client",
    "ConfigError",
    "Conflict",
    "ConnectionFailed",
    "Fail",
    "Interrupted",
    "InvalidValue",
    "NotAllowed",
    "NotFound",
    "NotInstalled",
    "Postpone",
    "RecurringError",
    "Refused",
    "Retry",
    "Run",
    "Task",
    "WrongState",
    "current_run",
    "migrate",
]

_MODULES = {
    "App": "app",
    "AsyncClient": "client",
    "Client": "client",
    "Run": "run",
    "Task": "tasks",
    "current_run": "current",
    "migrate": "migrating",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
