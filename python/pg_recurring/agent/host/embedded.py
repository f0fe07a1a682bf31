"""The agent on a thread inside an application."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from pg_recurring.agent.definitions import Definitions
from pg_recurring.agent.log import Log, to_logging
from pg_recurring.agent.service import Service
from pg_recurring.agent.settings import Settings


class EmbeddedAgent:
    """It leaves signals to the application, and logs through `logging`.

    A deploy may start the application before it upgrades the database. An error would then take the application down,
    so this agent logs that and waits.
    """

    def __init__(self, dsn: str, settings: Settings, definitions: Definitions) -> None:
        """Returns once the agent is ready, or raises what kept it from starting."""
        self._pid = os.getpid()
        self._log = Log(to_logging)
        self._ready: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(dsn, settings, definitions)), name="pg_recurring", daemon=True
        )
        self._thread.start()
        self._ask_to_stop = self._ready.result()

    @property
    def running(self) -> bool:
        """False in a forked child, which inherits this object but not its thread."""
        return self._pid == os.getpid() and self._thread.is_alive()

    def stop(self) -> None:
        if self.running:
            # RuntimeError: its loop has just closed.
            with suppress(RuntimeError):
                self._ask_to_stop()
            self._thread.join()

    async def _serve(self, dsn: str, settings: Settings, definitions: Definitions) -> None:
        loop = asyncio.get_running_loop()
        try:
            service = Service([dsn], replace(settings, wait_until_ready=True), definitions, self._log)
            await service.run(lambda: self._ready.set_result(lambda: loop.call_soon_threadsafe(service.stop)))
        except Exception as error:
            if self._ready.done():
                self._log.error(f"the agent has stopped: {error}")
            else:
                self._ready.set_exception(error)
