"""Waiting for child processes, and signalling their groups."""

from __future__ import annotations

import asyncio
import os
import subprocess
from contextlib import suppress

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


def signal_group(group: int, number: int) -> bool:
    """False if no process of the group is left."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False
