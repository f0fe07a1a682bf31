"""psycopg 3, whose connections may be shared by threads or by tasks."""

from __future__ import annotations

import asyncio
import threading
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.rows import tuple_row

from pg_recurring.client.drivers import Driver, Parameters, joins_transaction
from pg_recurring.client.statements import Rows

_locks: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


class Psycopg(Driver):
    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        super().__init__(conn)
        self.lock = _locks.setdefault(conn, threading.RLock())

    def cursor(self) -> Any:
        # Not conn.cursor(): the connection's own cursor and row factories may be of any kind.
        return psycopg.Cursor(self.conn, row_factory=tuple_row)


class AsyncPsycopg:
    def __init__(self, conn: psycopg.AsyncConnection[Any]) -> None:
        self.conn = conn
        self.lock: AbstractAsyncContextManager[object] = _locks.setdefault(conn, asyncio.Lock())

    async def in_transaction(self) -> bool:
        return joins_transaction(self.conn)

    async def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        async with psycopg.AsyncCursor(self.conn, row_factory=tuple_row) as cursor:
            await cursor.execute(sql, parameters)
            return await cursor.fetchall() if cursor.description else []
