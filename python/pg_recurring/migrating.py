"""Installing and upgrading from an application's own migrations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pg_recurring.base.connection import connect, resolve_dsn
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts

if TYPE_CHECKING:
    from pg_recurring.base.connection import Url


def migrate(dsn: str | Url, *, role: str | None = None) -> bool:
    """Install pg_recurring in a database, or upgrade it to this package's version. Returns whether it did either.

    It works on a connection of its own, as `role` if that is given. Call it before each run of the migrations, as in
    Alembic's env.py.
    """
    with connect(resolve_dsn(dsn)) as conn:
        return database.install_or_upgrade(conn, Scripts(), role)
