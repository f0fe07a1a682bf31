"""The one thread on which the ORM's async methods run, and its connection to the jobs' database."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync
from django.db import OperationalError, connections

from pg_recurring.agent.db.hopeless import is_hopeless
from pg_recurring.agent.handlers.worker.database import TRY_AGAIN_AFTER, Claim, Unavailable, refuse_read_only
from pg_recurring.agent.outcome import Outcome, short_of
from pg_recurring.base.errors import ConnectionFailed
from pg_recurring.outcomes import Fail

T = TypeVar("T")

_sharing: ContextVar[tuple[Claim, str] | None] = ContextVar("sharing", default=None)
"""In a shared worker: the attempt that the caller works for, and the statement that names its connections."""


def close_broken_connections() -> None:
    """A worker can be idle for minutes, so it cannot wait for a query to fail, as a web server does by default."""
    for each in connections.all():
        if each.connection is not None and not each.is_usable():
            each.close()


def connect(orm: Any) -> None:
    """As `Database.open`, for the ORM."""
    try:
        orm.ensure_connection()
    except OperationalError as error:
        failure = ConnectionFailed(f"Django cannot connect: {' '.join(str(error).split())}")
        failure.__cause__ = error
        raise (failure if is_hopeless(failure) else Unavailable(short_of(failure.message))) from error
    refuse_read_only(orm.connection.pgconn, orm.close)


class OrmThread(ThreadPoolExecutor):
    """It has the main thread's connections, and so its transaction. Attempts that run side by side take turns on it."""

    def __init__(self, orm: Any, on_wait: Callable[[Claim, Outcome], None]) -> None:
        super().__init__(max_workers=1)
        self._orm = orm
        self._on_wait = on_wait
        self._serving: Claim | None = None
        self.submit(_adopt, connections.all()).result()
        SyncToAsync.single_thread_executor = self

    @staticmethod
    def share(claim: Claim, naming: str) -> None:
        """Call this in the task of an attempt of a shared worker."""
        _sharing.set((claim, naming))

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not (attempt := _sharing.get()):
            return super().submit(function, *args, **kwargs)
        claim, naming = attempt
        return super().submit(self._take_turn, claim, naming, lambda: function(*args, **kwargs))

    def _take_turn(self, claim: Claim, naming: str, call: Callable[[], T]) -> T:
        if claim["transactional"]:
            with self._orm.execute_wrapper(_refuse_query):
                return call()
        if claim is not self._serving:
            close_broken_connections()
            self._wait_for_connection(claim)
            self._orm.connection.execute(naming, prepare=False)
            self._serving = claim
        return call()

    def _wait_for_connection(self, claim: Claim) -> None:
        """The function has begun, so it is too late to hand its run back."""
        while self._orm.connection is None:
            try:
                connect(self._orm)
            except Unavailable as error:
                self._on_wait(claim, error.outcome)
                time.sleep(TRY_AGAIN_AFTER)


def _refuse_query(*_: object) -> None:
    raise Fail(
        "the ORM cannot join the transaction of a function with a concurrency: "
        "leave out concurrency or transactional, or use run.async_connection"
    )


def _adopt(ours: Iterable[Any]) -> None:
    for each in ours:
        each.inc_thread_sharing()
        connections[each.alias] = each
