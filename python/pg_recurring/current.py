"""The run that the calling code works for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from pg_recurring.base.errors import RecurringError

if TYPE_CHECKING:
    from pg_recurring.run import Run

running: ContextVar[Run | None] = ContextVar("pg_recurring.run", default=None)


def current_run() -> Run:
    """The Run of the attempt that this code is part of. Raises RecurringError outside an attempt."""
    if (run := running.get()) is None:
        raise RecurringError(
            "current_run() was called outside a run",
            "In a test, use pg_recurring.testing.working_for. Start a thread with contextvars.copy_context().run.",
        )
    return run


@contextmanager
def working_for(run: Run) -> Iterator[Run]:
    """Make `run` the current run inside the block."""
    token = running.set(run)
    try:
        yield run
    finally:
        running.reset(token)
