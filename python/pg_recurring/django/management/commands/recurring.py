"""manage.py recurring: the pg-recurring command, on the project's database and with the project's jobs."""

from __future__ import annotations

import argparse
import os
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from pg_recurring.base.connection import DSN_VARIABLE
from pg_recurring.cli import cli
from pg_recurring.django import settings

_TAKE_APPS = ("agent", "apply", "check")
# What these print would start pg-recurring itself, without the project.
_NOT_OFFERED = ("systemd-unit", "completion")


class Command(BaseCommand):
    help = "Runs a pg-recurring command, such as agent, jobs or runs. With none, it lists them."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *_: object, words: list[str], **options: Any) -> None:
        command, *arguments = _without_djangos_options(words) or ["--help"]
        if command in _NOT_OFFERED:
            raise CommandError(f"{command} is not offered through manage.py. Run: pg-recurring {command}")
        if command in _TAKE_APPS:
            from pg_recurring.django.project import find_apps

            arguments = [*(f"--app={target}" for target in find_apps().values()), *arguments]
        before = os.environ.get(DSN_VARIABLE)
        os.environ[DSN_VARIABLE] = settings.dsn()
        try:
            cli([command, *arguments], prog_name="manage.py recurring")
        except SystemExit as exit:
            # The caller may be call_command, whose program goes on.
            if exit.code:
                raise
        finally:
            if before is None:
                del os.environ[DSN_VARIABLE]
            else:
                os.environ[DSN_VARIABLE] = before


def _without_djangos_options(words: list[str]) -> list[str]:
    """Django has acted on these already, wherever they stand."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(words)[1]
