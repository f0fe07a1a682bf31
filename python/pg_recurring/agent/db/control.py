"""The worker protocol's calls, on the connection that makes them.

Each round trip is one transaction that brings its own settings, so neither the role's defaults nor a pooler's choice
of server connection matters.
"""

from __future__ import annotations

import asyncio
import codecs
import json
import os
import socket
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from psycopg.pq.abc import PGresult

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.calls import Call, Refusal, Status
from pg_recurring.agent.db.connection import Connection, QueryError, literal
from pg_recurring.agent.settings import Settings

Handlers = Collection[str] | None
"""Handlers' names; None: any."""

_ISO = """'YYYY-MM-DD"T"HH24:MI:SS.US'"""
_CLAIMED = f"""run_id, attempt, token, job, extract(epoch FROM timeout),
CASE WHEN handler IS NOT NULL OR stepwise THEN json_build_object(
    'job_id', job_id, 'handler', handler, 'args', args::text, 'owner', owner, 'priority', priority,
    'queue', queue, 'time_zone', time_zone, 'scheduled_for', to_char(scheduled_for AT TIME ZONE 'UTC', {_ISO}),
    'scheduled_local', to_char(scheduled_local, {_ISO}), 'transactional', transactional) END"""
# With --once, how soon a timer is expected to start the next agent: a minute, and as much again.
_NEXT_START_WITHIN = 120


@dataclass(slots=True)
class Wanted:
    """What to claim: the arguments of `claim`."""

    count: int
    spare: int
    handlers: Handlers
    take_sql: bool


@dataclass(slots=True)
class Answer:
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """By token."""
    enqueued: int = 0
    attempts: list[Attempt] = field(default_factory=list)
    unreadable: list[Attempt] = field(default_factory=list)
    """Claimed too, but their arguments are not valid text."""


class Control:
    def __init__(self, conn: Connection, agent: str, settings: Settings) -> None:
        self.conn = conn
        self._settings = settings
        self._agent = literal(agent)
        self._queues = _array(settings.queues or None)
        self._lease = _interval(settings.lease)
        # A failed call can leave its cursor behind, even in a pooler's session. The next claim then fails, and the loop
        # connects again and gets a new name. A new name for each claim would fill pg_stat_statements.
        self._cursor = f"claimed_{os.urandom(6).hex()}"
        # One stored byte that has no equivalent in UTF-8 would make the server refuse a whole result, with every run
        # that was claimed in it. So text is fetched as it is stored, and decoded here.
        stored = conn.info.parameter_status("server_encoding") or "UTF8"
        codec = None if stored == "UTF8" else _codec(stored)
        self._codec = codec or "utf-8"
        self._unconverted = "SET LOCAL client_encoding = 'SQL_ASCII';" if codec else ""
        self._prelude = (
            # A wait for a lock must leave time for the heartbeats, which share this connection.
            f"SET LOCAL statement_timeout = {settings.patience * 1000:.0f};"
            f"SET LOCAL lock_timeout = {settings.kill_delay * 1000:.0f};"
            "SET LOCAL search_path = pg_catalog, pg_temp;"
            f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;{self._unconverted}"
        )
        if conn.info.server_version >= 170000:
            self._prelude += "SET LOCAL transaction_timeout = 0;"
        self._first_result = self._prelude.count(";")

    async def call(self, sql: str) -> list[PGresult]:
        """A result for each statement. Several statements in one message are one transaction, with no BEGIN."""
        results = await ask(self.conn, self._prelude + sql, self._settings.patience + self._settings.kill_delay)
        return results[self._first_result :]

    async def rows(self, sql: str) -> list[list[str]]:
        """The rows of the last statement, as text. NULL gives ""."""
        return self._rows((await self.call(sql))[-1])

    def registration(self, handlers: Handlers) -> str:
        """The statement with which this agent checks in."""
        place = f"{literal(socket.gethostname())}, {os.getpid()}"
        work = f"{self._queues}, {_array(handlers)}, alive_for => {_interval(self._settings.late_after)}"
        return f"SELECT recurring.register({self._agent}, {place}, {work})"

    async def check_in(self, handlers: Handlers) -> bool:
        """Returns whether a version of the jobs that this agent has is due to be put in force.

        That is asked first, and never true of an agent that is late. After an outage the others are late too, and
        this gives them time to come back.
        """
        due = f"SELECT FROM recurring.versions WHERE due AND {self._agent} = ANY (agents) AND owner = current_user"
        return (await self.call(f"{due}; {self.registration(handlers)}"))[0].ntuples > 0

    async def unregister(self) -> None:
        back_within = _interval(_NEXT_START_WITHIN if self._settings.once else 0)
        await self.call(f"SELECT recurring.unregister({self._agent}, {back_within})")

    async def exchange(self, calls: list[Call], wanted: Wanted, *, tick: bool) -> Answer:
        """Record outcomes, tick and claim, as far as each is asked for, in one round trip with one commit."""
        claim = wanted.count + wanted.spare > 0
        statements = (
            (self._recording(calls) if calls else "")
            + (f"SELECT recurring.tick({self._agent});" if tick else "")
            + (self._claiming(wanted) if claim else "")
        )
        sent_at = time.monotonic()
        results = await self.call(statements)
        answer = Answer()
        if calls:
            answer.refusals = self._refusals(results.pop(0))
        if tick:
            answer.enqueued = int(results[0].get_value(0, 0) or 0)
        if claim:
            self._read_attempts(results[-2], sent_at, answer)
        return answer

    async def record(self, calls: list[Call]) -> dict[str, Refusal]:
        return self._refusals((await self.call(self._recording(calls)))[0])

    async def release_others(self, tokens: Collection[str]) -> None:
        await self.call(f"SELECT recurring.release_others({self._agent}, {_uuids(tokens)})")

    async def next_wake(self) -> float:
        [[seconds]] = await self.rows(
            f"SELECT extract(epoch FROM recurring.next_wake({_interval(self._settings.poll)}))"
        )
        return float(seconds)

    async def heartbeat(self, attempts: Collection[Attempt]) -> set[str]:
        """The tokens whose work must stop. With its run's id, one that has recorded its own success is not named."""
        run_ids = ",".join(str(attempt.run_id) for attempt in attempts if attempt.details)
        arguments = f"{self._agent}, {_uuids([attempt.token for attempt in attempts])}, {self._lease}, '{{{run_ids}}}'"
        return {token for [token] in await self.rows(f"SELECT * FROM recurring.heartbeat({arguments})")}

    def _recording(self, calls: list[Call]) -> str:
        if self._unconverted:
            calls = [{name: self._storable(value) for name, value in call.items()} for call in calls]
        document = json.dumps(calls, ensure_ascii=False).encode(errors="replace").decode()
        return f"SELECT * FROM recurring.record_outcomes({literal(document)});"

    def _storable(self, value: object) -> object:
        """Text with an escape for each character that the database's encoding lacks."""
        return value.encode(self._codec, "backslashreplace").decode(self._codec) if isinstance(value, str) else value

    def _claiming(self, wanted: Wanted) -> str:
        """Commit first, then send the rows.

        Large rows fill the socket, and if this agent were frozen the server would wait for ever, holding the tick's
        locks. BEGIN takes over the open transaction, so that COMMIT draws no warning.
        """
        work = f"{self._queues}, {_array(wanted.handlers)}, {wanted.take_sql}"
        claim = f"recurring.claim({self._agent}, {wanted.count}, {work}, {self._lease}, {wanted.spare})"
        return (
            f"DECLARE {self._cursor} NO SCROLL CURSOR WITH HOLD FOR SELECT {_CLAIMED} FROM {claim};"
            f"BEGIN; COMMIT; {self._unconverted} FETCH ALL {self._cursor}; CLOSE {self._cursor}"
        )

    def _read_attempts(self, result: PGresult, claimed_at: float, answer: Answer) -> None:
        work_until = claimed_at + self._settings.working_time
        value, codec = result.get_value, self._codec
        for row in range(result.ntuples):
            timeout, details = value(row, 4), value(row, 5)
            attempt = Attempt(
                int(value(row, 0) or 0),
                int(value(row, 1) or 0),
                (value(row, 2) or b"").decode(),
                (value(row, 3) or b"").decode(codec, "replace"),
                float(timeout) if timeout else None,
                json.loads(details.decode(codec, "replace")) if details else None,
                claimed_at,
                row,
                work_until,
            )
            (answer.unreadable if details and _loses_input(details, codec) else answer.attempts).append(attempt)

    def _refusals(self, result: PGresult) -> dict[str, Refusal]:
        return {
            token: Refusal(Status(status), QueryError(code, message))
            for token, status, code, message in self._rows(result)
        }

    def _rows(self, result: PGresult) -> list[list[str]]:
        return [
            [(result.get_value(row, column) or b"").decode(self._codec, "replace") for column in range(result.nfields)]
            for row in range(result.ntuples)
        ]


async def ask(conn: Connection, sql: str, within: float) -> list[PGresult]:
    """A connection that gives no answer within that many seconds is closed."""
    reply = conn.query(sql)
    timer = asyncio.get_running_loop().call_later(within, conn.close, f"no answer in {within:g} s")
    try:
        return await reply
    finally:
        timer.cancel()


def _codec(server_encoding: str) -> str | None:
    """Python's name for a PostgreSQL encoding, if it has one. What a SQL_ASCII database holds is taken for UTF-8."""
    name = server_encoding.replace("SQL_ASCII", "utf-8").replace("WIN", "cp").replace("KOI8", "koi8_")
    try:
        return codecs.lookup(name).name
    except LookupError:
        return None


def _loses_input(details: bytes, codec: str) -> bool:
    """Whether decoding changes a run's arguments. A name may have a replacement character; they may not."""
    if details.isascii():
        return False
    marked, dropped = (json.loads(details.decode(codec, errors)) for errors in ("replace", "ignore"))
    return bool(marked["args"] != dropped["args"])


def _uuids(tokens: Collection[str]) -> str:
    return f"'{{{','.join(tokens)}}}'::uuid[]"


def _array(items: Collection[str] | None) -> str:
    return "NULL" if items is None else f"ARRAY[{', '.join(map(literal, items))}]::text[]"


def _interval(seconds: float) -> str:
    return f"'{seconds:.3f} seconds'"
