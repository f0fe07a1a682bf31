"""The optional setting PG_RECURRING, and the project's database."""

from __future__ import annotations

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

_DEFAULTS: dict[str, Any] = {"DATABASE": DEFAULT_DB_ALIAS, "SOURCE": "django", "REUSE": True, "DEFAULTS": {}}
DATABASE_HINT = 'Choose another with PG_RECURRING = {"DATABASE": ...}.'
MARK = {"fallback_application_name": "pg-recurring-django"}
"""Shows, in a worker too, that a connection string is the project's. No other may be given the project's password."""


def setting(name: str) -> Any:
    given = getattr(settings, "PG_RECURRING", {})
    if unknown := given.keys() - _DEFAULTS.keys():
        raise ImproperlyConfigured(f"PG_RECURRING has no key {min(unknown)!r}. It takes {', '.join(_DEFAULTS)}.")
    return given.get(name, _DEFAULTS[name])


def job_defaults() -> dict[str, Any]:
    return {"time_zone": settings.TIME_ZONE, **setting("DEFAULTS")}


def on_postgresql() -> bool:
    """False where the settings choose another kind of database, such as SQLite in development."""
    name = setting("DATABASE")
    if name not in connections:
        raise ImproperlyConfigured(f'PG_RECURRING["DATABASE"] is {name!r}, which is not a key of DATABASES.')
    return connections[name].vendor == "postgresql"


def holds_jobs(using: str) -> bool:
    return using == setting("DATABASE") and on_postgresql()


def alias() -> str:
    """The key of DATABASES under which the jobs live."""
    name: str = setting("DATABASE")
    if not on_postgresql():
        raise ImproperlyConfigured(
            f'pg_recurring needs PostgreSQL, and DATABASES["{name}"] is not such a database. {DATABASE_HINT}'
        )
    return name


def role() -> str | None:
    """The role that the project works as, if that is not the one that logs in."""
    return connections[alias()].settings_dict["OPTIONS"].get("assume_role") or None


def connection_parameters() -> dict[str, Any]:
    """Those of libpq, as the database's back end gives them now. During tests they lead to the test database."""
    from psycopg.pq import Conninfo

    keywords = {option.keyword.decode() for option in Conninfo.get_defaults()}
    return {key: value for key, value in connections[alias()].get_connection_params().items() if key in keywords}


def login_dsn() -> str:
    from psycopg.conninfo import make_conninfo

    return make_conninfo(**connection_parameters() | MARK)


def dsn() -> str:
    """`login_dsn`, for sessions that work as the project's role."""
    from pg_recurring.base.connection import with_role

    return with_role(login_dsn(), role())
