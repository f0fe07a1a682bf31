"""Running a SQL job as psql would: the server gets each of its statements as it stands."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError
from pg_recurring.agent.outcome import Ending, Outcome, not_begun, read_only, short_of
from pg_recurring.agent.sql.session import JobSession, session_for
from pg_recurring.agent.sql.work import end_backend, giving_back, outcome_of
from pg_recurring.base.errors import ConnectionFailed

if TYPE_CHECKING:
    from pg_recurring.agent.dispatcher import Dispatcher


async def run_statements(attempt: Attempt, dispatcher: Dispatcher, *, new_session: bool = False) -> Outcome:
    """Returns only once the backend has stopped working on the attempt."""
    server = dispatcher.server
    try:
        conn = await attempt.unless_stopped(dispatcher.pool.take(server, new=new_session))
    except Stopped:
        return attempt.stopped_outcome(started=False)
    except ConnectionFailed as error:
        return short_of(error.message)

    with giving_back(conn, server, dispatcher):
        session = session_for(attempt, conn, server, dispatcher.settings)
        broke = False
        try:
            outcome = await _run(attempt, session, is_new=new_session)
        except (QueryError, Disconnected) as error:
            outcome, broke = outcome_of(error, attempt, started=session.started), isinstance(error, Disconnected)
        # A session keeps the defaults that it was opened with.
        if outcome is None or outcome.shortage or new_session or conn.interrupted:
            conn.close()
        await _clean_up(session, conn, within=dispatcher.settings.patience)
    # Until its backend is gone, the database takes the attempt for one that has begun.
    if broke or (conn.closed and (outcome is None or outcome.ending is Ending.UNSTARTED)):
        await end_backend(attempt, dispatcher, session.identity)
    return outcome or await run_statements(attempt, dispatcher, new_session=True)


async def _run(attempt: Attempt, session: JobSession, *, is_new: bool) -> Outcome | None:
    """None means that nothing has run, and that the job needs a new session."""
    statements = await session.take_attempt()
    if session.read_only:
        return read_only()
    if not statements:
        return not_begun()
    # This setting cannot be changed in a session in which an earlier job has used a temporary table.
    if not is_new and any("temp_buffers" in statement.lower() for statement in statements):
        return None
    attempt.begin()
    await session.begin()
    for statement in statements:
        if not attempt.may_work():
            return attempt.stopped_outcome(started=session.started)
        await session.run(statement)
    if attempt.may_work() or session.commits_as_it_goes:
        return await session.finish()
    return attempt.stopped_outcome()


async def _clean_up(session: JobSession, conn: Connection, within: float) -> None:
    timer = asyncio.get_running_loop().call_later(within, conn.close)
    try:
        await session.clean_up()
    except (QueryError, Disconnected):
        conn.close()
    finally:
        timer.cancel()
