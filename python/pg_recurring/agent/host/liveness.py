"""A file whose age tells a container's liveness probe that the agent is not stuck."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pg_recurring.base.errors import RecurringError

_TOUCH_EVERY = 1


@contextmanager
def kept_fresh(path: Path) -> Iterator[None]:
    """The event loop touches the file. Neither a failed job nor a database that is away would be cured by a restart."""
    try:
        path.touch()
    except OSError as error:
        hint = "Name a file in a folder that the agent may write to."
        raise RecurringError(f"cannot write --liveness-file {path}: {error.strerror}", hint) from error
    touching = asyncio.create_task(_keep_touching(path))
    try:
        yield
    finally:
        touching.cancel()


async def _keep_touching(path: Path) -> None:
    while True:
        await asyncio.sleep(_TOUCH_EVERY)
        with suppress(OSError):
            path.touch()
