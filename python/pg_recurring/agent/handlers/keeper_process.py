"""The keeper: kills handlers' sessions when the agent cannot, because it is frozen or dead.

It is run as a script, with the standard library only. Each line on its input replaces what it knows about one attempt:

    TOKEN DEADLINE SESSION [PIPE ...]    kill SESSION at DEADLINE, on the monotonic clock
    TOKEN                                forget the attempt

The agent writes before it starts a handler, with SESSION 0 and the inodes of the handler's pipes. If the agent then
freezes or dies before it can name the session, the keeper finds the handler by those pipes.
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
# Waking up for each line would cost more than a quick handler does.
_GATHER_LINES_FOR = 0.02


def process_ids() -> list[int]:
    """Every process of the machine. Empty where there is no /proc."""
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []


def signal_session(session: int, number: int) -> None:
    """Signal each process group of a session once. Programs such as timeout(1) make groups of their own."""
    signalled: set[int] = set()
    groups = {session}
    # The search is repeated because a process may make another group before the signal reaches it.
    while groups:
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)
        signalled |= groups
        groups = _groups_in(session) - signalled
        if number != signal.SIGKILL and len(signalled) > 1:
            # Processes that survive the signal could go on making groups for ever.
            return


def _groups_in(session: int) -> set[int]:
    groups = set()
    for pid in process_ids():
        with suppress(OSError):
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
    return groups


class Kept:
    def __init__(self, deadline: bytes, session: bytes, *pipes: bytes) -> None:
        self.deadline = float(deadline)
        self.session = int(session)
        self.pipes = {f"pipe:[{int(inode)}]" for inode in pipes}

    def find(self, agent_session: int) -> None:
        """Look for a process that has one of the pipes, and that has already left the agent's session."""
        for pid in process_ids():
            with suppress(OSError):
                holds = any(os.readlink(f"/proc/{pid}/fd/{fd}") in self.pipes for fd in range(3))
                if holds and (session := os.getsid(pid)) != agent_session:
                    self.session = session
                    return

    def kill(self) -> None:
        if self.session:
            signal_session(self.session, signal.SIGKILL)


def keep(agent: int, agent_session: int, kept: dict[bytes, Kept]) -> None:
    """Returns when the agent is gone. A process that it forked may hold the pipe open, so the parent is watched too."""
    unread = b""
    while True:
        unknown = [entry for entry in kept.values() if not entry.session]
        waits = [max(0, entry.deadline - time.monotonic()) for entry in kept.values()]
        if select.select([0], [], [], min([*waits, _SILENCE if unknown else _LONGEST_WAIT]))[0]:
            time.sleep(_GATHER_LINES_FOR)
            if not (data := os.read(0, 1 << 20)):
                return
            unread = take_lines(unread + data, kept)
        elif os.getppid() != agent:
            return
        else:
            for entry in unknown:
                entry.find(agent_session)
        now = time.monotonic()
        for token in [token for token, entry in kept.items() if entry.deadline <= now]:
            kept.pop(token).kill()


def take_lines(data: bytes, kept: dict[bytes, Kept]) -> bytes:
    """Returns the start of a line that is not complete yet."""
    *lines, rest = data.split(b"\n")
    for token, *facts in map(bytes.split, lines):
        if facts:
            kept[token] = Kept(*facts)
        else:
            kept.pop(token, None)
    return rest


def main() -> None:
    # A signal meant for the whole service must not end the keeper before the handlers.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    kept: dict[bytes, Kept] = {}
    agent, agent_session = map(int, sys.argv[1:])
    keep(agent, agent_session, kept)
    for entry in kept.values():
        entry.kill()
    for entry in kept.values():
        if not entry.session:
            time.sleep(_SILENCE)
            entry.find(agent_session)
            entry.kill()


if __name__ == "__main__":
    main()
