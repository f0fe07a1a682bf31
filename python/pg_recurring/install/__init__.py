"""Installing pg_recurring in a database, and knowing which version is there."""

from __future__ import annotations

from pg_recurring.base.errors import NotInstalled, RecurringError
from pg_recurring.install.scripts import Scripts


def check_version(installed: str | None, scripts: Scripts | None = None) -> None:
    """Raise, with the remedy, unless the database has the version that this package was written for."""
    if installed is None:
        raise not_installed()
    scripts = scripts or Scripts()
    if scripts.upgrade_chain(installed):
        raise RecurringError(
            f"the database has pg_recurring {installed}, and this program needs {scripts.version}",
            "Run: pg-recurring upgrade",
        )


def not_installed() -> NotInstalled:
    return NotInstalled("pg_recurring is not installed in this database", "Run: pg-recurring install")
