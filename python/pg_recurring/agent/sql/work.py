"""Running a SQL attempt on a connection of the pool."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError, literal, text
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.output import Tail, storable
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.session import JobSession, PooledJobSession
from pg_recurring.base.errors import ConnectionFailed

_IDENTITY = (
    "SELECT pid, extract(epoch FROM backend_start) FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
)


class SqlWork:
    """The attempt ends only once its backend has stopped working on it."""

    _conn: Connection
    _session: JobSession | None = None
    _backend = "false"
    """A condition on pg_stat_activity that finds the backend, whatever the job calls its connection."""

    def __init__(self, attempt: Attempt, active: ActiveAttempts, pool: Pool, settings: Settings) -> None:
        self._attempt = attempt
        self._active = active
        self._pool = pool
        self._settings = settings
        self._output = Tail()
        self._execute = f"SELECT recurring.execute({attempt.run_id}, '{attempt.token}', true)"

    def start(self) -> None:
        """The usual case, a transactional job that succeeds on an open connection, does without a task of its own."""
        attempt = self._attempt
        if attempt.details is None and attempt.may_work() and (conn := self._pool.take()):
            self._attach(conn)
            conn.send(self._execute, self._executed)
        else:
            self._active.follow(attempt, self._run)

    def _executed(self, _: object, error: QueryError | Disconnected | None) -> None:
        if error or self._attempt.stopped:
            self._active.follow(self._attempt, lambda: self._conclude(error or self._success()))
        else:
            self._conn.on_notice = self._attempt.on_stop = None
            self._pool.give_back(self._conn)
            self._active.end(self._attempt, self._success())

    async def _run(self) -> Outcome:
        attempt = self._attempt
        try:
            conn = self._pool.take() or await self._pool.open()
        except ConnectionFailed as error:
            return Outcome(Ending.UNSTARTED, error=error.message)
        if not attempt.may_work():
            self._pool.give_back(conn)
            return attempt.stopped_outcome(started=False)
        self._attach(conn)
        try:
            if attempt.details is None:
                await conn.query(self._execute)
                outcome = self._success()
            else:
                outcome = await self._run_statements(attempt.details["statements"])
        except (QueryError, Disconnected) as error:
            return await self._conclude(error)
        return await self._conclude(outcome)

    def _attach(self, conn: Connection) -> None:
        self._conn, conn.on_notice, self._attempt.on_stop = conn, self._output.add_line, self._interrupt

    def _success(self) -> Outcome:
        return Outcome(Ending.SUCCEEDED if self._session else Ending.EXECUTED, self._output.text())

    async def _conclude(self, result: Outcome | QueryError | Disconnected) -> Outcome:
        self._conn.on_notice = self._attempt.on_stop = None
        if isinstance(result, QueryError):
            result = self._ended_by(Outcome(Ending.FAILED, None, storable(result.in_full()), result.sqlstate))
        elif isinstance(result, Disconnected):
            # `execute` may have committed. Then `release` is refused, so nothing has to be guessed.
            result = self._ended_by(Outcome(Ending.LOST, error=f"its connection broke: {result}"))
            await self._end_backend()
        if self._attempt.stopped:
            # The cancel request may still be on its way, and must not meet the next job.
            self._conn.close()
        elif self._session:
            await self._clean_up(self._session)
        self._pool.give_back(self._conn)
        return result

    async def _run_statements(self, statements: list[str]) -> Outcome:
        session = self._session = (PooledJobSession if self._pool.behind_pooler else JobSession)(self._conn)
        if not self._pool.behind_pooler:
            identity = (await self._conn.query(_IDENTITY))[0]
            self._backend = f"(pid, extract(epoch FROM backend_start)) = ({text(identity)}, {text(identity, 0, 1)})"
        await session.run("SET client_encoding = 'UTF8'")
        await session.run(f"SET application_name = '{self._attempt.application_name}'")
        for done, statement in enumerate(statements):
            if not self._attempt.may_work():
                return self._attempt.stopped_outcome(self._output.text(), started=done > 0)
            self._output.add_line(await session.run(statement))
        if session.in_transaction:
            remarks = {"HINT": "End it with COMMIT."}
            raise QueryError("25001", "the job ended inside a transaction, which was rolled back", remarks)
        return self._success()

    def _ended_by(self, trouble: Outcome) -> Outcome:
        trouble.output = self._output.text()
        return trouble if self._attempt.may_work() else self._attempt.stopped_outcome(trouble.output)

    async def _clean_up(self, session: JobSession) -> None:
        timer = asyncio.get_running_loop().call_later(self._settings.patience, self._conn.close)
        try:
            await session.end()
        except (QueryError, Disconnected):
            self._conn.close()
        finally:
            timer.cancel()

    def _interrupt(self) -> None:
        if not self._conn.closed:
            self._conn.cancel(timeout=self._settings.kill_delay)
            asyncio.get_running_loop().call_later(self._settings.kill_delay, self._conn.close)

    async def _end_backend(self) -> None:
        """A backend outlives its connection. End it, from a new connection, and see it gone before anyone reruns."""
        sql = f"""
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE usename = session_user AND datname = current_database() AND (
                application_name = '{self._attempt.application_name}' OR {self._backend}
                OR state = 'active' AND query = {literal(self._execute)})"""
        pause = 0.01
        while True:
            with suppress(ConnectionFailed, Disconnected, QueryError):
                conn = await Connection.open(self._pool.dsn)
                try:
                    if not (await Control(conn, "", self._settings).call(sql))[-1].ntuples:
                        return
                finally:
                    conn.close()
            await asyncio.sleep(pause)
            pause = min(2 * pause, self._settings.kill_delay)
