"""What all SQL work has in common: getting a connection, being stopped, and saying how it ended."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.backends import Backends
from pg_recurring.agent.sql.errors import describe
from pg_recurring.base.errors import ConnectionFailed

NOT_BEGUN = "it was cancelled, paused, recovered or too late before it began"
_TRANSACTION_TIMEOUT = "25P04"


@dataclass(frozen=True)
class Services:
    """What the SQL work of one database shares."""

    active: ActiveAttempts
    pool: Pool
    backends: Backends
    settings: Settings


class SqlWork:
    """Work on one connection. Its attempt ends only once the backend has stopped working on it."""

    _conn: Connection

    def __init__(self, attempt: Attempt, services: Services) -> None:
        self._attempt = attempt
        self._services = services
        self._cancel_sent = False

    async def _connect(self, *, new: bool = False) -> Outcome | None:
        """Get a connection, or else the outcome of an attempt that cannot start."""
        pool = self._services.pool
        try:
            conn = (None if new else pool.take()) or await pool.open()
        except ConnectionFailed as error:
            return Outcome(Ending.UNSTARTED, error=error.message)
        if not self._attempt.may_work():
            pool.give_back(conn)
            return self._attempt.stopped_outcome(started=False)
        self._attach(conn)
        return None

    def _attach(self, conn: Connection) -> None:
        self._conn, conn.on_notice, self._attempt.on_stop = conn, self._attempt.output.add_line, self._interrupt

    def _detach(self) -> None:
        self._conn.on_notice = self._conn.takes_message = self._attempt.on_stop = None
        if self._cancel_sent:
            # The request may still be on its way, and must not meet the next job.
            self._conn.close()

    def _interrupt(self) -> None:
        """Ask the server to cancel. Closing the connection later leads to `_after_error`, which ends the backend."""
        if not self._conn.closed:
            self._cancel_sent = True
            kill_delay = self._services.settings.kill_delay
            self._conn.cancel(timeout=kill_delay)
            asyncio.get_running_loop().call_later(kill_delay, self._conn.close)

    async def _after_error(self, error: QueryError | Disconnected, backend: str, *, started: bool = True) -> Outcome:
        attempt = self._attempt
        output = attempt.output.text()
        if not attempt.may_work():
            outcome = attempt.stopped_outcome(output, started=started)
        elif isinstance(error, QueryError):
            outcome = Outcome(Ending.FAILED, output, describe(error), error.sqlstate)
        elif error.sqlstate == _TRANSACTION_TIMEOUT:
            outcome = Outcome(Ending.FAILED, output, str(error), error.sqlstate)
        else:
            # The job may have committed. Then `release` is refused, so nothing has to be guessed.
            outcome = Outcome(Ending.LOST if started else Ending.UNSTARTED, output, f"its connection broke: {error}")
        if isinstance(error, Disconnected):
            await self._end_backend(backend)
        return outcome

    async def _end_backend(self, backend: str) -> None:
        """`backend` is a condition on pg_stat_activity that finds the backend even if the job has renamed it."""
        await self._services.backends.end(f"application_name = '{self._attempt.application_name}' OR {backend}")
