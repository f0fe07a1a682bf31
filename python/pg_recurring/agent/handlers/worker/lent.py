"""`run.connection` and `run.async_connection`: psycopg objects around a libpq connection that someone else keeps.

Each attempt gets new ones, so the row factory, adapters and other settings of one never reach the next.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.pq.abc import PGconn


class LentConnection(psycopg.Connection[Any]):
    def __init__(self, pgconn: PGconn, may_end_transaction: Callable[[], bool]) -> None:
        super().__init__(pgconn)
        self._may_end_transaction = may_end_transaction
        # The public setter refuses a connection that is in a transaction.
        self._autocommit = True
        self.prepare_threshold = None

    def commit(self) -> None:
        if self._may_end_transaction():
            super().commit()

    def rollback(self) -> None:
        if self._may_end_transaction():
            super().rollback()

    def close(self) -> None:
        """The connection stays open for the next attempt."""

    def __del__(self, *_: object) -> None:
        """psycopg would warn that it was never closed."""


class LentAsyncConnection(psycopg.AsyncConnection[Any]):
    def __init__(self, pgconn: PGconn, may_end_transaction: Callable[[], bool]) -> None:
        super().__init__(pgconn)
        self._may_end_transaction = may_end_transaction
        self._autocommit = True
        self.prepare_threshold = None

    async def commit(self) -> None:
        if self._may_end_transaction():
            await super().commit()

    async def rollback(self) -> None:
        if self._may_end_transaction():
            await super().rollback()

    async def close(self) -> None:
        """The connection stays open for the next attempt."""

    def __del__(self, *_: object) -> None:
        """psycopg would warn that it was never closed."""
