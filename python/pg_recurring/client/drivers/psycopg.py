"""psycopg 3, whose connections may be shared by threads or by tasks."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakKeyDictionary

import psycopg

from pg_recurring.client.drivers import Driver, Parameters, joins_transaction
from pg_recurring.client.statements import Rows

_locks: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


def _text_row(cursor: object) -> Callable[[Sequence[Any]], list[Any]]:
    """Under the client encoding SQL_ASCII, psycopg sends text as UTF-8 and gives it back as bytes."""
    return lambda values: [value.decode(errors="replace") if type(value) is bytes else value for value in values]


def _has_rows(sql: str, cursor: Any) -> bool:
    """In pipeline mode a cursor has no description until its rows are fetched."""
    return sql.startswith("SELECT") or cursor.description is not None


class Psycopg(Driver):
    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        super().__init__(conn)
        self.lock = _locks.setdefault(conn, threading.RLock())

    def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        # Not conn.cursor(): the connection's own cursor and row factories may be of any kind.
        with psycopg.Cursor(self.conn, row_factory=_text_row) as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetchall() if _has_rows(sql, cursor) else []


class AsyncPsycopg:
    def __init__(self, conn: psycopg.AsyncConnection[Any]) -> None:
        self.conn = conn
        self.lock: AbstractAsyncContextManager[object] = _locks.setdefault(conn, asyncio.Lock())

    async def in_transaction(self) -> bool:
        return joins_transaction(self.conn)

    async def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        async with psycopg.AsyncCursor(self.conn, row_factory=_text_row) as cursor:
            await cursor.execute(sql, parameters)
            return await cursor.fetchall() if _has_rows(sql, cursor) else []
