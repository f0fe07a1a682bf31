"""The worker protocol's calls, on the connection that makes them.

Each round trip is one transaction that brings its own settings, so neither the role's defaults nor a pooler's choice
of server connection matters.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import time
from collections.abc import Collection, Iterable

from psycopg.pq.abc import PGresult

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.connection import Connection, literal, text
from pg_recurring.agent.settings import Settings

Handlers = Collection[str] | None
"""Handlers' names; None: any."""

_ISO = """'YYYY-MM-DD"T"HH24:MI:SS.US'"""
_CLAIMED = f"""run_id, attempt, token, job, extract(epoch FROM timeout),
CASE WHEN handler IS NOT NULL OR statements IS NOT NULL THEN json_build_object(
    'job_id', job_id, 'handler', handler, 'args', args::text, 'statements', statements, 'owner', owner,
    'queue', queue, 'time_zone', time_zone, 'scheduled_for', to_char(scheduled_for AT TIME ZONE 'UTC', {_ISO}),
    'scheduled_local', to_char(scheduled_local, {_ISO}), 'transactional', transactional) END"""


class Control:
    def __init__(self, conn: Connection, agent: str, settings: Settings) -> None:
        self.conn = conn
        self._settings = settings
        self._agent = literal(agent)
        self._queues = _array(settings.queues or None)
        self._lease = _interval(settings.lease)
        self._prelude = (
            # A wait for a lock must leave time for the heartbeats, which share this connection.
            f"SET LOCAL statement_timeout = {settings.patience * 1000:.0f};"
            f"SET LOCAL lock_timeout = {settings.kill_delay * 1000:.0f};"
            "SET LOCAL search_path = pg_catalog, pg_temp;"
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;"
        )
        if conn.info.server_version >= 170000:
            self._prelude += "SET LOCAL transaction_timeout = 0;"

    async def call(self, sql: str) -> list[PGresult]:
        """Several statements in one message are one transaction, with no BEGIN and nothing to roll back."""
        reply = self.conn.query(self._prelude + sql)
        wait = self._settings.patience + self._settings.kill_delay
        timer = asyncio.get_running_loop().call_later(wait, self.conn.close, f"no answer in {wait:g} s")
        try:
            return await reply
        finally:
            timer.cancel()

    async def register(self, handlers: Handlers) -> None:
        place = f"{literal(socket.gethostname())}, {os.getpid()}"
        await self.call(f"SELECT recurring.register({self._agent}, {place}, {self._queues}, {_array(handlers)})")

    async def unregister(self) -> None:
        await self.call(f"SELECT recurring.unregister({self._agent})")

    async def claim(
        self, count: int, spare: int, handlers: Handlers, *, take_sql: bool, tick: bool
    ) -> tuple[int, list[Attempt]]:
        """Tick, if asked to, and claim up to `count` and `spare` more: the number enqueued, and the attempts."""
        ticking = f"SELECT recurring.tick({self._agent});" if tick else ""
        if not count + spare:
            return int(text((await self.call(ticking))[-1])), []
        arguments = f"{self._agent}, {count}, {self._queues}, {_array(handlers)}, {take_sql}, {self._lease}, {spare}"
        # Commit first, then send the rows. Large ones fill the socket, and if this agent were frozen the server would
        # wait for ever, holding the tick's locks. BEGIN takes over the open transaction, so COMMIT draws no warning.
        cursor = f"claimed_{os.urandom(6).hex()}"
        claiming = (
            f"DECLARE {cursor} NO SCROLL CURSOR WITH HOLD FOR SELECT {_CLAIMED} FROM recurring.claim({arguments});"
            f"BEGIN; COMMIT; FETCH ALL {cursor}; CLOSE {cursor}"
        )
        work_until = time.monotonic() + self._settings.working_time
        *_, ticked, _, _, _, claimed, _ = await self.call(ticking + claiming)
        return int(text(ticked)) if tick else 0, [_attempt(claimed, row, work_until) for row in range(claimed.ntuples)]

    async def next_wake(self) -> float:
        longest = _interval(self._settings.poll)
        return float(text((await self.call(f"SELECT extract(epoch FROM recurring.next_wake({longest}))"))[-1]))

    async def heartbeat(self, tokens: Collection[str]) -> set[str]:
        """The tokens whose work must stop."""
        arguments = f"{self._agent}, {_array(tokens)}::uuid[], {self._lease}"
        result = (await self.call(f"SELECT * FROM recurring.heartbeat({arguments})"))[-1]
        return {text(result, row) for row in range(result.ntuples)}

    async def record(self, ended: Iterable[tuple[Attempt, Outcome]]) -> None:
        await self.call("".join(f"SELECT recurring.{_recording(attempt, outcome)};" for attempt, outcome in ended))


def _attempt(result: PGresult, row: int, work_until: float) -> Attempt:
    run_id, number, token, job, timeout, details = [result.get_value(row, column) or b"" for column in range(6)]
    return Attempt(
        int(run_id),
        int(number),
        token.decode(),
        job.decode(),
        float(timeout) if timeout else None,
        json.loads(details) if details else None,
        work_until,
    )


def _recording(attempt: Attempt, outcome: Outcome) -> str:
    key, output = f"{attempt.run_id}, '{attempt.token}'", literal(outcome.output)
    match outcome.ending:
        case Ending.EXECUTED:
            return f"add_output({key}, {output})"
        case Ending.SUCCEEDED:
            return f"complete({key}, {output})"
        case Ending.FAILED:
            return f"fail({key}, {literal(outcome.error)}, {output}, {literal(outcome.sqlstate)})"
        case Ending.LOST | Ending.UNSTARTED:
            return f"release({key}, {outcome.ending is Ending.LOST}, {output})"


def _array(items: Collection[str] | None) -> str:
    return "NULL" if items is None else f"ARRAY[{', '.join(map(literal, items))}]::text[]"


def _interval(seconds: float) -> str:
    return f"'{seconds:.3f} seconds'"
