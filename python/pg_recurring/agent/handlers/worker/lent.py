"""`run.connection` and `run.async_connection`: psycopg objects around a libpq connection that someone else keeps.

Each attempt gets new ones, so the row factory, adapters and other settings of one never reach the next.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any, Literal, NoReturn, cast
from weakref import ref

import psycopg
from psycopg.pq import ConnStatus, TransactionStatus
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


class _NotYetConnected:
    status, transaction_status = ConnStatus.OK, TransactionStatus.IDLE

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError("run.async_connection gets its connection with its first statement: execute one first")


class LazyAsyncConnection(LentAsyncConnection):
    """It gets its libpq connection when it is first used, which may mean waiting for one."""

    def __init__(self, take: Callable[[], Awaitable[PGconn]], may_end_transaction: Callable[[], bool]) -> None:
        super().__init__(cast(PGconn, _NotYetConnected()), may_end_transaction)
        _let_cursors_follow()
        self._take = take
        # psycopg takes this lock before each statement.
        self.lock = _LockThatConnects(self._connect)

    @property
    def connection(self) -> Any:
        """What `psycopg.sql` quotes with. Given None, it quotes in a way that suits any connection."""
        return None if isinstance(self.pgconn, _NotYetConnected) else self

    @asynccontextmanager
    async def transaction(self, *arguments: Any, **options: Any) -> AsyncIterator[psycopg.AsyncTransaction]:
        await self._connect()
        async with super().transaction(*arguments, **options) as transaction:
            yield transaction

    async def _connect(self) -> None:
        if self.pgconn is not (pgconn := await self._take()):
            pgconn.notice_handler = partial(self._notice_handler, ref(self))
            pgconn.notify_handler = partial(self._notify_handler, ref(self))
            self.pgconn = pgconn


class _LockThatConnects(asyncio.Lock):
    def __init__(self, connect: Callable[[], Awaitable[None]]) -> None:
        super().__init__()
        self._connect = connect

    async def acquire(self) -> Literal[True]:
        await self._connect()
        return await super().acquire()


@cache
def _let_cursors_follow() -> None:
    """A cursor keeps the libpq connection that it finds when it is made, which may be before there is one."""
    following = property(lambda cursor: cursor.connection.pgconn, lambda cursor, _: None)
    psycopg.AsyncCursor._pgconn = psycopg.AsyncServerCursor._pgconn = following  # type: ignore[assignment]
