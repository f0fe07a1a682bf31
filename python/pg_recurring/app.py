"""Jobs declared in Python, with a decorator."""

from __future__ import annotations

import atexit
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

from pg_recurring import run
from pg_recurring.base import targets
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.options import (
    JobOptions,
    QueueOptions,
    RunOptions,
    Schedule,
    as_arguments,
    check_names,
    normalized,
)
from pg_recurring.current import running
from pg_recurring.tasks import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pg_recurring.agent.host.embedded import EmbeddedAgent
    from pg_recurring.base.connection import Url
    from pg_recurring.config.model import Config, Handler

HandlerFunction = Callable[[run.Run], object]
Function = TypeVar("Function", bound=HandlerFunction)
JobFunction = TypeVar("JobFunction", bound=HandlerFunction | Callable[[], object] | Task[Any, Any])
Hook = TypeVar("Hook", bound=Callable[[run.Run], object])
P = ParamSpec("P")
R = TypeVar("R")
ClientMethod = Literal["enqueue", "schedule"]

_WORKER_HINT = "It runs in a worker process, which imports it by name: define it at the top level of a module."


class App:
    """A set of jobs and their functions. Run it with `pg-recurring agent --app module:app`, or with `start`.

    `source` names the set, as in `recurring.apply`: a job that leaves the code leaves the database at the next start.
    `defaults` are options for every job, and for the runs of `enqueue`. With `reuse=False`, each attempt gets a new
    process.
    """

    def __init__(
        self, source: str, *, reuse: bool = True, schedule: Schedule | None = None, **defaults: Unpack[JobOptions]
    ) -> None:
        check_names(defaults, JobOptions)
        self.source = source
        self._reuse = reuse
        self._defaults = _with_schedule(schedule, defaults)
        self.tasks: dict[str, Task[..., Any]] = {}
        """The functions that `task` has declared, by name."""
        self._functions: dict[str, Callable[..., object]] = {}
        self._concurrency: dict[str, int] = {}
        self._options: dict[str, Mapping[str, Any]] = {}
        self._jobs: dict[str, tuple[str, Mapping[str, Any]]] = {}
        """Each job's handler, and the options that it has besides the handler's."""
        self._queues: dict[str, dict[str, Any]] = {}
        self._around: Callable[..., object] | None = None
        self._agent: EmbeddedAgent | None = None

    def job(
        self,
        schedule: Schedule | None = None,
        *,
        name: str | None = None,
        concurrency: int = 1,
        **options: Unpack[JobOptions],
    ) -> Callable[[JobFunction], JobFunction]:
        """Schedule the decorated function. `options` are the arguments of `recurring.schedule`.

        The job and its handler are called `name`, by default the function's name. The function stays as it is.
        It takes a Run or nothing. A task takes the job's `args`, and may have several jobs.
        """
        if callable(schedule):
            raise RecurringError("@app.job needs a schedule", 'Write, for example, @app.job("0 7 * * *").')
        if taken := options.keys() & {"sql", "handler"}:
            raise RecurringError(f"@app.job takes no {min(taken)}: the function is the job's action")
        check_names(options, JobOptions)

        def declare(function: JobFunction) -> JobFunction:
            given = _with_schedule(schedule, options)
            if isinstance(function, Task):
                if concurrency != 1:
                    raise RecurringError("a task has one concurrency for all of its jobs", "Give it to @app.task.")
                self._add_job(name or function.name, self._name_of(function), given)
            else:
                handler = self._add_function(function, name, given, concurrency)
                self._add_job(handler, handler, given)
            return function

        return declare

    def handler(
        self, name: str | None = None, *, concurrency: int = 1, **options: Unpack[RunOptions]
    ) -> Callable[[Function], Function]:
        """Offer the decorated function as a handler with no job. `options` are for the runs of `app.enqueue`.

        `transactional` and `timeout` hold for all of its runs that set none, whoever made them.

        Up to `concurrency` attempts of an `async def` function share one worker.
        """
        if callable(name):
            raise RecurringError("@app.handler needs parentheses", "Write @app.handler().")
        check_names(options, RunOptions)

        def declare(function: Function) -> Function:
            self._add_function(function, name, options, concurrency)
            return function

        return declare

    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(
        self, /, *, name: str | None = None, concurrency: int = 1, **options: Unpack[RunOptions]
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...

    def task(
        self, function: Any = None, /, *, name: str | None = None, concurrency: int = 1, **options: Unpack[RunOptions]
    ) -> Any:
        """Make a Task of the decorated function. Its annotations convert its arguments to JSON and back."""
        check_names(options, RunOptions)

        def declare(function: Callable[P, R]) -> Task[P, R]:
            if not hasattr(function, "__qualname__"):
                raise RecurringError(f"{function!r} cannot be a task", "Decorate a function; give a name as name=.")
            task = Task(self, function, name)
            self.tasks[self._add_function(task.handler, task.name, options, concurrency)] = task
            return task

        return declare if function is None else declare(function)

    def around(self, hook: Hook) -> Hook:
        """Surround each attempt of this App's functions. The hook takes the Run, and yields once or returns a context
        manager. It may be async if the functions are.
        """
        if self._around:
            raise RecurringError(f"App({self.source!r}) has a hook already", "Enter both contexts in one function.")
        self._around = hook
        return hook

    def queue(self, name: str, **options: Unpack[QueueOptions]) -> None:
        """Limit a queue, over all agents. A limit that is left out is removed, but a pause stays."""
        check_names(options, QueueOptions)
        self._queues[name] = as_arguments({key: value for key, value in options.items() if value is not None})

    def enqueue(
        self,
        conn: Any,
        function: HandlerFunction | str,
        args: Any = None,
        *,
        run_at: datetime | None = None,
        key: str | None = None,
        on_conflict: Literal["keep", "replace"] | None = None,
        **options: Unpack[RunOptions],
    ) -> int:
        """One run of a decorated function, in the transaction of `conn`, which is any connection that `Client` takes.

        Returns the run's id.
        """
        given = self._enqueuing(function, options, args=args, run_at=run_at, key=key, on_conflict=on_conflict)
        return self.send(conn, "enqueue", given)

    async def enqueue_async(
        self,
        conn: Any,
        function: HandlerFunction | str,
        args: Any = None,
        *,
        run_at: datetime | None = None,
        key: str | None = None,
        on_conflict: Literal["keep", "replace"] | None = None,
        **options: Unpack[RunOptions],
    ) -> int:
        """`enqueue`, on any connection that `AsyncClient` takes."""
        given = self._enqueuing(function, options, args=args, run_at=run_at, key=key, on_conflict=on_conflict)
        return await self.send_async(conn, "enqueue", given)

    def send(self, conn: Any, method: ClientMethod, arguments: Mapping[str, Any]) -> int:
        """Every run and job that the App's functions are given goes through here or `send_async`, to a Client.

        Without `conn`, an attempt uses its own connection. A subclass may know another.
        """
        from pg_recurring.client import Client

        client = Client(_attempt_for(method).connection if conn is None else conn)
        return int(getattr(client, method)(**arguments))

    async def send_async(self, conn: Any, method: ClientMethod, arguments: Mapping[str, Any]) -> int:
        from pg_recurring.client import AsyncClient

        client = AsyncClient(_attempt_for(method).async_connection if conn is None else conn)
        return int(await getattr(client, method)(**arguments))

    def run_options(self, handler: str) -> dict[str, Any]:
        """The arguments of `Client.enqueue` for a run of this handler: the decorator's options, else the App's."""
        given = {**self._defaults, **self._options[handler]}
        return {"handler": handler, **{key: given[key] for key in RunOptions.__annotations__ if key in given}}

    def job_options(self, name: str, handler: str, own: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of the job `name`: its own, else its handler's, else the App's."""
        from pg_recurring.config.defaults import merged

        given = normalized({**self._options[handler], **own})
        return merged(name, given, normalized(self._defaults)) | {"handler": handler}

    def check_arguments(self, handler: str, args: object) -> None:
        """Raises InvalidValue if the handler is a task, and cannot be called with these."""
        if task := self.tasks.get(handler):
            task.arguments.load(args)

    def config(self) -> Config:
        """The jobs, handlers and queues, as a file would give them."""
        from pg_recurring.config.model import Config

        return Config(
            handlers={name: self._handler(name) for name in self._functions},
            source=self.source,
            jobs={name: self._arguments(name) for name in self._jobs},
            queues=dict(self._queues),
            origin=f"App({self.source!r})",
        )

    def start(
        self,
        dsn: str | Url | None = None,
        *,
        queues: Iterable[str] = (),
        concurrency: int = 8,
        poll: float | timedelta = 5,
        lease: float | timedelta = 120,
        stop_timeout: float | timedelta = 20,
        apply: bool = True,
        role: str | None = None,
        trust_roles: bool = False,
        worker_start_timeout: float | timedelta = 60,
        worker_memory: int = 512,
        worker_connections: int = 5,
    ) -> None:
        """Apply the jobs, and run an agent on a thread of this process until `stop` or the process's end.

        Raises RecurringError for wrong credentials, a missing extension or a bad job; a server that is down is waited
        for in the background. Does nothing if the agent is running, or in a worker process, which imports the
        application again. Numbers are seconds.
        """
        if run.in_worker or (self._agent and self._agent.running):
            return
        from pg_recurring.agent.definitions import Definitions
        from pg_recurring.agent.host.embedded import EmbeddedAgent
        from pg_recurring.agent.settings import Settings
        from pg_recurring.base.connection import resolve_dsn

        names = (queues,) if isinstance(queues, str) else tuple(queues)
        times = (_seconds(poll), _seconds(lease), _seconds(stop_timeout))
        settings = Settings(
            names,
            concurrency,
            *times,
            apply=apply,
            roles=(role,) if role else (),
            trust_roles=trust_roles,
            worker_start_timeout=_seconds(worker_start_timeout),
            worker_memory=worker_memory,
            worker_connections=worker_connections,
        )
        self._agent = EmbeddedAgent(resolve_dsn(dsn), settings, Definitions([self.config()]))
        atexit.register(self.stop)

    def stop(self) -> None:
        """Stop claiming, let work finish until `stop_timeout`, then stop the rest and hand it back."""
        if self._agent:
            self._agent.stop()
            atexit.unregister(self.stop)

    def _handler(self, name: str) -> Handler:
        from pg_recurring.config.model import Handler

        given = self.run_options(name)
        return Handler(
            python=_importable_name(self._functions[name]),
            reuse=self._reuse,
            concurrency=self._concurrency[name],
            around=_importable_name(self._around) if self._around else None,
            options=as_arguments({key: given[key] for key in ("transactional", "timeout") if given.get(key)}),
        )

    def _arguments(self, name: str) -> dict[str, Any]:
        """The arguments for `recurring.apply` of a job that the code declares."""
        try:
            job = as_arguments(self.job_options(name, *self._jobs[name]))
            self.check_arguments(job["handler"], job.get("args"))
        except (TypeError, ValueError) as error:
            raise RecurringError(f'job "{name}": {error}') from error
        return job

    def _enqueuing(self, function: HandlerFunction | str, options: RunOptions, **run: Any) -> dict[str, Any]:
        check_names(options, RunOptions)
        return {**self.run_options(self._name_of(function)), **options, **run}

    def _name_of(self, function: Callable[..., object] | str) -> str:
        if isinstance(function, Task):
            function = function.handler
        for name, known in self._functions.items():
            if name == function or (callable(function) and inspect.unwrap(function) is inspect.unwrap(known)):
                return name
        raise RecurringError(
            f"App({self.source!r}) has no handler {getattr(function, '__qualname__', function)!r}",
            "Decorate the function with @app.handler(), and import its module first.",
        )

    def _add_job(self, name: str, handler: str, options: Mapping[str, Any]) -> None:
        if name in self._jobs:
            raise self._used_twice(name)
        self._jobs[name] = handler, options

    def _used_twice(self, name: str) -> RecurringError:
        return RecurringError(f'the name "{name}" is used twice in App({self.source!r})', "Give one another name=.")

    def _add_function(
        self, function: Callable[..., object], name: str | None, options: Mapping[str, Any], concurrency: int = 1
    ) -> str:
        if "<" in getattr(function, "__qualname__", "<"):
            raise RecurringError(f"{function!r} cannot be a job", _WORKER_HINT)
        name = name or function.__name__
        if name in self._functions:
            raise self._used_twice(name)
        if concurrency != 1:
            _check_concurrency(function, concurrency, reuse=self._reuse)
        self._functions[name], self._options[name], self._concurrency[name] = function, options, concurrency
        return name


def _attempt_for(method: ClientMethod) -> run.Run:
    if (current := running.get()) is None:
        raise RecurringError(f"{method}() needs a connection here", f"Write task.using(conn).{method}(...).")
    return current


def _check_concurrency(function: Callable[..., object], concurrency: int, *, reuse: bool) -> None:
    target = targets.name_of(function)
    if problem := targets.concurrency_problem(concurrency, in_kept_worker=reuse):
        raise RecurringError(f"{target}: {problem}")
    targets.check_can_share(function, target)


def _importable_name(function: Callable[..., object]) -> str:
    """A worker must find this function under its name, and not a later one of the same name."""
    found: Any = sys.modules.get(function.__module__)
    has_file = hasattr(found, "__file__")
    for part in function.__qualname__.split("."):
        found = getattr(found, part, None)
    if not has_file or inspect.unwrap(found) is not inspect.unwrap(function):
        raise RecurringError(f"{targets.name_of(function)} does not lead to the decorated function", _WORKER_HINT)
    return targets.name_of(function)


def _seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def _with_schedule(schedule: Schedule | None, options: Mapping[str, Any]) -> dict[str, Any]:
    return dict(options) if schedule is None else {"schedule": schedule, **options}
