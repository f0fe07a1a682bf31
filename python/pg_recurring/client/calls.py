"""Sending a Statement on a connection that belongs to someone else, blocking or awaited.

Inside a transaction, each statement runs in a savepoint. Otherwise a refusal would abort the caller's transaction, and
a caller that catches it and commits would lose its other writes in silence: PostgreSQL answers that COMMIT with a
rollback, and no error.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from pg_recurring.base import jsontext
from pg_recurring.base.refusals import refusals
from pg_recurring.client import drivers
from pg_recurring.client.statements import Statement
from pg_recurring.client.values import JsonLoads

P = ParamSpec("P")
T = TypeVar("T")

_SAVE = "SAVEPOINT pg_recurring_call"
_UNDO = "ROLLBACK TO SAVEPOINT pg_recurring_call"
_RELEASE = "RELEASE SAVEPOINT pg_recurring_call"


def _errors_of(statement: Statement[Any]) -> AbstractContextManager[None]:
    return nullcontext() if statement.runs_jobs else refusals(of_our_view=statement.reads_view)


class Blocking:
    def __init__(self, conn: drivers.Connection, *, json_loads: JsonLoads = jsontext.loads_for_programs) -> None:
        self.conn: Any = conn
        self._driver = drivers.blocking(conn)
        self._json_loads = json_loads

    def _send(self, statement: Statement[T]) -> T:
        driver = self._driver
        with driver.lock, _errors_of(statement):
            saved = not statement.runs_jobs and driver.in_transaction()
            if saved:
                driver.fetch(_SAVE)
            try:
                rows = driver.fetch(statement.sql, statement.parameters)
            except BaseException:
                if saved:
                    # If the connection is gone, the first error is the one that says why.
                    with suppress(Exception):
                        driver.fetch(_UNDO)
                        driver.fetch(_RELEASE)
                raise
            if saved:
                driver.fetch(_RELEASE)
        return statement.read(rows, self._json_loads)


class Awaiting:
    def __init__(self, conn: drivers.AsyncConnection, *, json_loads: JsonLoads = jsontext.loads_for_programs) -> None:
        self.conn: Any = conn
        self._driver = drivers.awaiting(conn)
        self._json_loads = json_loads

    async def _send(self, statement: Statement[T]) -> T:
        driver = self._driver
        async with driver.lock:
            with _errors_of(statement):
                saved = not statement.runs_jobs and await driver.in_transaction()
                if saved:
                    await driver.fetch(_SAVE)
                try:
                    rows = await driver.fetch(statement.sql, statement.parameters)
                except BaseException:
                    if saved:
                        with suppress(Exception):
                            await driver.fetch(_UNDO)
                            await driver.fetch(_RELEASE)
                    raise
                if saved:
                    await driver.fetch(_RELEASE)
        return statement.read(rows, self._json_loads)


class call(Generic[P, T]):
    """Turns a method that returns a Statement into one that sends it: plain on Client, `async` on AsyncClient."""

    def __init__(self, build: Callable[Concatenate[Any, P], Statement[T]]) -> None:
        @wraps(build)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._send(build(client, *args, **kwargs))

        @wraps(build)
        async def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._send(build(client, *args, **kwargs))

        self._blocking = blocking
        self._awaiting = awaiting

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...

    def __get__(self, client: object, owner: type) -> Any:
        method: Any = self._awaiting if issubclass(owner, Awaiting) else self._blocking
        return method.__get__(client, owner)
