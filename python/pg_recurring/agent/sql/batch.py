"""A burst of quick SQL jobs: a slot claims a batch of them for itself, and runs it in one round trip.

A claim costs as much as several small jobs, however few runs it takes, and so does a round trip. `claim` gives only
runs that a loss cannot harm, and the server looks at each again just before it begins. This is only an optimisation:
without `run_batches`, every job goes through `statements`.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError, text
from pg_recurring.agent.db.control import ask
from pg_recurring.agent.outcome import Ending, Outcome, not_begun
from pg_recurring.agent.sql.work import end_backend, giving_back, outcome_of
from pg_recurring.base.errors import ConnectionFailed

if TYPE_CHECKING:
    from pg_recurring.agent.dispatcher import Dispatcher

# A burst is this many jobs in a row that each take less than so many seconds, while more are ready.
_QUICK_JOBS, _QUICK = 24, 0.05
_SMALLEST_BATCH = 4
# In seconds: after this `execute_each` starts no more attempts. A call costs the server as much as three small jobs,
# and with batches of 40 ms a burst took an eighth more of the processor.
_START_FOR = 0.2
_BATCH_OVER = 2 * _START_FOR
_NOT_IN_THIS_STATE = "55000"
# With parameters, pg_stat_statements does not get an entry for each call.
_CALL = f"CALL recurring.execute_each(tokens => $1, run_ids => $2, next_size => $3, start_for => '{_START_FOR} s')"
_SHOWS_EACH_JOB = "SELECT current_setting('log_statement') <> 'none'"


class Burst:
    """What one database's slots have learnt about its SQL jobs."""

    def __init__(self) -> None:
        self._quick_jobs = 0
        self.batch_size = _SMALLEST_BATCH
        """What the last batch has advised."""

    def __bool__(self) -> bool:
        return self._quick_jobs >= _QUICK_JOBS and self.batch_size >= _SMALLEST_BATCH

    def note(self, attempt: Attempt) -> None:
        """For a job that ran by itself."""
        if not attempt.details and attempt.began_at and time.monotonic() - attempt.began_at < _QUICK:
            self._quick_jobs += 1
            self.batch_size = max(self.batch_size, _SMALLEST_BATCH)
        else:
            self.end()

    def end(self) -> None:
        self._quick_jobs, self.batch_size = 0, _SMALLEST_BATCH


async def run_batches(dispatcher: Dispatcher) -> None:
    """Go on in this slot for as long as the burst lasts."""
    server, burst = dispatcher.server, dispatcher.burst
    with suppress(ConnectionFailed, Disconnected, QueryError):
        conn = await dispatcher.pool.take(server)
        with giving_back(conn, server, dispatcher):
            while burst and server is dispatcher.server and not conn.interrupted:
                if text((await ask(conn, _SHOWS_EACH_JOB, dispatcher.settings.patience))[0]) == "t":
                    return burst.end()
                claimed = await dispatcher.claim_batch(burst.batch_size)
                # A job of several statements must be sent as such.
                batch = list(takewhile(lambda attempt: not (attempt.details or attempt.stopped), claimed))
                for attempt in claimed[len(batch) :]:
                    dispatcher.hand_back(attempt)
                    burst.end()
                if not batch:
                    return
                await _Batch(batch, conn, dispatcher).run()


class _Batch:
    """The server names each attempt as it comes to it. The one before has then committed."""

    def __init__(self, attempts: list[Attempt], conn: Connection, dispatcher: Dispatcher) -> None:
        self._conn = conn
        self._dispatcher = dispatcher
        self._current = attempts[0]
        self._rest = {attempt.token.encode(): attempt for attempt in attempts}
        """By token: those that the server has not come to."""
        self._handed_back = False

    async def run(self) -> None:
        """A call ends at an error, or when its time is up. Another then takes the rest, unless the jobs are slow."""
        dispatcher, conn = self._dispatcher, self._conn
        give_up_at = time.monotonic() + _BATCH_OVER
        try:
            while self._rest and time.monotonic() < give_up_at and not (self._handed_back or conn.interrupted):
                try:
                    outcome = await self._call()
                except (QueryError, Disconnected) as error:
                    outcome = await self._after(error)
                dispatcher.end(self._current, outcome)
                if conn.closed or outcome.ending is Ending.UNSTARTED or dispatcher.stopping:
                    break
        finally:
            self._hand_back_rest()

    async def _call(self) -> Outcome:
        """The outcome of the last attempt that it came to."""
        conn, burst, attempts = self._conn, self._dispatcher.burst, list(self._rest.values())
        self._current = self._rest.pop(attempts[0].token.encode())
        self._current.begin()
        tokens = ",".join([attempt.token for attempt in attempts])
        run_ids = ",".join([str(attempt.run_id) for attempt in attempts])
        conn.send(_CALL, [f"{{{tokens}}}", f"{{{run_ids}}}", str(burst.batch_size)], listener=self._heard)
        sent_at = time.monotonic()
        while (results := conn.read()) is None:
            elapsed = time.monotonic() - sent_at
            if elapsed < _BATCH_OVER:
                # Half the time that the rest should take. Waking for each message would make a burst a tenth slower.
                pace = elapsed / (len(attempts) - len(self._rest))
                await asyncio.sleep(min(pace * (len(self._rest) + 1) / 2, max(0.7 * _START_FOR - elapsed, 0.005)))
                continue
            # The server starts no more attempts by now, so a cancel request cannot meet the next one.
            self._hand_back_rest()
            try:
                await self._current.unless_stopped(conn.readable())
            except Stopped:
                conn.interrupt(self._dispatcher.settings.kill_delay)
                await conn.readable()
        burst.batch_size = int(text(results[0]))
        return Outcome(Ending.EXECUTED, self._current.output.text())

    def _heard(self, message: bytes, as_line: Callable[[], str]) -> None:
        if not (attempt := self._rest.pop(message, None)):
            self._current.output.add_line(as_line())
            return
        self._dispatcher.end(self._current, Outcome(Ending.EXECUTED, self._current.output.text()))
        self._current = attempt
        attempt.begin()
        if self._handed_back:
            # The call was delayed on its way. The database refuses to take back an attempt that has begun.
            self._dispatcher.active.outbox.discard(attempt)
            self._dispatcher.active.add(attempt)

    async def _after(self, error: QueryError | Disconnected) -> Outcome:
        # A job's own error is never about `tokens`.
        if isinstance(error, QueryError) and (error.sqlstate, error.column) == (_NOT_IN_THIS_STATE, "tokens"):
            return not_begun()
        outcome = outcome_of(error, self._current)
        if isinstance(error, Disconnected):
            await end_backend(self._current, self._dispatcher)
        if self._conn.interrupted and not self._current.stopped:
            return Outcome(Ending.LOST, outcome.output, "it met the cancel request for the run before it")
        return outcome

    def _hand_back_rest(self) -> None:
        if not self._handed_back:
            self._handed_back = True
            for attempt in self._rest.values():
                self._dispatcher.hand_back(attempt)
