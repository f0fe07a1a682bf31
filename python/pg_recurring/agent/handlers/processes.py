"""Waiting for child processes, and feeding their input."""

from __future__ import annotations

import asyncio
import fcntl
import os
import subprocess
from collections.abc import Callable

from pg_recurring.agent.threads import in_thread


def exit_status(process: subprocess.Popen[bytes]) -> asyncio.Future[int | None]:
    """Negative for a signal. None if the application around us reaped the child, which Popen would report as 0."""

    def reap() -> int | None:
        try:
            process.returncode = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
        except ChildProcessError:
            process.returncode = 0
            return None
        return process.returncode

    try:
        watched = os.pidfd_open(process.pid)
    except (AttributeError, OSError):
        # Not Linux 5.3 or newer.
        return in_thread(reap)
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int | None] = loop.create_future()

    def exited() -> None:
        loop.remove_reader(watched)
        os.close(watched)
        code = reap()
        if not status.done():
            status.set_result(code)

    loop.add_reader(watched, exited)
    return status


def session_is_empty(session: int, any_descriptor: int) -> bool:
    """A quick test, for a session whose leader has been reaped, that spares a search through every process.

    Linux accepts an id as the owner of a descriptor for as long as some process has it as its group or its session.
    """
    try:
        fcntl.fcntl(any_descriptor, fcntl.F_SETOWN, session)
    except ProcessLookupError:
        return True
    except OSError:
        pass
    return False


class Feed:
    """Writes to a child without blocking the loop. The descriptor must be non-blocking, and stays the caller's."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unsent = memoryview(b"")
        self._waiting = False
        self._on_sent: Callable[[], None] | None = None
        self.broken = False
        """The child closed its end before everything had been written."""

    def send(self, data: bytes, on_sent: Callable[[], None] | None = None) -> None:
        """`on_sent` is also called if the child has closed its end."""
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        self._on_sent = on_sent
        self._write()

    def cancel(self) -> None:
        self._unsent = memoryview(b"")
        if self._waiting:
            self._waiting = False
            asyncio.get_running_loop().remove_writer(self._descriptor)

    def _write(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._descriptor, self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent, self.broken = memoryview(b""), True
        if not self._unsent:
            self.cancel()
            if self._on_sent:
                self._on_sent()
        elif not self._waiting:
            self._waiting = True
            asyncio.get_running_loop().add_writer(self._descriptor, self._write)
