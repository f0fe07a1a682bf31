"""What running one job's statements and running a batch have in common: the connection, and how an error ends them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.agent.db.target import Server
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.sql.errors import describe

if TYPE_CHECKING:
    from pg_recurring.agent.dispatcher import Dispatcher

_TRANSACTION_TIMEOUT = "25P04"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1


@contextmanager
def giving_back(conn: Connection, server: Server, dispatcher: Dispatcher) -> Iterator[None]:
    """Returns a connection to the pool, unless its work was cut short."""
    try:
        yield
    except BaseException:
        conn.close()
        raise
    finally:
        dispatcher.pool.give_back(conn, server)


def outcome_of(error: QueryError | Disconnected, attempt: Attempt, *, started: bool = True) -> Outcome:
    if not attempt.may_work():
        return attempt.stopped_outcome(started=started)
    output = attempt.output.text()
    if isinstance(error, QueryError):
        return Outcome(Ending.FAILED, output, describe(error), error.sqlstate)
    if error.sqlstate == _TRANSACTION_TIMEOUT:
        return Outcome(Ending.FAILED, output, str(error), error.sqlstate)
    # The job may have committed. Then `release` is refused, so nothing has to be guessed.
    return Outcome(Ending.LOST if started else Ending.UNSTARTED, output, f"its connection broke: {error}")


async def end_backend(attempt: Attempt, dispatcher: Dispatcher, identity: str = "false") -> None:
    """Returns once no backend works for the attempt. A backend goes on working when its connection is gone.

    It is found by its name, by the attempt's lock, or by `identity`: a condition on pg_stat_activity.
    """
    lock = f"locktype = 'advisory' AND classid::bigint << 32 | objid::bigint = uuid_hash_extended('{attempt.token}', 0)"
    named = f"application_name = '{attempt.application_name}'"
    condition = f"{named} OR pid IN (SELECT pid FROM pg_locks WHERE granted AND {lock}) OR {identity}"
    pause = _FIRST_PAUSE
    while True:
        # On the control connection, because the role may be at its connection limit.
        with suppress(QueryError, Disconnected):
            if not await dispatcher.requests.make(lambda control: control.end_backends(condition)):
                return
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
