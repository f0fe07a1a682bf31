"""What every worker does first, and last."""

from __future__ import annotations

import os
import signal
import sys

from pg_recurring import run
from pg_recurring.agent.handlers.worker.channel import Channel
from pg_recurring.agent.handlers.worker.logs import log_to_output
from pg_recurring.agent.handlers.worker.process_state import adopt_orphans
from pg_recurring.agent.handlers.worker.serving import Worker

# The agent may be dead by now, so a worker that cannot exit within this many seconds ends itself.
_EXIT_WITHIN = 10


def main() -> None:
    channel = Channel(os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    adopt_orphans()
    log_to_output()
    run.in_worker = True
    if not (setup := channel.receive()):
        return
    sys.path[:] = dict.fromkeys(setup["path"])
    if setup["shared"]:
        from pg_recurring.agent.handlers.worker.sharing import SharedWorker

        worker: Worker = SharedWorker(channel, setup)
    else:
        worker = Worker(channel, setup)
    try:
        worker.serve()
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_EXIT_WITHIN)
        worker.close()
