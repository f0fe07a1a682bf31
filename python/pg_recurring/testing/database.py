"""The test's own database."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from pg_recurring.agent.handlers.worker.database import Session
from pg_recurring.base.connection import connect, resolve_dsn
from pg_recurring.base.errors import RecurringError
from pg_recurring.client import Client

_HINT = "Give a psycopg connection, django.db.connection, or the connection string or URL of the test's database."


class Database:
    """One psycopg connection, whichever way the test named it."""

    def __init__(self, given: Any) -> None:
        self.transaction: Callable[[], AbstractContextManager[object]]
        """A transaction, or a savepoint if the test has one open."""
        self._is_ours = bool(given and (isinstance(given, str) or hasattr(given, "render_as_string")))
        self.is_django = hasattr(given, "ensure_connection")
        if self.is_django:
            from django.db.transaction import atomic

            given.ensure_connection()
            self.conn: psycopg.Connection[Any] = given.connection
            self.transaction = partial(atomic, using=given.alias)
        elif self._is_ours or isinstance(given, psycopg.Connection):
            self.conn = connect(resolve_dsn(given)) if self._is_ours else given
            self.transaction = self.conn.transaction
        else:
            # None and "" would lead to the database of the environment.
            raise RecurringError(f"cannot test on {given!r}", _HINT)
        self.client = Client(self.conn)

    @property
    def in_transaction(self) -> bool:
        return self.conn.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    @property
    def has_failed(self) -> bool:
        """Whether an error has spoilt the open transaction."""
        return self.conn.info.transaction_status == psycopg.pq.TransactionStatus.INERROR

    @contextmanager
    def surviving_errors(self) -> Iterator[None]:
        """For work that is not transactional. Its writes stay, unless it spoils the test's transaction."""
        error = None
        with self.transaction() if self.in_transaction else nullcontext():
            try:
                yield
            except Exception as raised:
                if self.has_failed:
                    raise
                error = raised
        if error:
            raise error

    def set(self, setting: str, value: str) -> None:
        with psycopg.Cursor(self.conn) as cursor:
            cursor.execute("SELECT pg_catalog.set_config(%s, %s, false)", [setting, value])

    def session(self, claim: Mapping[str, Any]) -> Session:
        dsn = make_conninfo(self.conn.info.dsn, password=self.conn.info.password or None)
        return (_NestedSession if self.in_transaction else Session)(claim, dsn, lambda: self.conn.pgconn)

    def reset(self) -> None:
        self.client.configure("test_clock", "on")
        self.client.reset_test_data()

    def close(self) -> None:
        if self._is_ours:
            self.conn.close()


class _NestedSession(Session):
    """Inside the test's transaction, a handler's commit must not end it."""

    def may_end_transaction(self) -> bool:
        super().may_end_transaction()
        return False


def reset(connection: Any) -> None:
    """Remove all jobs, runs, history and settings of this connection's role, and unset the connection's clock."""
    with closing(Database(connection)) as database:
        database.reset()
