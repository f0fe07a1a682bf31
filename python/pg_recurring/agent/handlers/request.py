"""An attempt of a Python handler, on its way through the pool."""

from __future__ import annotations

import asyncio
import json

from pg_recurring.agent.attempt import Attempt, Outcome
from pg_recurring.agent.handlers.launch import attempt_variables
from pg_recurring.config.model import Handler


class Request:
    def __init__(self, attempt: Attempt, handler: Handler) -> None:
        assert attempt.details
        self.attempt = attempt
        self.handler = handler
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        columns = {"run_id": attempt.run_id, "attempt": attempt.number, "token": attempt.token, "job": attempt.job}
        self.message = json.dumps(
            {
                "function": handler.python,
                "reuse": may_reuse(handler),
                "variables": attempt_variables(handler, attempt),
                "run": {**attempt.details, **columns, "timeout": attempt.timeout},
            }
        )

    def end(self, outcome: Outcome | BaseException) -> None:
        self.attempt.on_stop = None
        if self.outcome.done():
            return
        if isinstance(outcome, Outcome):
            self.outcome.set_result(outcome)
        else:
            self.outcome.set_exception(outcome)

    def end_unstarted(self) -> None:
        """Its attempt was stopped before any worker had begun it."""
        self.end(self.attempt.stopped_outcome(started=False))


def may_reuse(handler: Handler) -> bool:
    """With `database`, every connection is named for the attempt, and one that a module keeps would keep that name."""
    return handler.reuse and not handler.database
