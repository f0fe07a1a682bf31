"""Sleeping until an instant, or until woken."""

from __future__ import annotations

import asyncio
import time

# The loop's timeouts are rounded up to a millisecond, and Linux adds a thousandth of their length.
_RESOLUTION = 0.001
_SLACK = 0.002


class Alarm:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()
        self.ring = self._rung.set

    async def sleep_until(self, instant: float, *, precisely: bool = False) -> None:
        """May return early: the caller looks at the clock again. A ring since the last sleep counts.

        `precisely` holds up the whole loop for the last millisecond.
        """
        wait = instant - time.monotonic()
        if precisely and wait <= _RESOLUTION:
            await asyncio.sleep(0)
            if not self._rung.is_set():
                time.sleep(max(0, instant - time.monotonic()))
        elif not self._rung.is_set():
            if precisely:
                wait = max(wait * (1 - _SLACK) - _RESOLUTION, _RESOLUTION / 2)
            timer = self._loop.call_later(wait, self.ring)
            await self._rung.wait()
            timer.cancel()
        self._rung.clear()
