"""Running a job statement by statement, as psql would: any SQL but one plain transactional statement."""

from __future__ import annotations

import asyncio

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.connection import Disconnected, QueryError, text
from pg_recurring.agent.sql.session import JobSession, PooledJobSession, TransactionSession
from pg_recurring.agent.sql.work import NOT_BEGUN, Services, SqlWork

_IDENTITY = (
    "SELECT pid, extract(epoch FROM backend_start) FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
)


class StepwiseWork(SqlWork):
    def __init__(self, attempt: Attempt, services: Services) -> None:
        super().__init__(attempt, services)
        self._started = self._needs_new_session = False
        self._backend = "false"

    async def run(self) -> Outcome:
        if outcome := await self._connect(new=self._needs_new_session):
            return outcome
        session = self._session()
        try:
            outcome = await self._run_statements(session)
            self._detach()
        except (QueryError, Disconnected) as error:
            self._detach()
            outcome = await self._after_error(error, self._backend, started=self._started)
        await self._clean_up(session)
        if outcome is None or self._needs_new_session:
            self._conn.close()
        if self._conn.closed and (outcome is None or outcome.ending is Ending.UNSTARTED):
            # Until its backend is gone, the database takes the attempt for one that has begun.
            await self._end_backend(self._backend)
        self._services.pool.give_back(self._conn)
        return outcome or await self.run()

    def _session(self) -> JobSession:
        assert self._attempt.details
        behind_pooler, lease = self._services.pool.behind_pooler, self._services.settings.lease
        if self._attempt.details["transactional"]:
            return TransactionSession(self._conn, self._attempt, lease, behind_pooler=behind_pooler)
        return (PooledJobSession if behind_pooler else JobSession)(self._conn, self._attempt, lease)

    async def _run_statements(self, session: JobSession) -> Outcome | None:
        """None means that nothing has run, and that the job needs a new session."""
        attempt = self._attempt
        statements = await self._begin(session)
        if not statements:
            return Outcome(Ending.UNSTARTED, error=NOT_BEGUN)
        # This setting cannot be changed in a session in which an earlier job has used a temporary table.
        if not self._needs_new_session and any("temp_buffers" in statement.lower() for statement in statements):
            self._needs_new_session = True
            return None
        await session.begin()
        for statement in statements:
            if not attempt.may_work():
                break
            self._started = True
            attempt.output.add_line(await session.run(statement))
        else:
            if attempt.may_work() or session.commits_as_it_goes:
                return await session.finish()
        return attempt.stopped_outcome(attempt.output.text(), started=self._started)

    async def _begin(self, session: JobSession) -> list[str]:
        """Take the attempt, and leave a new transaction open, so that a pooler does not give the session away."""
        *_, statements, _, identity, _, _, _ = await self._conn.query(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
            "SET client_encoding = 'UTF8';"
            f"SELECT pg_catalog.unnest(recurring.begin_sql({self._attempt.run_id}, '{self._attempt.token}'));"
            f"SET LOCAL ROLE NONE; {_IDENTITY}; COMMIT; BEGIN; SET LOCAL {session.idle_limit}"
        )
        if not self._services.pool.behind_pooler:
            self._backend = f"(pid, extract(epoch FROM backend_start)) = ({text(identity)}, {text(identity, 0, 1)})"
        return [text(statements, row) for row in range(statements.ntuples)]

    async def _clean_up(self, session: JobSession) -> None:
        timer = asyncio.get_running_loop().call_later(self._services.settings.patience, self._conn.close)
        try:
            await session.clean_up()
        except (QueryError, Disconnected):
            self._conn.close()
        finally:
            timer.cancel()
