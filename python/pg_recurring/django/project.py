"""The project's App, and the search for the modules that declare its work."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings as django_settings
from django.core.management import call_command, get_commands
from django.db import connections
from django.utils.module_loading import module_has_submodule

from pg_recurring.app import App, ClientMethod
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.options import JobOptions, Schedule, check_names
from pg_recurring.django import database, settings
from pg_recurring.django.tasks import declared
from pg_recurring.run import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pg_recurring.base.connection import Url
    from pg_recurring.config.model import Config

Function = TypeVar("Function")

# A reusable app may have a tasks.py for one of these, and leave it to the project to install it or not.
_OTHER_QUEUES = ("celery", "django_q", "django_rq", "dramatiq", "huey", "rq")


class ProjectApp(App):
    """An App that finds its jobs, knows the project's database, and takes management commands and Django's tasks."""

    def __init__(self) -> None:
        super().__init__(settings.setting("SOURCE"), reuse=settings.setting("REUSE"), **settings.job_defaults())
        self.commands: dict[str, tuple[str, ...]] = {}
        """The command line of each job that `command` made. It stays in the code, and never reaches the database."""
        self.django_tasks: dict[str, Any] = {}
        """The tasks of Django's task API that have been found, by the name of their handler."""
        self._adding_task = threading.Lock()

    def job(
        self,
        schedule: Schedule | None = None,
        *,
        name: str | None = None,
        concurrency: int = 1,
        **options: Unpack[JobOptions],
    ) -> Callable[[Function], Function]:
        """As in any App. It also takes a Django task, which gets the job's `args` as its keyword arguments."""
        declare_function = super().job(schedule, name=name, concurrency=concurrency, **options)

        def declare(function: Any) -> Any:
            if not declared.is_task(function):
                return declare_function(function)
            if concurrency != 1:
                raise RecurringError("a Django task takes no concurrency", "Declare the function with @app.task.")
            own = {**declared.options_of(function), **options} | ({} if schedule is None else {"schedule": schedule})
            self._add_job(name or function.name, self._name_of(function), own)
            return function

        return declare

    def command(
        self,
        schedule: Schedule | None,
        command: str,
        *arguments: str,
        name: str | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        """Schedule a management command. The job is called `name`, by default the command's name."""
        self.job(schedule, name=name or command, **options)(run_command)
        self.commands[name or command] = (command, *arguments)

    def schedule(self, name: str, schedule: Schedule | None, task: Any, /, **options: Unpack[JobOptions]) -> int:
        """Create or replace a job for a Django task at run time, as for one tenant. Returns the job's id."""
        check_names(options, JobOptions)
        handler = self._name_of(task)
        self.check_arguments(handler, options.get("args"))
        own = {**(declared.options_of(task) if declared.is_task(task) else {}), **options, "schedule": schedule}
        return self.send(None, "schedule", {**self.job_options(name, handler, own), "name": name})

    def send(self, conn: Any, method: ClientMethod, arguments: Mapping[str, Any]) -> int:
        if conn is None:
            conn = connections[settings.alias()]
        elif database.is_djangos(conn):
            database.refuse_another(conn)
        return super().send(conn, method, arguments)

    async def send_async(self, conn: Any, method: ClientMethod, arguments: Mapping[str, Any]) -> int:
        if conn is None or database.is_djangos(conn):
            return await sync_to_async(self.send)(conn, method, arguments)
        return await super().send_async(conn, method, arguments)

    def django_task(self, name: str) -> Any:
        """The Django task with this `module_path`, or None."""
        if name not in self.django_tasks:
            self.discover()
        return self.django_tasks.get(name)

    def check_arguments(self, handler: str, args: object) -> None:
        if handler in self.django_tasks:
            declared.check_arguments(self.django_tasks[handler], args)
        else:
            super().check_arguments(handler, args)

    def config(self) -> Config:
        # Without this, an agent would take the jobs of modules that nobody has imported yet for removed.
        self.discover()
        for name, (command, *_) in self.commands.items():
            if command not in get_commands():
                hint = "manage.py help lists them. Give each argument of a command as a string of its own."
                raise RecurringError(f'job "{name}": there is no management command {command!r}', hint)
        return super().config()

    def start(self, dsn: str | Url | None = None, **options: Any) -> None:
        super().start(dsn or settings.dsn(), **options)

    def discover(self) -> None:
        """Import the modules that declare work, and take in the Django tasks."""
        find_apps()
        if declared.backend_aliases():
            # Django lets a task stand in any module. The views lead to most of those that are not in a tasks.py.
            if urls := getattr(django_settings, "ROOT_URLCONF", None):
                import_module(urls)
            for task in declared.imported_tasks():
                self._add_django_task(task)

    def _add_django_task(self, task: Any) -> str:
        from pg_recurring.django.tasks.handlers import run_async_task, run_task

        name: str = task.module_path
        handler = run_async_task if inspect.iscoroutinefunction(task.func) else run_task
        with self._adding_task:
            if name not in self.django_tasks:
                self._add_function(handler, name, declared.options_of(task))
                self.django_tasks[name] = task
        return name

    def _name_of(self, function: Any) -> str:
        if declared.is_task(function):
            return self._add_django_task(declared.as_declared(function))
        if isinstance(function, str) and function not in self._functions:
            self.discover()
        return super()._name_of(function)


app = ProjectApp()


def find_apps() -> dict[App, str]:
    """Import each app's jobs.py and tasks.py. Returns `app` and any other App in them, each with its "module:name"."""
    if not apps.apps_ready:
        # As under `pg-recurring agent --app pg_recurring.django:app`, with no manage.py.
        django.setup()
    found: dict[App, str] = {app: f"{__name__}:app"}
    for installed in apps.get_app_configs():
        for submodule in ("jobs", "tasks"):
            if installed.module and module_has_submodule(installed.module, submodule):
                module = _imported(f"{installed.name}.{submodule}")
                for name, value in vars(module).items() if module else ():
                    # Not isinstance, which would make each of Django's lazy objects evaluate itself.
                    if issubclass(type(value), App):
                        found.setdefault(value, f"{installed.name}.{submodule}:{name}")
    return found


def _imported(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if name.endswith(".tasks") and error.name in _OTHER_QUEUES:
            return None
        raise


def run_command(run: Run) -> None:
    """The handler of every scheduled management command."""
    if run.handler not in app.commands:
        find_apps()
    call_command(*app.commands[run.handler])
