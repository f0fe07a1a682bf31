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

    async def sleep_until(self, instant: float) -> None:
        """May return early: the caller looks at the clock again. A ring since the last sleep counts."""
        wait = instant - time.monotonic()
        if wait > _RESOLUTION and not self._rung.is_set():
            timer = self._loop.call_later(max(wait * (1 - _SLACK) - _RESOLUTION, _RESOLUTION / 2), self.ring)
            await self._rung.wait()
            timer.cancel()
        else:
            await asyncio.sleep(0)
            if not self._rung.is_set():
                time.sleep(max(0, instant - time.monotonic()))
        self._rung.clear()
