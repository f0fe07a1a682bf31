"""Each release has a migration, so that `migrate --plan`, `migrate --check` and `runserver` report its upgrade."""

from __future__ import annotations

from typing import Any

from django.db import migrations

from pg_recurring.django.apps import install_or_upgrade


class Upgrade(migrations.RunPython):
    """`migrate` has usually done this by now, ahead of every app's migrations. Unapplying it removes nothing."""

    def __init__(self, version: str) -> None:
        super().__init__(_upgrade, self.noop)
        self.version = version

    def describe(self) -> str:
        return f"Install pg_recurring {self.version}, or upgrade to it"


def _upgrade(apps: Any, schema_editor: Any) -> None:
    install_or_upgrade(schema_editor.connection.alias, verbosity=0)
