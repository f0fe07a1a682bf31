"""The agent's side of the keeper: see keeper_process.py."""

from __future__ import annotations

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.processes import exit_status
from pg_recurring.agent.log import Log

_SCRIPT = Path(__file__).with_name("keeper_process.py")
_RESTART_PAUSE = 0.1
_FLUSH_AFTER = 0.01


class Keeper:
    """Its process starts with the first handler, so an agent that runs only SQL has none."""

    def __init__(self, kill_delay: float, log: Log) -> None:
        self._kill_delay = kill_delay
        self._log = log
        self._sessions: dict[str, int] = {}
        self._lines: dict[str, str] = {}
        self._unwritten: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._exit: asyncio.Future[int | None] | None = None
        self._pipe = -1
        self._started_at = 0.0

    @property
    def sessions(self) -> int:
        """How many handlers' processes are at work."""
        return len(set(self._sessions.values()))

    def expect(self, attempt: Attempt, pipes: Iterable[int]) -> None:
        """Call before starting a handler that will have these pipes. Raises OSError if the keeper cannot start."""
        self._start()
        self._tell(attempt, " ".join(["0", *(str(os.fstat(pipe).st_ino) for pipe in pipes)]))
        self.flush()

    def watch(self, attempt: Attempt, session: int) -> None:
        """Have the session killed if the attempt's lease is about to end. Raises OSError like `expect`."""
        self._start()
        self._sessions[attempt.token] = session
        self._tell(attempt, str(session))

    def renew(self, attempt: Attempt) -> None:
        if session := self._sessions.get(attempt.token):
            self._tell(attempt, str(session))

    def forget(self, attempt: Attempt) -> None:
        self._sessions.pop(attempt.token, None)
        if self._lines.pop(attempt.token, None):
            self._write(f"{attempt.token}\n")

    async def close(self) -> None:
        self._lines.clear()
        if self._process and self._exit:
            self._process = None
            os.close(self._pipe)
            await asyncio.wait([self._exit], timeout=1)

    def _tell(self, attempt: Attempt, what: str) -> None:
        self._lines[attempt.token] = line = f"{attempt.token} {attempt.work_until + self._kill_delay} {what}\n"
        self._write(line)

    def _write(self, line: str) -> None:
        """It goes with the next `flush`, at the latest in a moment."""
        self._unwritten.append(line)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_FLUSH_AFTER, self._flush_due)

    def _flush_due(self) -> None:
        self._timer = None
        self.flush()

    def flush(self) -> None:
        """Call before work begins, so that the keeper knows of it even if the agent freezes then."""
        lines, self._unwritten = "".join(self._unwritten).encode(), []
        if lines and self._process and self._process.returncode is None:
            with suppress(OSError):
                if os.write(self._pipe, lines) == len(lines):
                    return
            # It is dead, or so stuck that its pipe is full. The keeper that replaces it is told everything.
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGKILL)

    def _start(self) -> None:
        """Does nothing if it is running. Raises OSError."""
        if self._process:
            return
        command = [sys.executable, "-I", "-S", str(_SCRIPT), str(os.getpid()), str(os.getsid(0))]
        theirs, ours = os.pipe()
        try:
            process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, start_new_session=True)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        # Each heartbeat writes a line for every handler at once, and the usual pipe holds only a thousand.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._process, self._pipe = process, ours
        self._started_at = asyncio.get_running_loop().time()
        self._exit = exit_status(process)
        self._exit.add_done_callback(self._died)
        for line in self._lines.values():
            self._write(line)

    def _died(self, _: object) -> None:
        if self._process:
            self._log.warning("the keeper died: starting another")
            self._process = None
            os.close(self._pipe)
            asyncio.get_running_loop().call_at(self._started_at + _RESTART_PAUSE, self._replace)

    def _replace(self) -> None:
        if self._lines:
            try:
                self._start()
            except OSError as error:
                self._log.error(f"cannot start the keeper: {error}")
                asyncio.get_running_loop().call_later(1, self._replace)
