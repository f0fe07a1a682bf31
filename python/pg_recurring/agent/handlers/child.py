"""A handler's process: it leads a session of its own, and nothing in that session outlives it."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.keeper_process import signal_session
from pg_recurring.agent.handlers.processes import exit_status, session_is_empty
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.output import KEPT, Tail

# After the handler's own exit, the time that what it started (a `tee`, say) has to finish writing.
LINGER = 1
_ERROR_LINE = 300
# These come from someone else, such as the kernel when memory is short. Others, such as SIGSEGV, are the program's own.
_OUTSIDE_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class Child:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        stdin: int,
        attempt: Attempt,
        keeper: Keeper,
    ) -> None:
        """Starts the process for this attempt. Raises OSError or ValueError if it could not, and then nothing ran."""
        self._loop = asyncio.get_running_loop()
        self._output_ended: asyncio.Future[None] = self._loop.create_future()
        self._pipe, stdout = os.pipe()
        try:
            keeper.expect(attempt, (stdin, stdout))
            process = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stdout, env=env, cwd=cwd, start_new_session=True
            )
        except BaseException:
            os.close(self._pipe)
            raise
        finally:
            os.close(stdout)
        self.session = process.pid
        keeper.watch(attempt, self.session)
        keeper.flush()
        self.exited = exit_status(process)
        self.output = attempt.output
        """Where what it prints goes."""
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    def switch_output(self, output: Tail) -> None:
        """What has been printed so far still goes to the earlier one. One read empties a pipe of the usual size."""
        self._read()
        self.output = output

    def terminate(self) -> None:
        signal_session(self.session, signal.SIGTERM)

    async def end(self, within: float) -> int | None:
        """Give the process that long to exit and to finish writing, and kill what is left. Returns its exit status."""
        self._read()
        ends: list[asyncio.Future[Any]] = [self.exited, self._output_ended]
        if not all(end.done() for end in ends):
            await asyncio.wait(ends, timeout=within)
        self.kill()
        return await asyncio.shield(self.exited)

    def kill(self) -> None:
        """Kill whatever is left in the session. A second call does nothing."""
        if self._pipe < 0:
            return
        if not (self.exited.done() and self._output_ended.done() and session_is_empty(self.session, self._pipe)):
            signal_session(self.session, signal.SIGKILL)
        self._read()
        self._stop_reading()
        os.close(self._pipe)
        self._pipe = -1

    def _read(self) -> None:
        """One read for each turn of the loop, so that a flood of output keeps nothing else waiting."""
        if self._output_ended.done():
            return
        try:
            data = os.read(self._pipe, KEPT)
        except BlockingIOError:
            return
        if data:
            self.output.add(data)
        else:
            self._stop_reading()

    def _stop_reading(self) -> None:
        if not self._output_ended.done():
            self._loop.remove_reader(self._pipe)
            self._output_ended.set_result(None)


def exit_outcome(status: int | None, ok_exit: Sequence[int], output: str | None) -> Outcome:
    """The outcome of an attempt whose process ended without the agent's doing."""
    if status in ok_exit:
        return Outcome(Ending.SUCCEEDED, output)
    if status is None:
        error = "its exit status was lost, because the application reaps every child process"
    elif status < 0:
        error = f"killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        error = f"exit status {status}"
    last_line = (output or "").rstrip().rpartition("\n")[2].strip()
    # A shell exits with 128 more than the signal that ended its program.
    is_lost = status is not None and (-status if status < 0 else status - 128) in _OUTSIDE_SIGNALS
    ending = Ending.LOST if is_lost else Ending.FAILED
    return Outcome(ending, output, f"{error}: {last_line[:_ERROR_LINE]}" if last_line else error)
