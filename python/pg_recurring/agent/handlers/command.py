"""Running one attempt of a command handler."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping

from pg_recurring.agent.attempt import Attempt, Stopped
from pg_recurring.agent.handlers.child import LINGER, Child, exit_outcome
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import attempt_variables, command_line
from pg_recurring.agent.handlers.processes import Feed
from pg_recurring.agent.outcome import Outcome
from pg_recurring.base.errors import RecurringError
from pg_recurring.config.model import Handler


async def run_command(
    attempt: Attempt, handler: Handler, env: Mapping[str, str], keeper: Keeper, kill_delay: float
) -> Outcome:
    """Returns once nothing of the attempt is running any more. Raises OSError or ValueError if nothing started."""
    assert handler.command
    assert attempt.details
    if attempt.details["transactional"]:
        raise RecurringError(
            f'handler "{attempt.handler}" is a command, and only SQL and Python jobs can be transactional'
        )
    variables = attempt_variables(handler, attempt)
    command = command_line(handler.command, variables)
    with _Input() as stdin:
        child = Child(command, {**env, **variables}, handler.cwd, stdin.childs_end, attempt, keeper)
        try:
            attempt.begin()
            stdin.send((attempt.details["args"] or "").encode())
            await attempt.unless_stopped(asyncio.shield(child.exited))
            status = await child.end(within=min(LINGER, kill_delay))
        except Stopped:
            child.terminate()
            await child.end(within=kill_delay)
            return attempt.stopped_outcome()
        finally:
            child.kill()
    return exit_outcome(status, handler.ok_exit, attempt.output.text())


class _Input:
    """The pipe that carries the run's arguments. It is closed as soon as they have been written."""

    def __init__(self) -> None:
        self.childs_end, self._our_end = self._open = list(os.pipe())
        os.set_blocking(self._our_end, False)
        self._feed = Feed(self._our_end)

    def __enter__(self) -> _Input:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def send(self, data: bytes) -> None:
        """Call once the child has started."""
        os.close(self._open.pop(0))
        self._feed.send(data, self._close)

    def _close(self) -> None:
        self._feed.cancel()
        while self._open:
            os.close(self._open.pop())
