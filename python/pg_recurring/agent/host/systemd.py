"""Telling systemd how the service is doing: sd_notify(3)."""

from __future__ import annotations

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def feed_watchdog() -> None:
    """From the loop itself, so that a stuck agent is restarted. One that waits for its database is not stuck."""
    microseconds = int(os.environ.get("WATCHDOG_USEC") or 0)
    if microseconds and os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid()):
        notify("WATCHDOG=1")
        asyncio.get_running_loop().call_later(microseconds / 3e6, feed_watchdog)
