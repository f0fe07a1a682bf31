"""The optional setting PG_RECURRING, and the project's database."""

from __future__ import annotations

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

_DEFAULTS: dict[str, Any] = {"DATABASE": DEFAULT_DB_ALIAS, "SOURCE": "django", "REUSE": True, "DEFAULTS": {}}


def setting(name: str) -> Any:
    given = getattr(settings, "PG_RECURRING", {})
    if unknown := given.keys() - _DEFAULTS.keys():
        raise ImproperlyConfigured(f"PG_RECURRING has no key {min(unknown)!r}. It takes {', '.join(_DEFAULTS)}.")
    return given.get(name, _DEFAULTS[name])


def alias() -> str:
    """The key of DATABASES under which the jobs live."""
    name: str = setting("DATABASE")
    if name not in connections or connections[name].vendor != "postgresql":
        raise ImproperlyConfigured(
            f'pg_recurring needs PostgreSQL, and DATABASES["{name}"] is not such a database. '
            'Choose another with PG_RECURRING = {"DATABASE": ...}.'
        )
    return name


def dsn() -> str:
    """The connection string of that database. During tests it is the test database's."""
    from psycopg.conninfo import make_conninfo
    from psycopg.pq import Conninfo

    from pg_recurring.base.connection import with_role

    database = connections[alias()]
    keywords = {option.keyword.decode() for option in Conninfo.get_defaults()}
    parameters = {key: value for key, value in database.get_connection_params().items() if key in keywords}
    return with_role(make_conninfo(**parameters), database.settings_dict["OPTIONS"].get("assume_role"))
