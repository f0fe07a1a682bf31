"""Running a handler: a child process in a group of its own, which does not outlive the attempt."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from contextlib import ExitStack

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Launch
from pg_recurring.agent.handlers.processes import exit_status, signal_group
from pg_recurring.agent.output import KEPT, Tail, storable
from pg_recurring.config.model import Handler

# After the handler's own exit, for what it started (a `tee`, say) to write its last words.
_LINGER = 1
_ERROR_LINE = 300


class HandlerWork:
    def __init__(self, attempt: Attempt, handler: Handler, launch: Launch, keeper: Keeper, kill_delay: float) -> None:
        self._attempt = attempt
        self._handler = handler
        self._launch = launch
        self._keeper = keeper
        self._kill_delay = kill_delay
        self._loop = asyncio.get_running_loop()
        self._output = Tail()
        self._silent = asyncio.Event()
        self._unsent = memoryview(launch.input)
        self._input = self._printed = -1
        self._group = 0
        self._kill_timer: asyncio.TimerHandle | None = None

    async def run(self) -> Outcome:
        attempt = self._attempt
        if not attempt.may_work():
            return attempt.stopped_outcome(started=False)
        try:
            try:
                process = self._spawn()
            except (OSError, ValueError) as error:
                return Outcome(Ending.FAILED, error=storable(f"cannot start {self._launch.command[0]}: {error}"))
            attempt.on_stop, attempt.on_renewal = self._interrupt, self._tell_keeper
            self._loop.add_reader(self._printed, self._read)
            self._write()
            status = await exit_status(process)
            attempt.on_stop = None
            # After a freeze the keeper's kill is seen before our own timers fire.
            if status == -signal.SIGKILL:
                attempt.may_work()
            stopped = attempt.stopped
            await self._let_finish_writing(self._kill_delay if stopped else min(_LINGER, self._kill_delay))
        finally:
            self._clean_up()
        return attempt.stopped_outcome(self._output.text()) if stopped else self._outcome(status)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with ExitStack() as childs_ends:
            stdin, self._input = os.pipe()
            childs_ends.callback(os.close, stdin)
            self._printed, stdout = os.pipe()
            childs_ends.callback(os.close, stdout)
            os.set_blocking(self._input, False)
            os.set_blocking(self._printed, False)
            self._keeper.expect(self._attempt.token, self._attempt.work_until + self._kill_delay, stdin, stdout)
            process = subprocess.Popen(
                self._launch.command,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                env=self._launch.env,
                cwd=self._handler.cwd,
                start_new_session=True,
            )
            self._group = process.pid
            self._tell_keeper()
            return process

    def _tell_keeper(self) -> None:
        self._keeper.hold(self._attempt.token, self._attempt.work_until + self._kill_delay, self._group)

    def _write(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if self._unsent:
            self._loop.add_writer(self._input, self._write)
        else:
            self._close_input()

    def _close_input(self) -> None:
        if self._input >= 0:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input = -1

    def _read(self) -> None:
        """One read for each turn of the loop, so that a flood keeps nothing else waiting."""
        try:
            data = os.read(self._printed, KEPT)
        except BlockingIOError:
            return
        if data:
            self._output.add(data)
        else:
            self._loop.remove_reader(self._printed)
            self._silent.set()

    async def _let_finish_writing(self, seconds: float) -> None:
        if self._silent.is_set():
            return
        timer = self._loop.call_later(seconds, self._silent.set)
        await self._silent.wait()
        timer.cancel()

    def _interrupt(self) -> None:
        signal_group(self._group, signal.SIGTERM)
        self._kill_timer = self._loop.call_later(self._kill_delay, signal_group, self._group, signal.SIGKILL)

    def _clean_up(self) -> None:
        self._attempt.on_stop = self._attempt.on_renewal = None
        if self._kill_timer:
            self._kill_timer.cancel()
        if self._group:
            signal_group(self._group, signal.SIGKILL)
        self._keeper.forget(self._attempt.token)
        self._close_input()
        if self._printed >= 0:
            self._loop.remove_reader(self._printed)
            os.close(self._printed)

    def _outcome(self, status: int | None) -> Outcome:
        output = self._output.text()
        if status in self._handler.ok_exit:
            return Outcome(Ending.SUCCEEDED, output)
        if status is None:
            error = "its exit status was lost, because the application reaps every child process"
        elif status < 0:
            error = f"killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            error = f"exit status {status}"
        last_line = (output or "").rstrip().rpartition("\n")[2].strip()
        return Outcome(Ending.FAILED, output, f"{error}: {last_line[:_ERROR_LINE]}" if last_line else error)
