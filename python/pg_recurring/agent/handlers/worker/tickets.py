"""The agent's leave for a worker to go on to the next attempt of its batch."""

from __future__ import annotations

import os

SUPPORTED = hasattr(os, "eventfd")
"""Only on Linux. Elsewhere each batch is one attempt, which needs no ticket."""


class Tickets:
    """A counter in the kernel, which both processes hold.

    The worker takes a ticket for each attempt after the first. The agent can take the rest back at any moment without
    asking, and so knows exactly which attempts will never begin there.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)

    @classmethod
    def create(cls) -> Tickets:
        return cls(os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_NONBLOCK) if SUPPORTED else os.open(os.devnull, os.O_RDONLY))

    def give(self, count: int) -> None:
        os.eventfd_write(self.descriptor, count)

    def take(self) -> bool:
        try:
            return bool(os.eventfd_read(self.descriptor))
        except BlockingIOError:
            return False

    def take_all(self) -> int:
        return sum(iter(self.take, False))

    def close(self) -> None:
        os.close(self.descriptor)
