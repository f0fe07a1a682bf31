"""Django inside a Python worker: set up once, with its connections looked after for each attempt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import django
import psycopg
from django.db import close_old_connections, connections, reset_queries, transaction
from django.db.backends.signals import connection_created

from pg_recurring.agent.handlers.worker.database import RESET, AttemptConnections, Claim, ConnectionLost, Database
from pg_recurring.agent.handlers.worker.reporting import print_error
from pg_recurring.django import settings
from pg_recurring.django.orm_thread import OrmThread, close_broken_connections, connect
from pg_recurring.django.tasks.declared import backend_aliases

# With a prepare_threshold, psycopg has prepared statements of its own, and before 3.3.6 it does not notice their end.
_RESET = RESET.replace(
    "DEALLOCATE ALL",
    """DO $$ DECLARE prepared text; BEGIN
        FOR prepared IN SELECT name FROM pg_catalog.pg_prepared_statements WHERE from_sql LOOP
            EXECUTE pg_catalog.format('DEALLOCATE %I', prepared);
        END LOOP;
    END $$""",
)


class DjangoDatabase(Database):
    """The ORM's connection belongs to the attempt, as `run.connection` does: it carries its name, and is cleaned.

    A transactional attempt is an `atomic` block on that connection, which is then also `run.connection`.
    """

    def __init__(self, dsn: str) -> None:
        super().__init__(dsn)
        django.setup()
        if backend_aliases():
            from pg_recurring.django.project import app

            # Or these imports would count towards the first task's timeout.
            app.discover()
        self._orm = connections[settings.alias()]
        self._naming: str | None = None
        connection_created.connect(self._name_connection)
        self._thread = OrmThread(self._orm, lambda claim, shortage: self.on_wait(claim, shortage))

    @contextmanager
    def attempt(self, claim: Claim) -> Iterator[AttemptConnections]:
        close_broken_connections()
        close_old_connections()
        # Now the run can still go back to its queue. Once the function has begun, a full server would fail it.
        connect(self._orm)
        try:
            with (self._atomic if claim["transactional"] else self._autocommit)(claim) as session:
                yield session
        finally:
            self._clean_orm()
            reset_queries()

    def share(self, claim: Claim, session: AttemptConnections) -> None:
        self._thread.share(claim, session.naming)

    def wait_for_statements(self) -> None:
        """A task that was cancelled leaves its query running on the ORM's thread."""
        self._thread.submit(lambda: None).result()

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
                orm.connection.execute(session.naming, prepare=False)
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
            connection.connection.execute(self._naming, prepare=False)

    def _clean_orm(self) -> None:
        """Also a connection that is about to be closed, because closing may only return it to Django's pool."""
        orm: Any = self._orm
        if orm.connection is not None:
            try:
                orm.connection.execute(_RESET, prepare=False)
                # Set up again what Django, the back end and the project set on a new connection.
                if getattr(orm, "pool", None):
                    orm._configure_connection(orm.connection)
                orm.init_connection_state()
                connection_created.send(sender=type(orm), connection=orm)
            except (psycopg.Error, django.db.Error):
                orm.connection.close()
                orm.close()
        close_old_connections()
