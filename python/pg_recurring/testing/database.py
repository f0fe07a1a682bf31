"""The test's own database."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from pg_recurring.agent.handlers.worker.database import AttemptConnections
from pg_recurring.agent.handlers.worker.lent import LentConnection
from pg_recurring.base.connection import connect, parse_dsn, resolve_dsn
from pg_recurring.base.errors import RecurringError
from pg_recurring.client import Client

_HINT = "Give a psycopg connection, django.db.connection, or the connection string or URL of the test's database."


class Sandbox:
    """One psycopg connection, whichever way the test named it."""

    def __init__(self, given: Any) -> None:
        self.transaction: Callable[[], AbstractContextManager[object]]
        """A transaction, or a savepoint if the test has one open."""
        self._is_ours = _names_a_database(given)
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
            raise RecurringError(f"cannot test on this {type(given).__name__}: it names no database", _HINT)
        self.client = Client(self.conn)

    @property
    def in_transaction(self) -> bool:
        return self.conn.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    @property
    def has_failed(self) -> bool:
        """Whether an error has spoilt the open transaction."""
        return self.conn.info.transaction_status == psycopg.pq.TransactionStatus.INERROR

    @contextmanager
    def working(self, *, transactional: bool) -> Iterator[None]:
        """Surrounds one attempt."""
        with ExitStack() as stack:
            stack.enter_context(self._surviving_errors())
            if self.is_django:
                from pg_recurring.testing.django_transactions import hidden

                stack.enter_context(hidden())
            if transactional:
                stack.enter_context(self.transaction())
            yield

    @contextmanager
    def _surviving_errors(self) -> Iterator[None]:
        """What the work has committed stays after an exception, unless it has spoilt the test's transaction."""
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

    def session(self, claim: Mapping[str, Any]) -> AttemptConnections:
        dsn = make_conninfo(self.conn.info.dsn, password=self.conn.info.password or None)
        return (_NestedConnections if self.in_transaction else AttemptConnections)(claim, dsn, lambda: self.conn.pgconn)

    def reset(self) -> None:
        self.client.configure("test_clock", "on")
        self.client.reset_test_data()

    def close(self) -> None:
        if self._is_ours:
            self.conn.close()


class _NestedConnections(AttemptConnections):
    """Inside the test's transaction, a handler's commit must not end it."""

    def may_end_transaction(self) -> bool:
        super().may_end_transaction()
        return False

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """What a new connection committed would stay behind when the test rolls back."""
        conn = LentConnection(self.pgconn, lambda: False)
        conn.row_factory = options.get("row_factory", conn.row_factory)
        return conn


def _names_a_database(given: Any) -> bool:
    """A connection string with no database's name would lead to the database of the environment."""
    if not (isinstance(given, str) or hasattr(given, "render_as_string")):
        return False
    parameters = parse_dsn(resolve_dsn(given))
    return bool(parameters.get("dbname") or parameters.get("service"))


def reset(connection: Any) -> None:
    """Remove all jobs, runs, history and settings of this connection's role, and unset the connection's clock."""
    with closing(Sandbox(connection)) as database:
        database.reset()
