"""asyncpg's Connection, also one from its pool."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from pg_recurring.client.drivers import Parameters
from pg_recurring.client.statements import Rows


class Asyncpg:
    # asyncpg itself refuses two tasks on one connection.
    lock: AbstractAsyncContextManager[object] = nullcontext()

    def __init__(self, conn: Any) -> None:
        self.conn = conn

    async def in_transaction(self) -> bool:
        return bool(self.conn.is_in_transaction())

    async def fetch(self, sql: str, parameters: Parameters = ()) -> Rows:
        placeholders = tuple(f"${number}::text" for number in range(1, len(parameters) + 1))
        rows: Rows = await self.conn.fetch(sql % placeholders, *parameters)
        return rows
