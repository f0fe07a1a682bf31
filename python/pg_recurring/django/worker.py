"""Django inside a Python worker: set up once, with its connections looked after for each attempt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import django
import psycopg
from asgiref.sync import SyncToAsync
from django.db import close_old_connections, connections, reset_queries, transaction
from django.db.backends.signals import connection_created
from psycopg import sql

from pg_recurring.agent.handlers.worker.database import RESET, AttemptConnections, Claim, ConnectionLost, Database
from pg_recurring.agent.handlers.worker.reporting import print_error
from pg_recurring.django import settings

# The one thread on which the ORM's async methods run.
_ORM_THREAD = SyncToAsync.single_thread_executor


class DjangoDatabase(Database):
    """The ORM's connection belongs to the attempt, as `run.connection` does: it carries its name, and is cleaned.

    A transactional attempt is an `atomic` block on that connection, which is then also `run.connection`.
    """

    def __init__(self, dsn: str) -> None:
        super().__init__(dsn)
        django.setup()
        self._orm = connections[settings.alias()]
        self._naming: str | None = None
        connection_created.connect(self._name_connection)
        _ORM_THREAD.submit(_adopt, connections.all()).result()

    @contextmanager
    def attempt(self, claim: Claim) -> Iterator[AttemptConnections]:
        # A worker can be idle for minutes, so it cannot wait for a query to fail, as a web server does by default.
        for each in connections.all():
            if each.connection is not None and not each.is_usable():
                each.close()
        close_old_connections()
        try:
            with (self._atomic if claim["transactional"] else self._autocommit)(claim) as session:
                yield session
        finally:
            self._clean_orm()
            reset_queries()

    def wait_for_statements(self) -> None:
        """A task that was cancelled leaves its query running on the ORM's thread."""
        _ORM_THREAD.submit(lambda: None).result()

    @contextmanager
    def _autocommit(self, claim: Claim) -> Iterator[AttemptConnections]:
        with super().attempt(claim) as session:
            self._naming = session.naming
            try:
                self._name_connection(self._orm)
                yield session
            finally:
                self._naming = None

    @contextmanager
    def _atomic(self, claim: Claim) -> Iterator[AttemptConnections]:
        orm = self._orm
        session = self._new_session(claim, lambda: orm.connection.pgconn)
        progress = []
        try:
            with transaction.atomic(using=orm.alias):
                orm.on_commit(lambda: progress.append("committed"))
                orm.connection.execute(session.naming)
                session.pgconn = orm.connection.pgconn
                with session.watching_transaction():
                    yield session
                # After set_rollback(True) the block would roll back in silence, and pass for a success.
                orm.validate_no_broken_transaction()
                progress.append("committing")
        except Exception as error:
            if "committed" in progress:
                # It comes from one of the handler's on_commit callbacks. The run has succeeded all the same.
                print_error(error)
            elif progress and session.is_broken:
                raise ConnectionLost(f"its connection broke during the commit: {error}") from error
            else:
                raise

    def _name_connection(self, connection: Any, **_: object) -> None:
        if self._naming and connection is self._orm and connection.connection is not None:
            connection.connection.execute(self._naming)

    def _clean_orm(self) -> None:
        """Also a connection that is about to be closed, because closing may only return it to Django's pool."""
        orm: Any = self._orm
        if orm.connection is not None:
            try:
                orm.connection.execute(RESET)
                # Set up again what Django and the project set on a new connection.
                orm.ensure_timezone()
                if role := orm.settings_dict["OPTIONS"].get("assume_role"):
                    orm.connection.execute(sql.SQL("SET ROLE {}").format(sql.Identifier(role)))
                connection_created.send(sender=type(orm), connection=orm)
            except (psycopg.Error, django.db.Error):
                orm.connection.close()
                orm.close()
        close_old_connections()


def _adopt(ours: Iterable[Any]) -> None:
    """Give this thread the main thread's connections, and so its transaction."""
    for each in ours:
        each.inc_thread_sharing()
        connections[each.alias] = each
