"""The agent as a process of its own: signals, reloading and systemd."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.host import liveness, systemd
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.service import Service
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.threads import in_thread
from pg_recurring.base.errors import RecurringError


async def run_daemon(
    dsns: Sequence[str], settings: Settings, load: Callable[[], Definitions], log: Log, liveness_file: Path | None
) -> int:
    """The exit status. What keeps the agent from starting is one line of its log."""
    try:
        with liveness.kept_fresh(liveness_file) if liveness_file else nullcontext():
            await _serve(dsns, settings, load, log)
    except RecurringError as error:
        log.error(with_hint(error))
        return 1
    return 0


async def _serve(dsns: Sequence[str], settings: Settings, load: Callable[[], Definitions], log: Log) -> None:
    loop = asyncio.get_running_loop()
    hung_up = asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    # Ignored, as a parent may have left it, it would cost us the handlers' exit statuses.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    service = Service(dsns, settings, load(), log)

    def stop() -> None:
        systemd.notify("STOPPING=1")
        service.stop()

    async def reload() -> None:
        while await hung_up.wait():
            hung_up.clear()
            try:
                service.redefine(await in_thread(load))
            except Exception as error:
                log.error(f"keeping the old configuration: {with_hint(error)}")

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    systemd.feed_watchdog()
    reloading = asyncio.create_task(reload())
    try:
        await service.run(on_ready=lambda: systemd.notify("READY=1"))
    finally:
        reloading.cancel()
