"""The session of SQL that is not transactional: how its statements are sent, and how it is left clean."""

from __future__ import annotations

import re

from psycopg.pq.abc import PGresult

from pg_recurring.agent.db.connection import Connection

_COMMENT = re.compile(r"--[^\n]*|/\*.*\*/", re.DOTALL)
_STAYS_IN_TRANSACTION = re.compile(r"\bto\b|\band\s+chain\b", re.IGNORECASE)


class JobSession:
    def __init__(self, conn: Connection) -> None:
        self._conn = conn

    async def run(self, statement: str) -> str:
        """One statement, as psql would send it. Its rows are dropped as they come."""
        return _tag(await self._conn.query(statement, keep_rows=False))

    @property
    def in_transaction(self) -> bool:
        return self._conn.in_transaction

    async def end(self) -> None:
        """Leave nothing behind for the next job."""
        if self.in_transaction:
            await self._conn.query("ROLLBACK")
        await self._conn.query("DISCARD ALL")


class PooledJobSession(JobSession):
    """The same through a pooler in transaction mode.

    The pooler gives a server connection to someone else as soon as the server says that it is ready and idle, so each
    statement could land in another session and leave its settings there. The server says so only in answer to a Sync
    message, and this never sends one. That makes it our task to commit each statement.
    """

    _in_block = False

    async def run(self, statement: str) -> str:
        tag = _tag(await self._conn.query_unsynced(statement))
        if tag in ("BEGIN", "START TRANSACTION"):
            self._in_block = True
        elif tag in ("COMMIT", "ROLLBACK", "PREPARE TRANSACTION"):
            # ROLLBACK TO SAVEPOINT and AND CHAIN have these tags too.
            words = _COMMENT.sub(" ", statement)
            self._in_block = tag != "PREPARE TRANSACTION" and bool(_STAYS_IN_TRANSACTION.search(words))
        elif not self._in_block:
            # BEGIN takes over the open transaction; a COMMIT alone would draw a warning.
            await self._conn.query_unsynced("BEGIN")
            await self._conn.query_unsynced("COMMIT")
        return tag

    @property
    def in_transaction(self) -> bool:
        return self._in_block

    async def end(self) -> None:
        """A pooler closes the server connection of a client that leaves in the middle of an exchange."""
        self._conn.close()


def _tag(results: list[PGresult]) -> str:
    """Such as "DELETE 3"."""
    return (results[-1].command_status or b"").decode() if results else ""
