"""The connection that a command works on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from pg_recurring.base import jsontext
from pg_recurring.base.connection import connect, resolve_dsn, with_role
from pg_recurring.cli.failures import complain
from pg_recurring.client import Client
from pg_recurring.install import check_version


def _show_notice(notice: psycopg.errors.Diagnostic) -> None:
    label = "warning" if notice.severity_nonlocalized == "WARNING" else "note"
    complain(notice.message_primary or "", notice.message_hint, label)


@contextmanager
def connected(dsn: str | None, *, role: str | None = None, notices: bool = True) -> Iterator[Client]:
    """A Client in autocommit, on a database whose version is one that we know."""
    with connect(with_role(resolve_dsn(dsn), role)) as conn:
        # The role's own default may be stricter, and would only add serialization failures.
        conn.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        if notices:
            conn.add_notice_handler(_show_notice)
        client = Client(conn, json_loads=jsontext.loads)
        check_version(client.version())
        yield client
