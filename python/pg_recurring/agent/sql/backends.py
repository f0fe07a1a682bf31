"""Ending the backend of an attempt whose connection is gone. A backend goes on working without its client."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from pg_recurring.agent.db.control import Control

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1


class Backends:
    """Works on the control connection, because the role may be at its connection limit.

    `wake` is called when there are requests for `serve`.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self.requests: list[tuple[str, asyncio.Future[bool]]] = []

    async def end(self, condition: str) -> None:
        """Returns once no backend is left that meets this condition on pg_stat_activity."""
        pause = _FIRST_PAUSE
        while True:
            found: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self.requests.append((condition, found))
            self._wake()
            if not await found:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def serve(self, control: Control) -> None:
        requests, self.requests = self.requests, []
        # The right to see and to end a backend is that of the role which logged in, whatever role it has taken on.
        statements = "SET LOCAL ROLE NONE;" + "".join(
            f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE usename = session_user AND datname = current_database() AND ({condition});"""
            for condition, _ in requests
        )
        found = [True] * len(requests)  # If the call fails, each is asked again.
        try:
            found = [result.ntuples > 0 for result in (await control.call(statements))[-len(requests) :]]
        finally:
            for (_, answer), was_there in zip(requests, found, strict=True):
                if not answer.done():
                    answer.set_result(was_there)
