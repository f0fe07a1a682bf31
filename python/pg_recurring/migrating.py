"""Installing and upgrading from an application's own migrations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pg_recurring.base.connection import connect, resolve_dsn
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts

if TYPE_CHECKING:
    from pg_recurring.base.connection import Url


def migrate(dsn: str | Url) -> bool:
    """Install pg_recurring in a database, or upgrade it to this package's version. Returns whether it did either.

    It works on a connection of its own. Call it before each run of the migrations, as in Alembic's env.py.
    """
    scripts = Scripts()
    with connect(resolve_dsn(dsn)) as conn:
        return database.upgrade(conn, scripts) if database.find(conn) else database.install(conn, scripts)
