"""What goes into `recurring.record_outcomes`, and what comes out."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.connection import QueryError
from pg_recurring.agent.outcome import Ending, Outcome

BATCH = 32
"""Calls in one round trip. Each is a subtransaction, and past 64 of those every snapshot on the server gets slower."""

Call = dict[str, object]


class Status(enum.Enum):
    SUCCEEDED = "succeeded"
    """The attempt's success had been recorded before."""
    STALE = "stale"
    """The attempt had ended in another way."""
    LEFT = "left"
    """It could not be handed back, because a backend is still working on it. The run is left to recovery."""
    REFUSED = "refused"
    """The call failed, or would have had to wait for a lock."""
    POSTPONED = "postponed"
    """The calls before it used up the time."""


@dataclass(slots=True)
class Refusal:
    status: Status
    error: QueryError


def outcome_call(attempt: Attempt, outcome: Outcome) -> Call:
    call: Call = {"run_id": attempt.run_id, "token": attempt.token, "output": outcome.output}
    delay = None if outcome.retry_after is None else f"{outcome.retry_after:f} seconds"
    match outcome.ending:
        case Ending.SUCCEEDED:
            call.update(call="complete", result=outcome.result)
        case Ending.EXECUTED:
            call.update(call="add_output")
        case Ending.FAILED:
            call.update(call="fail", error=outcome.error, error_code=outcome.sqlstate, retry_after=delay)
            call.update(final=outcome.final, retry=outcome.retry)
        case Ending.POSTPONED:
            call.update(call="postpone", retry_after=delay)
        case Ending.REVOKED:
            call.update(call="stopped", error=outcome.error)
        case Ending.LOST | Ending.UNSTARTED:
            call.update(call="release", started=outcome.ending is Ending.LOST, error=outcome.error or None)
    return call


def output_call(attempt: Attempt) -> Call:
    return {"call": "set_output", "run_id": attempt.run_id, "token": attempt.token, "output": attempt.output.text()}
