"""The connections of a shared worker. An attempt has one from its first statement to its end."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Context
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pg_recurring.agent.handlers.worker import database
from pg_recurring.agent.handlers.worker.database import AttemptConnections, Claim, ConnectionLost, Database, Unavailable
from pg_recurring.agent.threads import in_thread
from pg_recurring.base.errors import RecurringError

if TYPE_CHECKING:
    import psycopg
    from psycopg.pq.abc import PGconn

T = TypeVar("T")


class ConnectionPool:
    """Opens up to `size` connections, on demand. An attempt that finds them all in use waits its turn."""

    def __init__(self, source: Database, size: int) -> None:
        self._source = source
        self._free = asyncio.Semaphore(size)
        self._idle: list[psycopg.Connection[Any]] = []
        self._for_lookups: psycopg.Connection[Any] | None = None

    async def take(self, claim: Claim, first_statement: str) -> psycopg.Connection[Any]:
        """A connection, after this statement. One that has died since its last attempt is replaced."""
        await self._free.acquire()
        try:
            while True:
                while self._idle:
                    with suppress(Exception):
                        return await _executed(self._idle.pop(), first_statement)
                try:
                    return await _beside(lambda: self._source.open(first_statement))
                except Unavailable as error:
                    self._source.on_wait(claim, error.outcome)
                await asyncio.sleep(database.TRY_AGAIN_AFTER)
        except BaseException:
            self._free.release()
            raise

    async def give_back(self, conn: psycopg.Connection[Any], *, is_clean: bool) -> None:
        try:
            if is_clean:
                self._idle.append(conn)
            elif statements := database.cleaning(conn.pgconn):
                with suppress(Exception):
                    self._idle.append(await _executed(conn, statements))
            else:
                conn.close()
        finally:
            self._free.release()

    def for_lookups(self) -> psycopg.Connection[Any]:
        """One more, which all attempts use for the quick queries behind attributes such as `run.last_result`.

        A lookup blocks the event loop. So it cannot wait for a connection, which only another attempt could free.
        """
        with suppress(Exception):
            if self._for_lookups:
                database.execute(self._for_lookups.pgconn, "")
                return self._for_lookups
        try:
            self._for_lookups = self._source.open("")
        except Unavailable as error:
            if not self._idle:
                raise ConnectionLost(f"it could not get a connection: {error}") from error
            self._for_lookups = self._idle.pop()
            return self.for_lookups()
        return self._for_lookups


class PooledConnections(AttemptConnections):
    """What one attempt in a shared worker has of the database."""

    def __init__(self, claim: Claim, dsn: str, pool: ConnectionPool) -> None:
        super().__init__(claim, dsn, _would_block)
        self._pool = pool
        self._taken: psycopg.Connection[Any] | None = None
        self._taking = asyncio.Lock()
        self._committed = self._over = False

    @property
    def connection(self) -> psycopg.Connection[Any]:
        _would_block()

    @cached_property
    def async_connection(self) -> psycopg.AsyncConnection[Any]:
        from pg_recurring.agent.handlers.worker.lent import LazyAsyncConnection

        return LazyAsyncConnection(self.take, self.may_end_transaction)

    def for_lookups(self) -> psycopg.Connection[Any]:
        return self._pool.for_lookups()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Surrounds the work, and tells its own failures from those of its connection."""
        try:
            yield
        except Exception:
            with self.watching_transaction() if self._in_transaction else nullcontext():
                raise
        if self._taken:
            database.refuse_open_transaction(self.pgconn)

    async def commit(self, result: str | None) -> None:
        """Record the success of a transactional attempt, and commit it with the handler's writes."""
        pgconn = await self.take()
        await _beside(lambda: self.complete(result))
        self._committed = True
        try:
            await _beside(lambda: database.commit(pgconn))
        except Exception:
            pgconn.finish()
            raise

    async def give_back(self) -> None:
        self._over = True
        for conn in self.opened:
            conn.close()
        if self._taken:
            await self._pool.give_back(self._taken, is_clean=self._committed and not self._taken.closed)

    @property
    def _in_transaction(self) -> bool:
        return bool(self._claim["transactional"] and self._taken and not self._committed)

    async def take(self) -> PGconn:
        """The attempt's connection. The first call may have to wait for one."""
        if self._over:
            raise RecurringError("run.async_connection was used after the end of its attempt")
        if not self._taken:
            async with self._taking:
                begin = "BEGIN; " if self._claim["transactional"] else ""
                self._taken = self._taken or await self._pool.take(self._claim, begin + self.naming)
                self.pgconn = self._taken.pgconn
        return self.pgconn


def _beside(call: Callable[[], T]) -> Awaitable[T]:
    """On a thread that is the worker's own, and no attempt's."""
    return Context().run(in_thread, call)


def _would_block() -> NoReturn:
    raise RecurringError(
        "run.connection would hold up the other attempts of a function with a concurrency: "
        "use run.async_connection, and a task's enqueue_async"
    )


async def _executed(conn: psycopg.Connection[Any], statements: str) -> psycopg.Connection[Any]:
    """The connection, after these statements. It is closed if they fail, or if the wait for them is cancelled."""
    loop, pgconn = asyncio.get_running_loop(), conn.pgconn
    try:
        pgconn.send_query(statements.encode())
        results = []
        while True:
            if pgconn.is_busy():
                await _readable(loop, pgconn.socket)
                pgconn.consume_input()
            elif result := pgconn.get_result():
                results.append(result)
            else:
                break
        database.check(results[-1])
        while pgconn.notifies():
            pass
    except BaseException:
        conn.close()
        raise
    return conn


async def _readable(loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
