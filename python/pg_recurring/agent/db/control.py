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
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from psycopg.pq.abc import PGresult

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.calls import Call, Refusal, Status
from pg_recurring.agent.db.connection import Connection, QueryError, literal
from pg_recurring.agent.settings import Settings

Handlers = Collection[str] | None
"""Handlers' names; None: any."""

_ISO = """'YYYY-MM-DD"T"HH24:MI:SS.US'"""
_CLAIMED = f"""json_build_array(number, run_id, attempt, token, job, extract(epoch FROM timeout),
CASE WHEN handler IS NOT NULL OR stepwise THEN json_build_object(
    'job_id', job_id, 'handler', handler, 'args', args::text, 'owner', owner, 'priority', priority,
    'queue', queue, 'time_zone', time_zone, 'scheduled_for', to_char(scheduled_for AT TIME ZONE 'UTC', {_ISO}),
    'scheduled_local', to_char(scheduled_local, {_ISO}), 'transactional', transactional,
    'traceparent', traceparent) END)"""
# With --once, how soon a timer is expected to start the next agent: a minute, and as much again.
_NEXT_START_WITHIN = 120


@dataclass(slots=True)
class Claim:
    """One call of `recurring.claim`: its arguments, and then what it got."""

    handlers: Handlers
    count: int = 0
    spare: int = 0
    spare_for: str | None = None
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(slots=True)
class Answer:
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """By token."""
    enqueued: int = 0
    unreadable: list[Attempt] = field(default_factory=list)
    """Claimed too, but their arguments are not valid text."""


class Control:
    def __init__(self, conn: Connection, agent: str, settings: Settings) -> None:
        self.conn = conn
        self._settings = settings
        self._agent = literal(agent)
        self._queues = _array(settings.queues or None)
        self._lease = _interval(settings.lease)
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

    async def exchange(
        self, calls: list[Call], claims: Sequence[Claim], handler_options: str | None, *, tick: bool
    ) -> Answer:
        """Record outcomes, tick and claim, as far as each is asked for, in one round trip with one commit."""
        statements = (
            (self._recording(calls) if calls else "")
            + (f"SELECT recurring.tick({self._agent});" if tick else "")
            + (self._claiming(claims, handler_options) if claims else "")
        )
        work_until = time.monotonic() + self._settings.working_time
        results = await self.call(statements)
        answer = Answer()
        if calls:
            answer.refusals = self._refusals(results.pop(0))
        if tick:
            answer.enqueued = int(results[0].get_value(0, 0) or 0)
        if claims:
            answer.unreadable = self._read_attempts(results[-2].get_value(0, 0) or b"[]", claims, work_until)
        return answer

    async def can_claim(self, handlers: Handlers) -> bool:
        return await self.rows(f"SELECT recurring.can_claim({self._queues}, {_array(handlers)})") == [["t"]]

    async def begin_attempt(self, attempt: Attempt) -> bool:
        return await self.rows(f"SELECT recurring.begin_attempt({attempt.run_id}, '{attempt.token}')") == [["t"]]

    async def upcoming_sql(self, within: float) -> tuple[float, int]:
        """In how many seconds SQL next falls due, and about how many runs do so."""
        coming = f"recurring.upcoming_sql({_interval(within)}, {self._queues})"
        [[due_in, runs]] = await self.rows(f"SELECT extract(epoch FROM due_in), runs FROM {coming}")
        return float(due_in or 0), int(runs)

    async def end_backends(self, condition: str) -> bool:
        """Tell the backends that meet this condition on pg_stat_activity to end. False if there was none."""
        # The right to see and to end a backend is that of the role which logged in, whatever role it has taken on.
        ours = "usename = session_user AND datname = current_database()"
        ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours} AND ({condition})"
        return bool(await self.rows(f"SET LOCAL ROLE NONE; {ending}"))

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

    def _claiming(self, claims: Sequence[Claim], handler_options: str | None) -> str:
        """Commit first, then send the rows, which wait in a setting meanwhile.

        Large rows fill the socket, and if this agent were frozen the server would wait for ever, holding the tick's
        locks. A cursor would do too, but each DECLARE gets an entry of its own in pg_stat_statements. BEGIN takes over
        the open transaction, so that COMMIT draws no warning.
        """
        rows = " UNION ALL ".join(
            f"SELECT {number} AS number, * FROM recurring.claim({self._agent}, {claim.count}, {self._queues}, "
            f"{_array(claim.handlers)}, true, {self._lease}, {claim.spare}, {literal(handler_options)}, "
            f"spare_for => {literal(claim.spare_for)})"
            for number, claim in enumerate(claims)
        )
        return (
            f"SELECT set_config('recurring.claimed', json_agg({_CLAIMED})::text, false) = '' FROM ({rows}) claimed;"
            f"BEGIN; COMMIT; {self._unconverted} SHOW recurring.claimed; RESET recurring.claimed"
        )

    def _read_attempts(self, document: bytes, claims: Sequence[Claim], work_until: float) -> list[Attempt]:
        """Give each claim its attempts. Returns those whose arguments decoding has changed, as it may change a name."""
        marked, dropped = (document.decode(self._codec, errors) for errors in ("replace", "ignore"))
        rows = json.loads(marked)
        unreadable: list[Attempt] = []
        for row, twin in zip(rows, rows if marked == dropped else json.loads(dropped), strict=True):
            claim, run_id, number, token, job, timeout, details = row
            attempt = Attempt(run_id, number, token, job or "", timeout, details, work_until)
            (unreadable if details and details["args"] != twin[-1]["args"] else claims[claim].attempts).append(attempt)
        return unreadable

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
    timer = asyncio.get_running_loop().call_later(within, conn.close, f"no answer in {within:g} s")
    try:
        return await conn.query(sql)
    finally:
        timer.cancel()


def _codec(server_encoding: str) -> str | None:
    """Python's name for a PostgreSQL encoding, if it has one. What a SQL_ASCII database holds is taken for UTF-8."""
    name = server_encoding.replace("SQL_ASCII", "utf-8").replace("WIN", "cp").replace("KOI8", "koi8_")
    try:
        return codecs.lookup(name).name
    except LookupError:
        return None


def _uuids(tokens: Collection[str]) -> str:
    return f"'{{{','.join(tokens)}}}'::uuid[]"


def _array(items: Collection[str] | None) -> str:
    """One constant, so that pg_stat_statements has one entry however many the items."""
    if items is None:
        return "NULL"
    quoted = ('"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return literal("{" + ",".join(quoted) + "}")


def _interval(seconds: float) -> str:
    return f"'{seconds:.3f} seconds'"
