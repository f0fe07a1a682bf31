"""Hiding a Django TestCase's transaction from a handler, so that `atomic` and `on_commit` work as in production."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.db import connections

_SAVE, _RELEASE, _UNDO = (f"{verb} SAVEPOINT pg_recurring_handler" for verb in ("", "RELEASE", "ROLLBACK TO"))


@contextmanager
def hidden() -> Iterator[None]:
    with ExitStack() as stack:
        for orm in connections.all(initialized_only=True):
            if orm.vendor == "postgresql" and orm.in_atomic_block:
                stack.enter_context(_in_autocommit(orm))
        yield


def _in_autocommit(orm: Any) -> AbstractContextManager[object]:
    """Django sees no open transaction, and what it takes for one of its own is a savepoint."""
    execute = orm.connection.execute
    return mock.patch.multiple(
        orm,
        autocommit=True,
        in_atomic_block=False,
        atomic_blocks=[],
        savepoint_ids=[],
        run_on_commit=[],
        needs_rollback=False,
        commit_on_exit=True,
        _set_autocommit=lambda on: execute(_RELEASE if on else _SAVE) if on != orm.autocommit else None,
        _commit=lambda: execute(f"{_RELEASE}; {_SAVE}"),
        _rollback=lambda: execute(_UNDO),
        close=lambda: None,
    )
