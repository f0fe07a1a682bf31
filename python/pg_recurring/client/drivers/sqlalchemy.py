"""SQLAlchemy's connections and sessions, on any of its PostgreSQL drivers."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import sqlalchemy

from pg_recurring.client.drivers import Driver, Parameters
from pg_recurring.client.statements import Rows


class Core(Driver):
    def connection(self) -> sqlalchemy.Connection:
        conn: sqlalchemy.Connection = self.conn
        return conn

    def in_transaction(self) -> bool:
        # SQLAlchemy begins a transaction by itself, except at the isolation level AUTOCOMMIT.
        return not self.connection().connection.autocommit

    def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        named = {f"p{number}": value for number, value in enumerate(parameters)}
        placeholders = tuple(f"CAST(:{name} AS text)" for name in named)
        result = self.connection().execute(sqlalchemy.text(sql % placeholders), named)
        return result.all() if result.returns_rows else []


class Orm(Core):
    def connection(self) -> sqlalchemy.Connection:
        # A session takes a connection anew for each of its transactions.
        conn: sqlalchemy.Connection = self.conn.connection()
        return conn


class AsyncCore:
    """The async classes wrap the blocking ones, which `run_sync` hands out."""

    lock: AbstractAsyncContextManager[object] = nullcontext()
    blocking: type[Core] = Core

    def __init__(self, conn: Any) -> None:
        self.conn = conn

    def current(self) -> Any:
        return self.conn

    async def in_transaction(self) -> bool:
        return bool(await self.current().run_sync(lambda conn: self.blocking(conn).in_transaction()))

    async def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        rows: Rows = await self.current().run_sync(lambda conn: self.blocking(conn).fetch(sql, parameters))
        return rows


class AsyncOrm(AsyncCore):
    blocking = Orm


class AsyncScoped(AsyncOrm):
    def current(self) -> Any:
        return self.conn()
