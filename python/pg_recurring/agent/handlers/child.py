"""A handler's process: it leads a session of its own, and nothing in that session outlives it."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.keeper_process import signal_session
from pg_recurring.agent.handlers.processes import exit_status, session_is_empty
from pg_recurring.agent.output import KEPT

# After the handler's own exit, the time that what it started (a `tee`, say) has to finish writing.
_LINGER = 1
_ERROR_LINE = 300


@dataclass(frozen=True, slots=True)
class Supervision:
    """What the agent needs to stop a child."""

    keeper: Keeper
    kill_delay: float


class Child:
    """Works for one attempt at a time. While it does, it feeds the attempt's output and stops when the attempt must."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        stdin: int,
        attempt: Attempt,
        supervision: Supervision,
        shared: Sequence[int] = (),
    ) -> None:
        """Starts the process for this attempt. Raises OSError or ValueError if it could not, and then nothing ran.

        It also inherits the descriptors in `shared`.
        """
        self._keeper, self._kill_delay = supervision.keeper, supervision.kill_delay
        self._loop = asyncio.get_running_loop()
        self._attempt: Attempt | None = None
        self._kill_timer: asyncio.TimerHandle | None = None
        self._output_ended: asyncio.Future[None] = self._loop.create_future()
        self.may_read: Callable[[], bool] | None = None
        """Asked before each read of the output."""
        self._output, stdout = os.pipe()
        try:
            self._keeper.expect(attempt.token, attempt.work_until + self._kill_delay, (stdin, stdout))
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                pass_fds=shared,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except BaseException:
            self._keeper.forget(attempt.token)
            os.close(self._output)
            raise
        finally:
            os.close(stdout)
        self._session = process.pid
        self.work_for(attempt)
        self.exited = exit_status(process)
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._output, self._read)

    def work_for(self, attempt: Attempt) -> None:
        """What has been printed, and not read yet, counts as this attempt's."""
        before, self._attempt = self._attempt, attempt
        attempt.on_stop, attempt.on_renewal = self.interrupt, self._tell_keeper
        self._tell_keeper()
        if before and before is not attempt:
            self._let_go(before)

    def leave_attempt(self) -> None:
        """Give the attempt what has been printed so far. Later output is dropped, until the next attempt."""
        if attempt := self._attempt:
            # One read empties a pipe of the usual size.
            self._read()
            self._attempt = None
            self._let_go(attempt)

    def interrupt(self) -> None:
        signal_session(self._session, signal.SIGTERM)
        self._kill_timer = self._loop.call_later(self._kill_delay, signal_session, self._session, signal.SIGKILL)

    async def wait(self) -> tuple[int | None, bool]:
        """Wait for the process to exit and for its output to end: its exit status, and whether it was stopped."""
        attempt = self._attempt
        assert attempt
        status = await self.exited
        attempt.on_stop = None
        # After a freeze of the agent, the keeper's kill is seen before the agent's own timers fire.
        if status == -signal.SIGKILL:
            attempt.may_work()
        stopped = attempt.stopped is not None
        self._read()
        if not self._output_ended.done():
            patience = self._kill_delay if stopped else min(_LINGER, self._kill_delay)
            await asyncio.wait([self._output_ended], timeout=patience)
        return status, stopped

    def close(self) -> None:
        """Kill whatever is left in the session."""
        if self._kill_timer:
            self._kill_timer.cancel()
        ended_quietly = self._kill_timer is None and self.exited.done() and self._output_ended.done()
        if not (ended_quietly and session_is_empty(self._session, self._output)):
            signal_session(self._session, signal.SIGKILL)
        self.leave_attempt()
        if not self._output_ended.done():
            self._loop.remove_reader(self._output)
        os.close(self._output)

    def _let_go(self, attempt: Attempt) -> None:
        attempt.on_stop = attempt.on_renewal = None
        self._keeper.forget(attempt.token)

    def _tell_keeper(self) -> None:
        assert self._attempt
        self._keeper.watch(self._attempt.token, self._attempt.work_until + self._kill_delay, self._session)

    def _read(self) -> None:
        """One read for each turn of the loop, so that a flood of output keeps nothing else waiting."""
        if self._output_ended.done() or (self.may_read and not self.may_read()):
            return
        try:
            data = os.read(self._output, KEPT)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(self._output)
            self._output_ended.set_result(None)
        elif self._attempt:
            self._attempt.output.add(data)


def exit_outcome(status: int | None, ok_exit: Sequence[int], output: str | None) -> Outcome:
    """The outcome of an attempt whose process exited by itself."""
    if status in ok_exit:
        return Outcome(Ending.SUCCEEDED, output)
    if status is None:
        error = "its exit status was lost, because the application reaps every child process"
    elif status < 0:
        error = f"killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        error = f"exit status {status}"
    last_line = (output or "").rstrip().rpartition("\n")[2].strip()
    return Outcome(Ending.FAILED, output, f"{error}: {last_line[:_ERROR_LINE]}" if last_line else error)
