"""The agent's leave for a worker to go on to the next attempt of its batch."""

from __future__ import annotations

import os


class Tickets:
    """A counter in the kernel, which both processes hold.

    The worker takes a ticket for each attempt after the first. The agent can take the rest back at any moment without
    asking, and so knows exactly which attempts will never begin there.
    """

    def __init__(self, descriptors: list[int]) -> None:
        self.descriptors = descriptors
        """One on Linux. Elsewhere there is none, and each batch is one attempt."""
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)

    @classmethod
    def create(cls) -> Tickets:
        return cls([os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_NONBLOCK)] if hasattr(os, "eventfd") else [])

    def give(self, count: int) -> None:
        os.eventfd_write(self.descriptors[0], count)

    def take(self) -> bool:
        try:
            return bool(os.eventfd_read(self.descriptors[0]))
        except BlockingIOError:
            return False

    def take_all(self) -> int:
        return sum(iter(self.take, False))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
