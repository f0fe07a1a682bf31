"""What `@app.task` makes of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar

from pg_recurring.base import targets
from pg_recurring.base.errors import InvalidValue, RecurringError
from pg_recurring.base.options import JobOptions, RunOptions, Schedule, check_names
from pg_recurring.outcomes import Fail
from pg_recurring.run import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pg_recurring.app import App
    from pg_recurring.tasks.arguments import Arguments

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _EnqueueOptions(RunOptions, total=False):
    run_at: datetime | None
    key: str | None
    on_conflict: Literal["keep", "replace"] | None
    owner: str | None


class _ScheduleOptions(JobOptions, total=False):
    owner: str | None


class Options(_EnqueueOptions, _ScheduleOptions, total=False):
    """What `using` takes: the options of a run for `enqueue`, or those of a job for `schedule`."""


class Task(Generic[P, R]):
    """A function that can still be called, and that can also be enqueued or scheduled with the same arguments."""

    def __init__(self, app: App, function: Callable[P, R], name: str | None) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise RecurringError(f"{function!r} is a generator: a task cannot yield")
        update_wrapper(self, function)
        self.app = app
        self.function = function
        self.name = name or function.__name__
        """The name of its handler, as SQL gives it to `recurring.enqueue`."""
        self.handler = self._as_handler()
        """What a worker calls with a Run."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __reduce__(self) -> str:
        """It is pickled by its name, as a function is."""
        return self.function.__qualname__

    def using(self, conn: Any = None, /, **options: Unpack[Options]) -> BoundTask[P]:
        """The task with a connection, and with options that take the place of the decorator's and the App's."""
        check_names(options, Options)
        if "args" in options:
            raise TypeError("using() takes no args: pass the task's arguments to enqueue() or schedule()")
        return BoundTask(self, conn, options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """One run, on the App's default connection. Returns the run's id."""
        return self.using().enqueue(*args, **kwargs)

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        return await self.using().enqueue_async(*args, **kwargs)

    def schedule(self, name: str, schedule: Schedule | None, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Create or replace the job `name`, on the App's default connection. Returns the job's id."""
        return self.using().schedule(name, schedule, *args, **kwargs)

    async def schedule_async(self, name: str, schedule: Schedule | None, /, *args: P.args, **kwargs: P.kwargs) -> int:
        return await self.using().schedule_async(name, schedule, *args, **kwargs)

    @cached_property
    def arguments(self) -> Arguments:
        """Made on first use: annotations may name classes that are defined further down, and pydantic loads slowly."""
        from pg_recurring.tasks.arguments import Arguments

        return Arguments(self.function, self.name)

    def _as_handler(self) -> Callable[[Run], object]:
        async def finish(coroutine: Any) -> object:
            return self.arguments.result(await coroutine)

        def plain(run: Run) -> object:
            returned = self._call_for(run)
            return finish(returned) if inspect.iscoroutine(returned) else self.arguments.result(returned)

        async def awaiting(run: Run) -> object:
            return await finish(self._call_for(run))

        handler = awaiting if targets.is_async(self.function) else plain
        # A worker imports it by this name.
        handler.__module__, handler.__qualname__ = self.function.__module__, f"{self.function.__qualname__}.handler"
        return handler

    def _call_for(self, run: Run) -> R:
        try:
            given = self.arguments.load(run.args)
        except InvalidValue as error:
            raise Fail(error.message) from None
        return self.function(*given.args, **given.kwargs)


@dataclass(frozen=True)
class BoundTask(Generic[P]):
    """What `Task.using` returns. Its calls join the transaction of the connection."""

    task: Task[P, Any]
    conn: Any
    options: Mapping[str, Any]

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """One run of the task. Returns the run's id."""
        return self.task.app.send(self.conn, "enqueue", self._run(args, kwargs))

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        return await self.task.app.send_async(self.conn, "enqueue", self._run(args, kwargs))

    def schedule(self, name: str, schedule: Schedule | None, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Create or replace the job `name`, which calls the task with these arguments. Returns the job's id."""
        return self.task.app.send(self.conn, "schedule", self._job(name, schedule, args, kwargs))

    async def schedule_async(self, name: str, schedule: Schedule | None, /, *args: P.args, **kwargs: P.kwargs) -> int:
        return await self.task.app.send_async(self.conn, "schedule", self._job(name, schedule, args, kwargs))

    def _run(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        self._allow_only(_EnqueueOptions, "enqueue")
        stored = self.task.arguments.dump(args, kwargs)
        return {**self.task.app.run_options(self.task.name), **self.options, "args": stored}

    def _job(
        self, name: str, schedule: Schedule | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        self._allow_only(_ScheduleOptions, "schedule")
        own = {**self.options, "schedule": schedule}
        stored = self.task.arguments.dump(args, kwargs)
        return {**self.task.app.job_options(name, self.task.name, own), "name": name, "args": stored}

    def _allow_only(self, allowed: type, method: str) -> None:
        if others := self.options.keys() - allowed.__annotations__.keys():
            raise TypeError(f"{method}() has no option {min(others)!r}")
