"""Jobs declared in Python, with a decorator."""

from __future__ import annotations

import atexit
import inspect
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from pg_recurring import run
from pg_recurring.base import targets
from pg_recurring.base.errors import RecurringError

if TYPE_CHECKING:
    from pg_recurring.agent.host.embedded import EmbeddedAgent
    from pg_recurring.config.model import Config

Function = TypeVar("Function", bound=Callable[[run.Run], object])

_CHILD_HINT = "It runs in a child process, which imports it by name: define it at the top level of a module."


class App:
    """A set of jobs and their functions. Run it with `pg-recurring agent --app module:app`, or with `start`.

    `source` names the set, as in `recurring.apply`: a job that leaves the code leaves the database at the next start.
    `defaults` are arguments of `recurring.schedule` for every job.
    """

    def __init__(self, source: str, **defaults: Any) -> None:
        self.source = source
        self._defaults = defaults
        self._jobs: dict[str, dict[str, Any]] = {}
        self._functions: dict[str, Callable[[run.Run], object]] = {}
        self._agent: EmbeddedAgent | None = None

    def job(
        self, schedule: str | dict[str, Any] | None = None, *, name: str | None = None, **arguments: Any
    ) -> Callable[[Function], Function]:
        """Schedule the decorated function. `arguments` are those of `recurring.schedule`.

        The job and its handler are called `name`, by default the function's name. The function stays as it is.
        """
        if callable(schedule):
            raise RecurringError("@app.job needs a schedule", 'Write, for example, @app.job("0 7 * * *").')
        if taken := arguments.keys() & {"sql", "handler"}:
            raise RecurringError(f"@app.job takes no {min(taken)}: the function is the job's action")

        def declare(function: Function) -> Function:
            job = self._add_function(function, name)
            self._jobs[job] = arguments if schedule is None else {"schedule": schedule, **arguments}
            return function

        return declare

    def handler(self, name: str | None = None) -> Callable[[Function], Function]:
        """Offer the decorated function as a handler with no job: for `enqueue`, or for jobs scheduled elsewhere."""
        if callable(name):
            raise RecurringError("@app.handler needs parentheses", "Write @app.handler().")

        def declare(function: Function) -> Function:
            self._add_function(function, name)
            return function

        return declare

    def config(self) -> Config:
        """The jobs and handlers, as a file would give them."""
        from pg_recurring.config.model import Config, Handler

        for function in self._functions.values():
            _check_importable(function)
        return Config(
            handlers={name: Handler(python=targets.name_of(function)) for name, function in self._functions.items()},
            source=self.source,
            jobs={name: self._arguments(name) for name in self._jobs},
            origin=f"App({self.source!r})",
        )

    def start(
        self,
        dsn: str | None = None,
        *,
        queues: Iterable[str] = (),
        concurrency: int = 8,
        poll: float | timedelta = 5,
        lease: float | timedelta = 120,
        stop_timeout: float | timedelta = 30,
        apply: bool = True,
    ) -> None:
        """Apply the jobs, and run an agent on a thread of this process until `stop` or the process's end.

        Raises RecurringError for wrong credentials, a missing extension or a bad job; a server that is down is waited
        for in the background. Does nothing if the agent is running, or in a job's own process, which imports the
        application again. Numbers are seconds.
        """
        if run.current or (self._agent and self._agent.running):
            return
        from pg_recurring.agent.definitions import Definitions
        from pg_recurring.agent.host.embedded import EmbeddedAgent
        from pg_recurring.agent.settings import Settings
        from pg_recurring.base.connection import resolve_dsn

        names = (queues,) if isinstance(queues, str) else tuple(queues)
        settings = Settings(names, concurrency, _seconds(poll), _seconds(lease), _seconds(stop_timeout), apply=apply)
        self._agent = EmbeddedAgent(resolve_dsn(dsn), settings, Definitions([self.config()]))
        atexit.register(self.stop)

    def stop(self) -> None:
        """Stop claiming, let work finish until `stop_timeout`, then stop the rest and hand it back."""
        if self._agent:
            self._agent.stop()
            atexit.unregister(self.stop)

    def _arguments(self, name: str) -> dict[str, Any]:
        """A job's arguments for `recurring.apply`, with the defaults merged in as they are in a file."""
        from pg_recurring.base.options import as_arguments
        from pg_recurring.config.defaults import merged

        try:
            return merged(name, as_arguments(self._jobs[name]), as_arguments(self._defaults)) | {"handler": name}
        except (TypeError, ValueError) as error:
            raise RecurringError(f'job "{name}": {error}') from error

    def _add_function(self, function: Function, name: str | None) -> str:
        if "<" in getattr(function, "__qualname__", "<"):
            raise RecurringError(f"{function!r} cannot be a job", _CHILD_HINT)
        name = name or function.__name__
        if name in self._functions:
            raise RecurringError(f'the name "{name}" is used twice in App({self.source!r})', "Give one another name=.")
        self._functions[name] = function
        return name


def _check_importable(function: Callable[..., object]) -> None:
    """A child process must find this function under its name, and not a later one of the same name."""
    found: Any = sys.modules.get(function.__module__)
    has_file = hasattr(found, "__file__")
    for part in function.__qualname__.split("."):
        found = getattr(found, part, None)
    if not has_file or inspect.unwrap(found) is not inspect.unwrap(function):
        raise RecurringError(f"{targets.name_of(function)} does not lead to the decorated function", _CHILD_HINT)


def _seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
