"""How a job's statements are sent one by one, and how its session is left clean. Each kind starts in a transaction."""

from __future__ import annotations

import asyncio
import re

from psycopg.pq.abc import PGresult

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.db.connection import Connection, QueryError, literal, text
from pg_recurring.agent.db.target import Server
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.settings import Settings

# `begin_sql` gives COMMIT and ROLLBACK as bare words.
_STAYS_IN_TRANSACTION = re.compile(r"\w+ (work |transaction )?(to |and chain)", re.IGNORECASE)
_FLUSH_WITHIN = 5
"""Seconds. The server connection is ours by then, so the answer has nothing to wait for."""
_ABOUT_SESSION = """SELECT pid, extract(epoch FROM backend_start), current_setting('default_transaction_read_only')
FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"""


def session_for(attempt: Attempt, conn: Connection, server: Server, settings: Settings) -> JobSession:
    if not attempt.details or attempt.details["transactional"]:
        return TransactionSession(attempt, conn, server, settings)
    return (PooledJobSession if server.behind_pooler else JobSession)(attempt, conn, server, settings)


class JobSession:
    """SQL that is not transactional, on a connection of its own."""

    commits_as_it_goes = True

    def __init__(self, attempt: Attempt, conn: Connection, server: Server, settings: Settings) -> None:
        self._attempt = attempt
        self._conn = conn
        self._behind_pooler = server.behind_pooler
        self._kill_delay = settings.kill_delay
        self._idle_limit = f"idle_in_transaction_session_timeout = {settings.lease * 1000:.0f}"
        """If this agent is frozen or cut off, the server must end the job's transaction by itself. A tick would, but it
        may be waiting behind a VACUUM FULL that waits for the job's locks."""
        self.identity = "false"
        """A condition on pg_stat_activity that finds this backend, whatever the job does."""
        self.read_only = False
        self.started = False
        """One of the job's statements has been sent."""

    async def take_attempt(self) -> list[str]:
        """Its statements; none if it must not begin. A new transaction stays open, so a pooler keeps the session."""
        results = await self._query(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
            "SET client_encoding = 'UTF8';"
            f"SELECT pg_catalog.unnest(recurring.begin_sql({self._attempt.run_id}, '{self._attempt.token}'));"
            f"SET LOCAL ROLE NONE; {_ABOUT_SESSION}; COMMIT; BEGIN; SET LOCAL {self._idle_limit}"
        )
        statements, about = (result for result in results if result.nfields)
        if not self._behind_pooler:
            self.identity = f"(pid, extract(epoch FROM backend_start)) = ({text(about)}, {text(about, 0, 1)})"
        self.read_only = text(about, 0, 2) == "on"
        return [text(statements, row) for row in range(statements.ntuples)]

    async def begin(self) -> None:
        await self._send(f"SET {self._idle_limit}; COMMIT")

    async def run(self, statement: str) -> str:
        """Send one of the job's statements, drop its rows as they come, and return its tag, such as "DELETE 3"."""
        self.started = True
        tag = await self._send(statement)
        if self._attempt.details:
            self._attempt.output.add_line(tag)
        else:
            # The same as if it had run in a batch.
            count = int(last) if (last := tag.rpartition(" ")[2]).isdigit() else 0
            self._attempt.output.add(b"1 row" if count == 1 else b"%d rows" % count)
        if tag in ("RESET", "DISCARD ALL"):
            await self._send(f"SET application_name = '{self._attempt.application_name}'")
            # If a transactional job's commit fails, a pooler gives its session away before that can be cleaned.
            scope = "SESSION" if self.commits_as_it_goes else "LOCAL"
            await self._send(f"SET {scope} {self._idle_limit}")
        return tag

    async def finish(self) -> Outcome:
        """Call this after the last statement."""
        if self._in_transaction:
            remarks = {"HINT": "End it with COMMIT."}
            raise QueryError("25001", "the job ended inside a transaction, which was rolled back", remarks)
        return Outcome(Ending.SUCCEEDED, self._attempt.output.text())

    async def clean_up(self) -> None:
        """Leave nothing behind for the next job, however this one has ended."""
        if self._in_transaction:
            await self._conn.query("ROLLBACK")
        await self._conn.query("DISCARD ALL")

    @property
    def _in_transaction(self) -> bool:
        return self._conn.in_transaction

    async def _send(self, statement: str) -> str:
        return _tag(await self._query(statement, keep_rows=False))

    async def _query(self, sql: str, *, keep_rows: bool = True, sync: bool = True) -> list[PGresult]:
        """If the attempt must stop, the statement is cancelled, and its answer is still waited for."""
        attempt, conn = self._attempt, self._conn
        conn.send(sql, keep_rows=keep_rows, sync=sync, listener=lambda _, line: attempt.output.add_line(line()))
        try:
            return await attempt.unless_stopped(conn.answer())
        except Stopped:
            conn.interrupt(self._kill_delay)
            return await conn.answer()


class TransactionSession(JobSession):
    """Transactional SQL: the statements and the success record commit together."""

    commits_as_it_goes = False
    _is_clean = False

    async def begin(self) -> None:
        """The open transaction is the job's. It has no snapshot yet, so the job can still choose its isolation."""

    async def run(self, statement: str) -> str:
        try:
            tag = await super().run(statement)
        except QueryError as error:
            if error.sqlstate in ("2D000", "25001") and not error.remarks.get("HINT"):
                error.remarks["HINT"] = (
                    "This job runs in one transaction. Give it transactional => false if it must not."
                )
            raise
        if not self._in_transaction:
            raise QueryError("2D000", f"the job ended its transaction with {tag}, apart from its success record")
        return tag

    async def finish(self) -> Outcome:
        # Deferred checks run with the job's role and settings and, as at any commit, without a time limit.
        *_, state = await self._query(
            "SET LOCAL statement_timeout = 0; SET CONSTRAINTS ALL IMMEDIATE;"
            "RESET SESSION AUTHORIZATION; RESET ROLE;"
            "SELECT pg_catalog.current_setting('transaction_read_only'), pg_catalog.pg_current_xact_id_if_assigned()"
        )
        read_only, has_written = text(state) == "on", bool(text(state, 0, 1))
        if read_only and has_written:
            problem = "the job wrote and then made its transaction read-only, so its success cannot be recorded"
            raise QueryError("25006", problem, {"HINT": "Nothing was committed. Take SET TRANSACTION READ ONLY out."})
        # A job that could write nothing needs no common commit with its record.
        writable = "COMMIT; BEGIN READ WRITE;" if read_only else ""
        # Output that the database's encoding might refuse must not fail the job, so it is added afterwards.
        output = self._attempt.output.text() or ""
        now, later = (output, None) if output.isascii() else (None, output)
        arguments = f"{self._attempt.run_id}, '{self._attempt.token}', {literal(now)}"
        await self._query(f"{writable} SELECT recurring.end_sql({arguments}); COMMIT")
        self._is_clean = True
        return Outcome(Ending.EXECUTED, later)

    async def clean_up(self) -> None:
        if self._is_clean:
            return
        if self._behind_pooler:
            # After a ROLLBACK the pooler would give the session away as it is. This way it closes it.
            self._conn.close()
        else:
            await super().clean_up()


class PooledJobSession(JobSession):
    """SQL that is not transactional, through a pooler in transaction mode.

    The pooler gives a server connection to someone else as soon as the server says that it is ready and idle, so each
    statement could land in another session and leave its settings there. The server says so only in answer to a Sync
    message. This sends Flush in its place, which leaves it to us to commit each statement.
    """

    _in_block = False

    async def begin(self) -> None:
        self._conn.send("COMMIT", sync=False)
        try:
            await asyncio.wait_for(self._conn.answer(), _FLUSH_WITHIN)
        except asyncio.TimeoutError:
            raise QueryError(
                "08P01",
                "the pooler does not pass on the Flush message, which SQL that is not transactional needs",
                {"HINT": "Nothing has run. Connect this agent directly, or through PgBouncer."},
            ) from None

    async def clean_up(self) -> None:
        """A pooler closes the server connection of a client that leaves in the middle of an exchange."""
        self._conn.close()

    @property
    def _in_transaction(self) -> bool:
        return self._in_block

    async def _send(self, statement: str) -> str:
        tag = _tag(await self._query(statement, keep_rows=False, sync=False))
        if tag in ("BEGIN", "START TRANSACTION"):
            self._in_block = True
        elif tag in ("COMMIT", "ROLLBACK", "PREPARE TRANSACTION"):
            # ROLLBACK TO SAVEPOINT and AND CHAIN have these tags too.
            self._in_block = bool(_STAYS_IN_TRANSACTION.match(statement))
        elif not self._in_block:
            # BEGIN takes over the open transaction. A COMMIT alone would draw a warning.
            await self._query("BEGIN", sync=False)
            await self._query("COMMIT", sync=False)
        return tag


def _tag(results: list[PGresult]) -> str:
    return (results[-1].command_status or b"").decode() if results else ""
