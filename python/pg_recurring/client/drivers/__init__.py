"""One small adapter for each kind of connection. Each is imported when such a connection is first used."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, Protocol

from pg_recurring.client.statements import Rows


class Connection(Protocol):
    """What the connections that Client takes have in common, for type checkers."""

    def commit(self) -> None: ...


class AsyncConnection(Protocol):
    """The same for AsyncClient."""

    def close(self) -> Awaitable[object]: ...


Parameters = Sequence[str | None]
# libpq's PQTRANS_INTRANS and PQTRANS_INERROR.
_IN_A_BLOCK = (2, 3)


class Driver:
    """An adapter for a DB-API connection. Others override what differs."""

    lock: AbstractContextManager[object] = nullcontext()
    """Held for a whole call. It is needed where threads may share a connection, or their savepoints would mix."""

    def __init__(self, conn: Any) -> None:
        self.conn = conn

    def in_transaction(self) -> bool:
        """Whether the next statement belongs to a transaction that outlasts it."""
        return joins_transaction(self.conn)

    def cursor(self) -> Any:
        return self.conn.cursor()

    def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        with self.cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else []


class AsyncDriver(Protocol):
    """As Driver."""

    lock: AbstractAsyncContextManager[object]

    async def in_transaction(self) -> bool: ...

    async def fetch(self, sql: str, parameters: Parameters = ()) -> Rows: ...


def joins_transaction(conn: Any) -> bool:
    """For a connection of psycopg 3 or psycopg2."""
    return not conn.autocommit or conn.info.transaction_status in _IN_A_BLOCK


# Classes are known by their package and name, so that no driver is imported in order to tell them apart.
_BLOCKING = {
    ("psycopg", "Connection"): "psycopg.Psycopg",
    ("psycopg2", "connection"): "psycopg2.Psycopg2",
    ("django", "BaseDatabaseWrapper"): "django.Django",
    ("django", "ConnectionProxy"): "django.Django",
    ("sqlalchemy", "Connection"): "sqlalchemy.Core",
    ("sqlalchemy", "Session"): "sqlalchemy.Orm",
    ("sqlalchemy", "scoped_session"): "sqlalchemy.Orm",
}
_AWAITING = {
    ("psycopg", "AsyncConnection"): "psycopg.AsyncPsycopg",
    ("asyncpg", "Connection"): "asyncpg.Asyncpg",
    ("asyncpg", "PoolConnectionProxy"): "asyncpg.Asyncpg",
    ("sqlalchemy", "AsyncConnection"): "sqlalchemy.AsyncCore",
    ("sqlalchemy", "AsyncSession"): "sqlalchemy.AsyncOrm",
    ("sqlalchemy", "async_scoped_session"): "sqlalchemy.AsyncScoped",
}


def blocking(conn: object) -> Driver:
    driver: Driver = _adapter(conn, _BLOCKING)
    return driver


def awaiting(conn: object) -> AsyncDriver:
    driver: AsyncDriver = _adapter(conn, _AWAITING)
    return driver


def _adapter(conn: object, adapters: dict[tuple[str, str], str]) -> Any:
    # A proxy that a tracing library has put around a connection gives the real class as __class__.
    for kind in conn.__class__.__mro__:
        key = (kind.__module__.partition(".")[0], kind.__name__)
        if key in adapters:
            module, name = adapters[key].split(".")
            return getattr(import_module(f"{__name__}.{module}"), name)(conn)
        if key in _BLOCKING or key in _AWAITING:
            raise TypeError(f"a {'.'.join(key)} needs pg_recurring.{'Client' if key in _BLOCKING else 'AsyncClient'}")
    raise TypeError(
        f"{type(conn).__name__} is not a connection: give an open one of psycopg, psycopg2, asyncpg or Django, or "
        "SQLAlchemy's connection or session. From a pool or an engine, take a connection first"
    )
