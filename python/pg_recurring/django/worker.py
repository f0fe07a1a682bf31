"""Django inside a Python worker: set up once, with its connections looked after for each attempt."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import django
from asgiref.sync import sync_to_async
from django.db import close_old_connections, connections, reset_queries, transaction

from pg_recurring.agent.handlers.worker.database import Claim, ConnectionLost, Database, Session
from pg_recurring.django import settings


class DjangoDatabase(Database):
    """A transactional attempt is an `atomic` block on the ORM's connection, which is then also `run.connection`."""

    def __init__(self, dsn: str) -> None:
        super().__init__(dsn)
        django.setup()
        self._alias = settings.alias()
        _share_connections_with_async_code()

    @contextmanager
    def attempt(self, claim: Claim) -> Iterator[Session]:
        # A worker can be idle for minutes, so it cannot wait for a query to fail, as a web server does by default.
        for each in connections.all():
            if each.connection is not None and not each.is_usable():
                each.close()
        close_old_connections()
        try:
            with (self._atomic if claim["transactional"] else super().attempt)(claim) as session:
                yield session
        finally:
            close_old_connections()
            reset_queries()

    @contextmanager
    def _atomic(self, claim: Claim) -> Iterator[Session]:
        orm = connections[self._alias]
        session = self._new_session(claim, lambda: orm.connection.pgconn)
        committing = False
        try:
            with transaction.atomic(using=self._alias):
                with orm.cursor() as cursor:
                    cursor.execute(session.naming)
                with session.watching_transaction():
                    yield session
                # After set_rollback(True) the block would roll back in silence, and pass for a success.
                orm.validate_no_broken_transaction()
                committing = True
        except django.db.OperationalError as error:
            if committing and getattr(error.__cause__, "sqlstate", None) in (None, "57P01"):
                raise ConnectionLost(f"its connection broke during the commit: {error}") from error
            raise


def _share_connections_with_async_code() -> None:
    """Django's async methods run on one other thread. Give it this thread's connections, and so its transaction."""
    ours = {each.alias: each for each in connections.all()}

    def adopt() -> None:
        for alias, each in ours.items():
            each.inc_thread_sharing()
            connections[alias] = each

    asyncio.run(sync_to_async(adopt)())
