"""Installing pg_recurring in a database, and knowing which version is there."""

from __future__ import annotations

import re

from pg_recurring.base.errors import NotInstalled, RecurringError
from pg_recurring.install.scripts import Scripts


class UpgradeNeeded(RecurringError):
    """The database has an older pg_recurring than this package."""


def check_version(installed: str | None, scripts: Scripts | None = None) -> None:
    """Raise, with the remedy, unless the database has this package's version or a newer one."""
    if installed is None:
        raise not_installed()
    needed = (scripts or Scripts()).version
    if is_older(installed, needed):
        raise UpgradeNeeded(
            f"the database has pg_recurring {installed}, and this program needs {needed}", "Run: pg-recurring upgrade"
        )


def is_older(version: str, other: str) -> bool:
    return _numbers(version) < _numbers(other)


def not_installed() -> NotInstalled:
    return NotInstalled("pg_recurring is not installed in this database", "Run: pg-recurring install")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
