"""The connections that SQL jobs run on, for all of the agent's databases."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.agent.db.target import Server
from pg_recurring.base.errors import ConnectionFailed

# In seconds. A connection is replaced after its lifetime, so that ALTER ROLE ... SET reaches jobs.
_LIFETIME = 600
_IDLE_FOR = 5
# It makes a new backend compile and plan what the first job would otherwise wait for.
_WARM_UP = "SELECT recurring.begin_sql(0, '00000000-0000-0000-0000-000000000000')"


class Pool:
    """Opens connections on demand, and closes those that are not used. It keeps at most `size`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._busy = 0
        self._idle: dict[Connection, tuple[Server, float]] = {}
        """With when each is to be closed. The longest idle comes first."""
        self._timer: asyncio.TimerHandle | None = None

    def idle(self, server: Server) -> list[Connection]:
        return [conn for conn, (its_server, _) in self._idle.items() if its_server is server]

    async def take(self, server: Server, *, new: bool = False) -> Connection:
        """The one that was used last, so that those which are not needed get closed. Raises ConnectionFailed."""
        for conn in () if new else reversed(self.idle(server)):
            del self._idle[conn]
            conn.poll()
            if not conn.closed:
                self._busy += 1
                return conn
        self._busy += 1
        self.keep_idle(self._size - self._busy)
        try:
            return await Connection.open(server.dsn)
        except BaseException:
            self._busy -= 1
            raise

    def give_back(self, conn: Connection, server: Server) -> None:
        now = time.monotonic()
        self._busy -= 1
        if conn.interrupted or conn.opened_at < now - _LIFETIME:
            conn.close()
        if not conn.closed:
            self._idle[conn] = server, now + _IDLE_FOR
            if not self._timer:
                self._close_unused()

    async def prepare(self, server: Server, count: int) -> None:
        """Have that many connections ready for work that is about to fall due, as far as there is room."""
        for conn in self.idle(server)[-count:]:
            del self._idle[conn]
            self._idle[conn] = server, time.monotonic() + _IDLE_FOR
        with suppress(ConnectionFailed, Disconnected, QueryError):
            while len(self.idle(server)) < count and len(self._idle) + self._busy < self._size:
                conn = await self.take(server, new=True)
                try:
                    if not server.behind_pooler:
                        await conn.query(_WARM_UP)
                except BaseException:
                    conn.close()
                    raise
                finally:
                    self.give_back(conn, server)

    def keep_idle(self, count: int) -> None:
        """Close all idle connections but that many."""
        self.close(list(self._idle)[: max(0, len(self._idle) - count)])

    def close(self, idle: list[Connection]) -> None:
        for conn in idle:
            del self._idle[conn]
            conn.close()

    def _close_unused(self) -> None:
        self.close([conn for conn, (_, until) in self._idle.items() if until <= time.monotonic()])
        next_at = min((until for _, until in self._idle.values()), default=None)
        self._timer = asyncio.get_running_loop().call_at(next_at, self._close_unused) if next_at else None
