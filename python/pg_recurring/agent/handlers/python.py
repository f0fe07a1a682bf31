"""Running one attempt of a Python handler in a worker."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.db.connection import Disconnected, QueryError
from pg_recurring.agent.handlers.child import exit_outcome
from pg_recurring.agent.handlers.python_worker import Call, PythonWorker, Reply
from pg_recurring.agent.outcome import Ending, Outcome, not_begun
from pg_recurring.config.model import Handler

if TYPE_CHECKING:
    from pg_recurring.agent.dispatcher import Dispatcher

T = TypeVar("T")
# In seconds. A claim has looked at cancels and pauses, and a busy machine may take this long to run any process.
_AT_ONCE = 0.025


async def run_python(
    attempt: Attempt, handler: Handler, worker: PythonWorker, waited: float, dispatcher: Dispatcher
) -> Outcome:
    """`waited` is how long it took to get the worker. Returns once nothing of the attempt is running any more."""
    worker.work_for(attempt)
    is_at_once = worker.has_loaded(handler) and waited < _AT_ONCE
    while True:
        if not is_at_once and (refusal := await _get_ready(worker, attempt, handler, dispatcher)):
            return refusal
        if worker.spent:
            return Outcome(Ending.UNSTARTED, error="its worker had ended")
        attempt.begin()
        call = worker.call(attempt, handler, dispatcher.hold_back)
        await _wait_for(call.answered.wait, call, worker)
        # A shared worker does not begin an attempt that has waited long for its event loop.
        if not (worker.shared and call.reply.get("ending") == Ending.UNSTARTED.name):
            break
        attempt.stop_clock()
        is_at_once = False

    reply = call.reply
    if reply and not (reply["exits"] or (attempt.stopped and not worker.shared)):
        worker.leave_attempt()
        return _reported(reply, attempt)

    # A shared worker ends only after its other attempts, however long they take.
    status = await (_wait_for(worker.end, call, worker) if worker.shared else worker.end())
    if reply:
        return _reported(reply, attempt)
    return _unreported(status, attempt, handler, worker)


async def _wait_for(done: Callable[[], Awaitable[T]], call: Call, worker: PythonWorker) -> T:
    """If the attempt must stop meanwhile, the worker is told so, and the wait goes on."""
    try:
        return await call.attempt.unless_stopped(done())
    except Stopped:
        worker.interrupt(call)
        return await done()


async def _get_ready(
    worker: PythonWorker, attempt: Attempt, handler: Handler, dispatcher: Dispatcher
) -> Outcome | None:
    """Have the function imported, and ask the database again. An outcome means that the attempt must not begin."""
    try:
        if not worker.has_loaded(handler):
            since, loading = time.monotonic(), worker.load(attempt, handler)
            if (problem := await attempt.unless_stopped(asyncio.shield(loading))) is not None:
                return await _not_loaded(problem, attempt, worker)
            dispatcher.share.worker_started(since)
        # The run may have been cancelled or paused since its claim.
        asking = dispatcher.requests.make(lambda control: control.begin_attempt(attempt))
        return None if await attempt.unless_stopped(asking) and attempt.may_work() else not_begun()
    except Stopped:
        return attempt.stopped_outcome(started=False)
    except (QueryError, Disconnected) as error:
        return Outcome(Ending.UNSTARTED, error=str(error))


async def _not_loaded(problem: Reply, attempt: Attempt, worker: PythonWorker) -> Outcome:
    status = await worker.end()
    if problem:
        return replace(_reported(problem, attempt), output=worker.printed())
    if not attempt.may_work():
        return attempt.stopped_outcome(started=False)
    outcome = exit_outcome(status, (), worker.printed())
    # A worker ignores SIGTERM from the moment that it can.
    ending = Ending.UNSTARTED if status == -signal.SIGTERM else outcome.ending
    return replace(outcome, ending=ending, error=f"its worker ended while it started: {outcome.error}")


def _reported(reply: Reply, attempt: Attempt) -> Outcome:
    ending = Ending[reply["ending"]]
    # Otherwise the worker had finished the attempt before the stop reached it.
    if reply.get("stopped") and ending is not Ending.EXECUTED:
        return attempt.stopped_outcome(started=ending is not Ending.UNSTARTED)
    return Outcome(ending, attempt.output.text(), **reply["outcome"])


def _unreported(status: int | None, attempt: Attempt, handler: Handler, worker: PythonWorker) -> Outcome:
    """The worker has exited, or was killed, in the middle of the attempt."""
    assert attempt.details
    if not attempt.may_work():
        return attempt.stopped_outcome()
    if worker.shared:
        # Nobody can tell which of its attempts was to blame.
        why = worker.killed_for or exit_outcome(status, (), worker.printed()).error
        return Outcome(Ending.LOST, attempt.output.text(), f"the worker that it shared ended: {why}")
    if worker.left_request_unread:
        return Outcome(Ending.UNSTARTED, error="its worker had ended")
    if attempt.details["transactional"] and status in handler.ok_exit:
        problem = "the process exited before the handler's transaction was committed"
        return Outcome(Ending.FAILED, attempt.output.text(), problem)
    return exit_outcome(status, handler.ok_exit, attempt.output.text())
