"""The keeper: kills handlers' process groups when the agent cannot, because it is frozen or dead.

It is run as a script, with the standard library only. Each line on its input replaces what it knows about one attempt:

    TOKEN DEADLINE GROUP [PIPE ...]    kill GROUP at DEADLINE, on the monotonic clock
    TOKEN                              forget it

The agent speaks before it starts a handler, with GROUP 0 and the inodes of the handler's pipes. If it then falls
silent, the keeper finds the handler by those pipes.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

_SILENCE = 0.05
_LONGEST_WAIT = 1


class Kept:
    def __init__(self, deadline: bytes, group: bytes, *pipes: bytes) -> None:
        self.deadline = float(deadline)
        self.group = int(group)
        self.pipes = {f"pipe:[{int(inode)}]" for inode in pipes}

    def find(self, agent_session: int) -> None:
        """Linux only. A handler's group is a session too; until its process has made one, it is in the agent's."""
        with suppress(OSError):
            for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
                with suppress(OSError):
                    holds = any(os.readlink(f"/proc/{pid}/fd/{fd}") in self.pipes for fd in range(3))
                    if holds and (session := os.getsid(pid)) != agent_session:
                        self.group = session
                        return

    def kill(self) -> None:
        if self.group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, signal.SIGKILL)


def keep(agent: int, agent_session: int, kept: dict[bytes, Kept]) -> None:
    """Until the agent is gone. A process that it forked may hold the pipe open, so watch the parent as well."""
    unread = b""
    while True:
        now = time.monotonic()
        for token in [token for token, entry in kept.items() if entry.deadline <= now]:
            kept.pop(token).kill()
        unknown = [entry for entry in kept.values() if not entry.group]
        waits = [entry.deadline - now for entry in kept.values()]
        if select.select([0], [], [], min([*waits, _SILENCE if unknown else _LONGEST_WAIT]))[0]:
            if not (data := os.read(0, 65536)):
                return
            unread = take_lines(unread + data, kept)
        elif os.getppid() != agent:
            return
        else:
            for entry in unknown:
                entry.find(agent_session)


def take_lines(data: bytes, kept: dict[bytes, Kept]) -> bytes:
    *lines, rest = data.split(b"\n")
    for token, *facts in map(bytes.split, lines):
        if facts:
            kept[token] = Kept(*facts)
        else:
            kept.pop(token, None)
    return rest


def main() -> None:
    # A signal meant for the whole service must not take the keeper before the handlers.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    kept: dict[bytes, Kept] = {}
    agent, agent_session = map(int, sys.argv[1:])
    keep(agent, agent_session, kept)
    for entry in kept.values():
        entry.kill()
    for entry in kept.values():
        if not entry.group:
            time.sleep(_SILENCE)
            entry.find(agent_session)
            entry.kill()


if __name__ == "__main__":
    main()
