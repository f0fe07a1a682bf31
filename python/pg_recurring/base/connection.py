"""Finding and opening the database. No message from here holds a password."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_recurring.base.errors import ConnectionFailed

DSN_VARIABLE = "PG_RECURRING_DSN"
_SHOWN = ("service", "host", "hostaddr", "port", "dbname", "user")
_DSN_HINT = (
    "Write it as 'host=db dbname=shop user=app' or postgresql://app@db/shop. "
    "In a URL, percent-encode the password's special characters."
)


def resolve_dsn(dsn: str | None, environ: Mapping[str, str] = os.environ) -> str:
    """`dsn`, else PG_RECURRING_DSN, else "", which leaves it to libpq's own variables and files."""
    chosen = environ.get(DSN_VARIABLE, "") if dsn is None else dsn
    # As in psql, a bare word is a database's name.
    if chosen and not any(mark in chosen for mark in "=:@/ "):
        return make_conninfo(dbname=chosen)
    return chosen


def parse_dsn(dsn: str) -> dict[str, str]:
    """The parameters of a connection string."""
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(dsn).items()}
    except (psycopg.ProgrammingError, UnicodeError):
        # libpq quotes the part that it cannot read, which may be the password.
        raise ConnectionFailed("the connection string is malformed", _DSN_HINT) from None
    if dsn.startswith(("postgresql://", "postgres://")) and _has_stray_password(parameters):
        raise ConnectionFailed("the connection string is malformed", _DSN_HINT)
    return parameters


def _has_stray_password(parameters: Mapping[str, str]) -> bool:
    """An unescaped @ or / in a URL's password moves part of it into the host, the port or the database's name."""
    hosts = parameters.get("host", "").split(",")
    return (
        any("@" in host[1:] and not host.startswith("/") for host in hosts)
        or not all(port.isdigit() for port in parameters.get("port", "").split(",") if port)
        or ("@" in parameters.get("dbname", "") and "user" not in parameters)
    )


def describe_dsn(dsn: str) -> str:
    """Where a connection string points, safe to log."""
    parameters = parse_dsn(dsn)
    return " ".join(f"{key}={parameters[key]}" for key in _SHOWN if key in parameters) or "the default database"


def connect(dsn: str | None = None, **options: Any) -> psycopg.Connection[Any]:
    """An autocommit connection that also works through PgBouncer. `options` go to `psycopg.connect`."""
    dsn = resolve_dsn(dsn)
    defaults: dict[str, Any] = {
        "autocommit": True,
        "prepare_threshold": None,
        "client_encoding": "UTF8",
        "fallback_application_name": "pg-recurring",
    }
    if "connect_timeout" not in parse_dsn(dsn) and "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = 10
    try:
        return psycopg.connect(dsn, **(defaults | options))
    except psycopg.Error as error:
        reason = " ".join(str(error).removeprefix("connection failed: ").removeprefix("connection is bad: ").split())
        raise ConnectionFailed(
            f"cannot connect to {describe_dsn(dsn)}: {reason}",
            f"Name the database with --dsn, {DSN_VARIABLE}, or PGHOST, PGDATABASE and PGUSER.",
        ) from error
