"""What adding the app to INSTALLED_APPS sets up."""

from __future__ import annotations

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError
from django.db.models.signals import pre_migrate

from pg_recurring import run
from pg_recurring.base import framework
from pg_recurring.base.errors import RecurringError
from pg_recurring.django import settings
from pg_recurring.django.framework import Django


class RecurringConfig(AppConfig):
    name = "pg_recurring.django"
    label = "pg_recurring"
    verbose_name = "Jobs and tasks"

    def ready(self) -> None:
        run.database_class = "pg_recurring.django.worker:DjangoDatabase"
        framework.current = Django()
        checks.register(check_settings)
        # Before the project's migrations, so that they can call its functions.
        pre_migrate.connect(install_or_upgrade, sender=self)


def check_settings(**_: object) -> list[checks.CheckMessage]:
    try:
        if settings.on_postgresql():
            return []
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="pg_recurring.E001")]
    message = f'DATABASES["{settings.setting("DATABASE")}"] is not PostgreSQL, so no job can be enqueued or run.'
    return [checks.Warning(message, hint=settings.DATABASE_HINT, id="pg_recurring.W001")]


def install_or_upgrade(using: str, verbosity: int, **signal: Any) -> None:
    if not settings.holds_jobs(using):
        return
    from pg_recurring.migrating import migrate

    try:
        changed = migrate(settings.login_dsn(), role=settings.role())
    except RecurringError as error:
        raise CommandError(" ".join(filter(None, (f"pg_recurring: {error.message}.", error.hint)))) from error
    if changed and verbosity:
        print("Brought pg_recurring up to date in the database.", file=signal.get("stdout"))
