"""Calls that slots need to make on their database's control connection."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pg_recurring.agent.db.connection import Disconnected, QueryError
from pg_recurring.agent.db.control import Control

T = TypeVar("T")
_AWAY = "the agent has no connection to the database"


class Requests:
    """The database's loop makes them one at a time, between its own calls."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._waiting: deque[tuple[Callable[[Control], Awaitable[Any]], asyncio.Future[Any]]] = deque()
        self._connected = False

    def __bool__(self) -> bool:
        return bool(self._waiting)

    async def make(self, call: Callable[[Control], Awaitable[T]]) -> T:
        """Raises QueryError or Disconnected."""
        if not self._connected:
            raise Disconnected(_AWAY)
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((call, answer))
        self._wake()
        return await answer

    async def serve_one(self, control: Control) -> None:
        call, answer = self._waiting.popleft()
        try:
            result = await call(control)
        except (QueryError, Disconnected) as error:
            if not answer.done():
                answer.set_exception(error)
            raise
        if not answer.done():
            answer.set_result(result)

    def set_connected(self, connected: bool) -> None:
        self._connected = connected
        while self._waiting:
            if not (answer := self._waiting.popleft()[1]).done():
                answer.set_exception(Disconnected(_AWAY))
