"""The connections that SQL jobs run on."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from contextlib import suppress

from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.base.errors import ConnectionFailed

# In seconds. A connection is replaced after its lifetime, so that ALTER ROLE ... SET reaches jobs.
_LIFETIME = 600
_IDLE_FOR = 5
_RETRY_AFTER = 1
# A batch with nothing in it. It makes a new backend compile and plan what the first job would otherwise wait for.
_WARM_UP = "CALL recurring.execute_each('{NULL}', '{NULL}')"


class Pool:
    """Opens connections on demand, and closes those that are not used. The agent's concurrency limits their number."""

    def __init__(self) -> None:
        self._dsn = ""
        self.behind_pooler = False
        self._refused_until = 0.0
        """After the server has refused a connection: when to try again, on the monotonic clock."""
        self._idle: dict[Connection, float] = {}
        """When each is to be closed."""
        self.busy: set[Connection] = set()
        self._name = os.urandom(4).hex()
        self._numbers: dict[Connection, int] = {}
        self._valid_from = 0.0
        self._closing: asyncio.TimerHandle | None = None
        self._planned: asyncio.TimerHandle | None = None
        self._opening: asyncio.Task[None] | None = None

    def point_at(self, dsn: str, *, behind_pooler: bool) -> None:
        """From now on use this server. Connections opened earlier may be dead, or lead to a former primary."""
        self._retire_all()
        self._dsn = dsn
        self.behind_pooler = behind_pooler
        self._refused_until = 0

    def take(self) -> Connection | None:
        """The connection that was used last, so that those which are not needed stay idle and get closed."""
        while self._idle:
            conn, _ = self._idle.popitem()
            if not conn.closed:
                self.busy.add(conn)
                return conn
        return None

    async def open(self) -> Connection:
        try:
            conn = await Connection.open(self._dsn)
        except ConnectionFailed:
            self._refused_until = time.monotonic() + _RETRY_AFTER
            raise
        self.busy.add(conn)
        return conn

    def label(self, conn: Connection) -> str:
        """A name for a connection that is in use. No other has it until this one is given back, in any agent."""
        if conn not in self._numbers:
            taken = set(self._numbers.values())
            self._numbers[conn] = next(number for number in itertools.count() if number not in taken)
        return f"{self._name}/{self._numbers[conn]}"

    def give_back(self, conn: Connection) -> None:
        now = time.monotonic()
        self.busy.discard(conn)
        self._numbers.pop(conn, None)
        if conn.opened_at < max(self._valid_from, now - _LIFETIME):
            conn.close()
        if not conn.closed:
            self._idle[conn] = now + _IDLE_FOR
            if not self._closing:
                self._close_unused()

    def limit(self) -> int | None:
        """While the server refuses more connections: how many jobs can start without a new one."""
        return len(self._idle) if time.monotonic() < self._refused_until else None

    def prepare(self, count: int, delay: float) -> None:
        """After the delay, have that many connections ready for work that is about to fall due."""
        if self._planned:
            self._planned.cancel()
        self._planned = asyncio.get_running_loop().call_later(delay, self._start_opening, count)

    def close(self) -> None:
        self._retire_all()
        for conn in list(self.busy):
            conn.close()

    def _retire_all(self) -> None:
        self._valid_from = time.monotonic()
        for pending in (self._planned, self._opening):
            if pending:
                pending.cancel()
        while self._idle:
            self._idle.popitem()[0].close()

    def _close_unused(self) -> None:
        now = time.monotonic()
        for conn in [conn for conn, until in self._idle.items() if until <= now]:
            del self._idle[conn]
            conn.close()
        loop = asyncio.get_running_loop()
        self._closing = loop.call_at(min(self._idle.values()), self._close_unused) if self._idle else None

    def _start_opening(self, count: int) -> None:
        for conn in list(self._idle)[-count:]:
            self._idle[conn] = time.monotonic() + _IDLE_FOR
        if not self._opening or self._opening.done():
            self._opening = asyncio.create_task(self._open_up_to(count))

    async def _open_up_to(self, count: int) -> None:
        for _ in range(count):
            if len(self._idle) + len(self.busy) >= count or self.limit() is not None:
                return
            await self._open_one()

    async def _open_one(self) -> None:
        with suppress(ConnectionFailed):
            conn = await self.open()
            try:
                if not self.behind_pooler:
                    with suppress(QueryError, Disconnected):
                        await conn.query(_WARM_UP)
            except asyncio.CancelledError:
                conn.close()
                raise
            finally:
                self.give_back(conn)
