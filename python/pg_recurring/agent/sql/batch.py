"""Running transactional jobs of one statement, several in one round trip."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence

from psycopg.pq.abc import PGresult

from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.db.connection import Disconnected, QueryError, literal, text
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.work import NOT_BEGUN, Services, SqlWork

# In seconds: after this `execute_each` starts no more attempts. A call costs the server as much as three small jobs,
# and with batches of 40 ms a burst took an eighth more of the processor.
_START_FOR = 0.1
_BATCH_OVER = 2 * _START_FOR
# A little less than a batch of the advised size takes, and the longest pause after that.
_FULL_BATCH = 0.7 * _START_FOR
_LATE_PAUSE = 0.005
_NOT_IN_THIS_STATE = "55000"
# With parameters, pg_stat_statements does not get an entry for each call.
_CALL = f"CALL recurring.execute_each(tokens => $1, run_ids => $2, next_size => $3, start_for => '{_START_FOR} s')"


class SqlBatch(SqlWork):
    """One call of `execute_each`, which takes one slot of the agent's concurrency.

    The server names each attempt as it comes to it. The one before has then committed, and the new one takes its
    place among the running attempts.
    """

    def __init__(self, attempt: Attempt, services: Services, prefetch: Prefetch) -> None:
        super().__init__(attempt, services)
        self._prefetch = prefetch
        self._to_come: dict[bytes, Attempt] = {}
        """By token. One that was handed back stays here, since the server may get to it first."""
        self._sent_at = 0.0
        self._announcements = 0
        self._stall_timer: asyncio.TimerHandle | None = None

    def start(self, *, with_prefetched: bool) -> None:
        """The usual case, jobs that succeed on an open connection, does without a task of its own."""
        if self._attempt.may_work() and (conn := self._services.pool.take()):
            self._attach(conn)
            self._send(self._prefetch.lend() if with_prefetched else (), self._end)
        else:
            self._services.active.follow(self._attempt, self._connect_and_run)

    async def _connect_and_run(self) -> Outcome:
        if outcome := await self._connect():
            return outcome
        answer: asyncio.Future[QueryError | Disconnected | None] = asyncio.get_running_loop().create_future()
        self._send((), lambda error: None if answer.done() else answer.set_result(error))
        error = await answer
        return await self._fail(error) if error else self._succeed()

    @property
    def _statement(self) -> str:
        """The comment lets the backend be found, should a job change its application_name."""
        return f"{_CALL} /* {self._services.pool.label(self._conn)} */"

    def _send(self, rest: Sequence[Attempt], then: Callable[[QueryError | Disconnected | None], None]) -> None:
        if rest:
            self._to_come = {attempt.token.encode(): attempt for attempt in rest}
            self._sent_at = time.monotonic()
            self._conn.takes_message = self._announced
            self._stall_timer = asyncio.get_running_loop().call_later(_BATCH_OVER, self._hand_back_rest)

        def answered(results: list[PGresult], error: QueryError | Disconnected | None) -> None:
            self._settle_rest(results, error)
            then(error)

        attempts = [self._attempt, *rest]
        tokens = ",".join([attempt.token for attempt in attempts])
        run_ids = ",".join([str(attempt.run_id) for attempt in attempts])
        self._conn.send(self._statement, [f"{{{tokens}}}", f"{{{run_ids}}}", str(self._prefetch.batch_size)], answered)

    def _announced(self, message: bytes) -> bool:
        attempt = self._to_come.pop(message, None)
        if attempt is None:
            return False
        self._announcements += 1
        self._conn.next_read_in = self._pause()
        done, active = self._attempt, self._services.active
        self._prefetch.lent.discard(attempt)
        done.on_stop, self._attempt = None, attempt
        self._attach(self._conn)
        active.add(attempt)
        if done.stopped is Stop.SHUTDOWN:
            attempt.stop(Stop.SHUTDOWN)
        active.end(done, Outcome(Ending.EXECUTED, done.output.text()))
        return True

    def _pause(self) -> float:
        """Half the time that the rest should take. Waking for each message would make a burst a tenth slower."""
        elapsed = time.monotonic() - self._sent_at
        expected = elapsed / self._announcements * len(self._to_come)
        return min(expected / 2, max(_FULL_BATCH - elapsed, _LATE_PAUSE))

    def _settle_rest(self, results: list[PGresult], error: QueryError | Disconnected | None) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
        if error is None:
            self._prefetch.resize(int(text(results[0])))
        if _was_refused(error):
            self._hand_back_rest()
        elif not isinstance(error, Disconnected):
            self._prefetch.take_back(self._to_come.values())
            self._to_come = {}

    def _end(self, error: QueryError | Disconnected | None) -> None:
        if error is None:
            self._services.active.end(self._attempt, self._succeed())
        else:
            self._services.active.follow(self._attempt, lambda: self._fail(error))

    def _hand_back_rest(self) -> None:
        """The database refuses to take back one that has begun after all."""
        self._prefetch.give_up(self._to_come.values())

    def _succeed(self) -> Outcome:
        self._detach()
        self._services.pool.give_back(self._conn)
        return Outcome(Ending.EXECUTED, self._attempt.output.text())

    async def _fail(self, error: QueryError | Disconnected) -> Outcome:
        self._detach()
        if _was_refused(error):
            outcome = Outcome(Ending.UNSTARTED, error=NOT_BEGUN)
        else:
            backend = f"state = 'active' AND query = {literal(self._statement)}"
            outcome = await self._after_error(error, backend)
            # After a broken connection only now, since the backend may have gone on to one of them.
            self._hand_back_rest()
            if self._cancel_sent and not self._attempt.stopped:
                outcome = Outcome(Ending.LOST, outcome.output, "it met the cancel request for the run before it")
        self._services.pool.give_back(self._conn)
        return outcome

    def _interrupt(self) -> None:
        """Wait until the server starts no more attempts, or the cancel request could meet the next one."""
        attempt, interrupt = self._attempt, super()._interrupt
        delay = _BATCH_OVER if self._to_come else 0
        asyncio.get_running_loop().call_later(delay, lambda: attempt.on_stop and interrupt())


def _was_refused(error: QueryError | Disconnected | None) -> bool:
    """Whether `execute_each` would not let the attempt begin. A job's own error is never about `tokens`."""
    return isinstance(error, QueryError) and (error.sqlstate, error.column) == (_NOT_IN_THIS_STATE, "tokens")
