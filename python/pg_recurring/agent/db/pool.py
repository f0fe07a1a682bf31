"""The connections that SQL jobs run on."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

from pg_recurring.agent.db.connection import Connection
from pg_recurring.base.errors import ConnectionFailed

# So that ALTER ROLE ... SET reaches jobs, and a burst's connections do not stay for ever.
_LIFETIME = 600
_RETRY_AFTER = 1


class Pool:
    """No limit of its own: the worker never starts more than its concurrency."""

    def __init__(self) -> None:
        self.dsn = ""
        self.behind_pooler = False
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._valid_from = 0.0
        self._refused_until = 0.0
        self._warming: asyncio.Task[None] | None = None

    def point_at(self, dsn: str, *, behind_pooler: bool) -> None:
        """From now on use this server. Connections opened earlier may be dead, or lead to a former primary."""
        self._retire_all()
        self.dsn = dsn
        self.behind_pooler = behind_pooler
        self._refused_until = 0

    def take(self) -> Connection | None:
        while self._idle:
            conn = self._idle.pop()
            if not conn.closed:
                self._busy.add(conn)
                return conn
        return None

    async def open(self) -> Connection:
        try:
            conn = await Connection.open(self.dsn)
        except ConnectionFailed:
            self._refused_until = time.monotonic() + _RETRY_AFTER
            raise
        self._busy.add(conn)
        return conn

    def give_back(self, conn: Connection) -> None:
        self._busy.discard(conn)
        if conn.opened_at < self._valid_from:
            conn.close()
        if not conn.closed:
            self._idle.append(conn)

    def limit(self) -> int | None:
        """While the server refuses more connections: how many jobs can start without a new one."""
        return len(self._idle) if time.monotonic() < self._refused_until else None

    @property
    def refused_until(self) -> float:
        return self._refused_until

    def tend(self) -> None:
        """Retire old connections, and keep one open so that a lone job does not wait for it."""
        self._valid_from = max(self._valid_from, time.monotonic() - _LIFETIME)
        for conn in self._idle:
            if conn.opened_at < self._valid_from:
                conn.close()
        self._idle = [conn for conn in self._idle if not conn.closed]
        if not (self._idle or self._busy or self.limit() is not None) and (not self._warming or self._warming.done()):
            self._warming = asyncio.create_task(self._warm())

    def close(self) -> None:
        self._retire_all()
        for conn in list(self._busy):
            conn.close()

    def _retire_all(self) -> None:
        self._valid_from = time.monotonic()
        if self._warming:
            self._warming.cancel()
        while self._idle:
            self._idle.pop().close()

    async def _warm(self) -> None:
        with suppress(ConnectionFailed):
            self.give_back(await self.open())
