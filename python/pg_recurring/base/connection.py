"""Finding and opening the database. No message from here holds a password."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn

from pg_recurring.base import framework, sqlalchemy_urls
from pg_recurring.base.errors import ConnectionFailed, RecurringError
from pg_recurring.base.sqlalchemy_urls import Url as Url

DSN_VARIABLE = "PG_RECURRING_DSN"
_SHOWN = ("service", "host", "hostaddr", "port", "dbname", "user")
_DSN_HINT = (
    "Write it as 'host=db dbname=shop user=app' or postgresql://app@db/shop. "
    "In a URL, percent-encode the password's special characters."
)


def resolve_dsn(dsn: str | Url | None, environ: Mapping[str, str] = os.environ) -> str:
    """`dsn`, else PG_RECURRING_DSN, else "", which leaves it to libpq's own variables and files."""
    if dsn is None:
        dsn = environ.get(DSN_VARIABLE, "")
    if not isinstance(dsn, str):
        return _from_sqlalchemy(dsn)
    if url := sqlalchemy_urls.parse(dsn):
        return _from_sqlalchemy(url)
    # As in psql, a bare word is a database's name.
    if dsn and not any(mark in dsn for mark in "=:@/ "):
        return make_conninfo(dbname=dsn)
    return dsn


def _from_sqlalchemy(url: Url) -> str:
    parameters = sqlalchemy_urls.parameters(url)
    with suppress(psycopg.ProgrammingError, UnicodeError):
        if not _has_stray_password(parameters):
            return make_conninfo("", **parameters)
    raise ConnectionFailed("the connection string is malformed", _DSN_HINT)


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
    place = " ".join(f"{key}={parameters[key]}" for key in _SHOWN if key in parameters) or "the default database"
    return f"{place} as {role}" if (role := role_of(dsn)) else place


def effective_parameters(dsn: str) -> dict[str, str]:
    """The parameters of a connection string, with those that libpq adds from a service file and the environment."""
    # libpq gathers all the parameters first. The invalid one then stops it before it reaches for any server.
    conn = PGconn.connect_start(make_conninfo("", **{**parse_dsn(dsn), "sslmode": "invalid"}).encode())
    try:
        return {
            each.keyword.decode(): each.val.decode() for each in conn.info if each.val and each.keyword != b"sslmode"
        }
    finally:
        conn.finish()


def with_role(dsn: str, role: str | None) -> str:
    """A connection string whose sessions work as `role`, just as after ALTER ROLE login SET role = ...

    A setting that is sent at login is what RESET ROLE returns to, and reaches any program that is given the string.
    """
    if role is None:
        return dsn
    if role in ("", "none"):
        raise RecurringError(f'"{role}" is not the name of a role', "Leave it out to work as the role that logs in.")
    setting = "-c role=" + re.sub(r"[\s\\]", r"\\\g<0>", role)
    return make_conninfo(dsn, options=f"{effective_parameters(dsn).get('options', '')} {setting}".lstrip())


def role_of(dsn: str) -> str | None:
    """The role that `with_role` has put into a connection string."""
    found = re.search(r"(?:^| )-c role=((?:\\.|\S)+)$", parse_dsn(dsn).get("options", ""), re.DOTALL)
    return re.sub(r"\\(.)", r"\1", found[1], flags=re.DOTALL) if found else None


def connect(dsn: str | Url | None = None, **options: Any) -> psycopg.Connection[Any]:
    """An autocommit connection that also works through PgBouncer. `options` go to `psycopg.connect`."""
    dsn = framework.current.renewed(resolve_dsn(dsn))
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
