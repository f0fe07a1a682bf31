"""The worker's end of its socket to the agent."""

from __future__ import annotations

import json
import socket
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self._unfinished = b""
        self._lines: deque[bytes] = deque()
        self._sending = threading.RLock()
        self.ended = False

    def receive(self, *, wait: bool = True) -> Message | None:
        """None if the agent has closed its end, or without `wait` if no message has come."""
        while not (self._lines or self.ended):
            try:
                data = self.socket.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            except ConnectionError:
                data = b""
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            self._lines.extend(lines)
            self.ended = not data
        return json.loads(self._lines.popleft()) if self._lines else None

    def send(self, message: Mapping[str, Any]) -> None:
        with self._sending, suppress(ConnectionError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")
