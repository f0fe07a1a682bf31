"""Running several quick SQL attempts in one round trip."""

from __future__ import annotations

import asyncio
from collections import deque

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.agent.output import Tail
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.work import SqlWork

# Well after `execute_each` has started its last attempt.
_SERIES_OVER = 0.1


class SqlBatch(SqlWork):
    """Transactional attempts from the prefetch, one after another in one slot and one round trip.

    A round trip costs the server as much as a small job. The server names each attempt as it starts, which then
    becomes this work's own.
    """

    def start_with(self, conn: Connection, rest: deque[Attempt], prefetch: Prefetch) -> None:
        self._rest, self._prefetch = rest, prefetch
        attempts = [self._attempt, *rest]
        ids, tokens = ",".join(str(each.run_id) for each in attempts), ",".join(each.token for each in attempts)
        self._execute = f"CALL recurring.execute_each('{{{ids}}}', '{{{tokens}}}')"
        self._attach(conn)
        conn.on_notice = self._heard
        self._stalled = asyncio.get_running_loop().call_later(_SERIES_OVER, self._give_up_rest)
        conn.send(self._execute, self._executed)

    def _heard(self, line: str) -> None:
        if not (self._rest and line.endswith(self._rest[0].token)):
            self._output.add_line(line)
            return
        done, outcome = self._attempt, self._success()
        self._attempt, self._output = self._rest.popleft(), Tail()
        done.on_stop, self._attempt.on_stop = None, self._interrupt
        self._active.add(self._attempt)
        self._active.end(done, outcome)

    def _executed(self, _: object, error: QueryError | Disconnected | None) -> None:
        self._stalled.cancel()
        if not isinstance(error, Disconnected):
            self._prefetch.put_back(self._rest)
        self._give_up_rest()
        super()._executed(_, error)

    def _give_up_rest(self) -> None:
        """`release` itself sees whether one of them has been started after all."""
        while self._rest:
            self._prefetch.hand_back(self._rest.popleft())

    def _interrupt(self) -> None:
        """Only once the server starts no more, or the cancel request could meet the next job."""
        attempt, interrupt = self._attempt, super()._interrupt
        asyncio.get_running_loop().call_later(_SERIES_OVER, lambda: attempt.on_stop and interrupt())
