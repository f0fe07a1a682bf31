"""The project's App, and the search for jobs.py modules."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import django
from django.apps import apps
from django.conf import settings as django_settings
from django.core.management import call_command, get_commands
from django.utils.module_loading import module_has_submodule

from pg_recurring.app import App
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.options import JobOptions, Schedule
from pg_recurring.django import settings
from pg_recurring.run import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pg_recurring.base.connection import Url
    from pg_recurring.config.model import Config


class ProjectApp(App):
    """An App that finds its jobs, knows the project's database, and can schedule management commands."""

    def __init__(self) -> None:
        defaults = {"time_zone": django_settings.TIME_ZONE, **settings.setting("DEFAULTS")}
        super().__init__(settings.setting("SOURCE"), reuse=settings.setting("REUSE"), **defaults)
        self.commands: dict[str, tuple[str, ...]] = {}
        """The command line of each job that `command` made. It stays in the code, and never reaches the database."""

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

    def config(self) -> Config:
        # Without this, an agent would take the jobs of modules that nobody has imported yet for removed.
        find_apps()
        for name, (command, *_) in self.commands.items():
            if command not in get_commands():
                hint = "manage.py help lists them. Give each argument of a command as a string of its own."
                raise RecurringError(f'job "{name}": there is no management command {command!r}', hint)
        return super().config()

    def start(self, dsn: str | Url | None = None, **options: Any) -> None:
        super().start(dsn or settings.dsn(), **options)

    def _name_of(self, function: Any) -> str:
        if isinstance(function, str):
            find_apps()
        return super()._name_of(function)


app = ProjectApp()


def find_apps() -> list[str]:
    """Import each installed app's jobs.py. Returns `app` and any other App that they hold, as "module:name"."""
    if not apps.apps_ready:
        # As under `pg-recurring agent --app pg_recurring.django:app`, with no manage.py.
        django.setup()
    found: dict[App, str] = {app: f"{__name__}:app"}
    for installed in apps.get_app_configs():
        if installed.module and module_has_submodule(installed.module, "jobs"):
            module = import_module(f"{installed.name}.jobs")
            for name, value in vars(module).items():
                # Not isinstance, which would make each of Django's lazy objects evaluate itself.
                if issubclass(type(value), App):
                    found.setdefault(value, f"{module.__name__}:{name}")
    return list(found.values())


def run_command(run: Run) -> None:
    """The handler of every scheduled management command."""
    if run.handler not in app.commands:
        find_apps()
    call_command(*app.commands[run.handler])
