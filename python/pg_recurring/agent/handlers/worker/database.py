"""A worker's connection to the agent's database, and the transaction of a transactional attempt."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pg_recurring.agent.db.hopeless import is_hopeless
from pg_recurring.agent.outcome import Outcome, read_only, short_of
from pg_recurring.base.errors import ConnectionFailed, RecurringError
from pg_recurring.outcomes import Fail

if TYPE_CHECKING:
    import psycopg
    from psycopg.pq.abc import PGconn, PGresult

Claim = Mapping[str, Any]
"""The columns of `recurring.claim`, as the agent sends them."""

# DISCARD ALL in parts. It cannot follow a COMMIT in one message, and it would also drop the plans of `complete`.
RESET = (
    "CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DEALLOCATE ALL; UNLISTEN *;"
    "SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES"
)
# Set with SET LOCAL, so it is empty if a transactional handler has sent a COMMIT or a ROLLBACK as SQL.
_MARK = "recurring.in_attempt"
# libpq's values for the state of a connection and of its transaction.
_OK = _IDLE = 0
_IN_TRANSACTION, _IN_FAILED_TRANSACTION = 2, 3
_FATAL_ERROR = 7
TRY_AGAIN_AFTER = 0.5


class Unavailable(Exception):
    """There is no connection to be had for now."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.error)
        self.outcome = outcome


class ConnectionLost(Exception):
    """The attempt is lost with its connection. A transactional one has committed with its success, or not at all."""


class AttemptConnections:
    """What one attempt has of the database. `Run` hands these out."""

    def __init__(self, claim: Claim, dsn: str, borrow: Callable[[], PGconn]) -> None:
        self._claim = claim
        self._dsn = dsn
        self._borrow = borrow
        self.name = f"pg_recurring run {claim['run_id']}/{claim['attempt']}"
        """The database treats a connection with this application_name as part of the attempt."""
        self.opened: list[psycopg.Connection[Any]] = []

    def __reduce__(self) -> tuple[object, ...]:
        """A Run can be pickled for another process, as multiprocessing does. Only `connect` works there."""
        return AttemptConnections, (self._claim, self._dsn, _not_in_this_process)

    @cached_property
    def pgconn(self) -> PGconn:
        return self._borrow()

    @cached_property
    def connection(self) -> psycopg.Connection[Any]:
        from pg_recurring.agent.handlers.worker.lent import LentConnection

        return LentConnection(self.pgconn, self.may_end_transaction)

    @cached_property
    def async_connection(self) -> psycopg.AsyncConnection[Any]:
        from pg_recurring.agent.handlers.worker.lent import LentAsyncConnection

        return LentAsyncConnection(self.pgconn, self.may_end_transaction)

    def for_lookups(self) -> psycopg.Connection[Any]:
        return self.connection

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        from pg_recurring.base.connection import connect

        conn = connect(self._dsn, **({"autocommit": False, "application_name": self.name} | options))
        self.opened.append(conn)
        if "application_name" not in options:
            # Supavisor replaces the name that is given at connection.
            execute(conn.pgconn, self._renaming)
        return conn

    def may_end_transaction(self) -> bool:
        """Asked when the handler calls commit or rollback."""
        if self._claim["transactional"]:
            raise RecurringError(
                "a transactional handler cannot commit or roll back: it commits by returning",
                "Raise an exception to roll back, or use `with run.connection.transaction():` for a savepoint.",
            )
        return True

    @property
    def naming(self) -> str:
        """The statements that make a connection this attempt's. In a transactional attempt, they follow its BEGIN."""
        naming = self._renaming
        # The handler's transaction starts without a snapshot, so that it can still choose its isolation level.
        return f"{naming}; COMMIT AND CHAIN; SET LOCAL {_MARK} = on" if self._claim["transactional"] else naming

    @property
    def _renaming(self) -> str:
        # Each SET with another value would get an entry of its own in pg_stat_statements.
        return f"SELECT pg_catalog.set_config('application_name', '{self.name}', false)"

    @property
    def is_broken(self) -> bool:
        return self.pgconn.status != _OK

    @contextmanager
    def watching_transaction(self) -> Iterator[None]:
        """Surrounds the work of a transactional attempt, and tells its own failures from those of the transaction."""
        try:
            yield
        except Exception as error:
            if self.is_broken:
                raise ConnectionLost(f"its connection broke: {error}") from error
            self._check_same_transaction()
            raise

    def complete(self, result: str | None) -> None:
        """Record the success in the handler's transaction."""
        from psycopg import errors

        self._check_same_transaction()
        try:
            # Deferred checks belong to the handler. It may have changed the role, which `complete` goes by.
            before = "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL ROLE {owner};"
            if result is None:
                self._send_complete(before, None)
                return
            self._send(before + "SAVEPOINT result", None)
            try:
                self._send_complete("", result)
            except errors.DataError as error:
                print(f"The result was not kept: {error.diag.message_primary}", file=sys.stderr)
                self._send_complete("ROLLBACK TO result;", None)
        except errors.InFailedSqlTransaction:
            raise RecurringError(
                "the handler caught a database error, which had already spoilt its transaction; nothing was committed"
            ) from None
        except errors.ObjectNotInPrerequisiteState:
            raise RecurringError(
                "nothing was committed, because the attempt had already ended: its lease ran out, or the handler "
                "called complete, which a transactional handler does by returning"
            ) from None

    def _send_complete(self, before: str, result: str | None) -> None:
        self._send(before + "SELECT recurring.complete({run_id}, {token}, result => {result})", result)

    def _send(self, template: str, result: str | None) -> None:
        from psycopg import sql

        from pg_recurring.agent.handlers.worker.lent import LentConnection

        claim = self._claim
        statements = sql.SQL(template).format(
            owner=sql.Identifier(claim["owner"]), run_id=claim["run_id"], token=claim["token"], result=result
        )
        execute(self.pgconn, statements.as_bytes(LentConnection(self.pgconn, self.may_end_transaction)))

    def _check_same_transaction(self) -> None:
        pgconn = self.pgconn
        if not (pgconn.status == _OK and pgconn.transaction_status in (_IDLE, _IN_TRANSACTION)):
            return
        renamed = pgconn.parameter_status(b"application_name") != self.name.encode()
        if renamed or pgconn.transaction_status == _IDLE or _setting(pgconn, _MARK) == b"":
            raise Fail("a transactional handler ended its transaction or renamed its connection, so it is not retried")


class Database:
    """Keeps one connection, opened when a handler first needs it. A framework can put a subclass in its place."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._kept: psycopg.Connection[Any] | None = None
        self._session: AttemptConnections | None = None
        self._used = False
        self.on_wait: Callable[[Claim, Outcome], None] = lambda claim, shortage: None
        """Tells the agent why a handler waits for its connection."""

    @contextmanager
    def attempt(self, claim: Claim) -> Iterator[AttemptConnections]:
        """Surrounds one attempt, and commits a transactional one. If entering it fails, nothing has run."""
        session: AttemptConnections = self._new_session(claim, lambda: self._wait_for(claim, session.naming))
        try:
            if claim["transactional"]:
                session.pgconn = self._borrow(f"BEGIN; {session.naming}")
                with session.watching_transaction():
                    yield session
                commit(session.pgconn)
                self._used = False
            else:
                yield session
                if self._used:
                    refuse_open_transaction(session.pgconn)
        finally:
            self._clean()

    def open(self, first_statement: str) -> psycopg.Connection[Any]:
        """A new connection that can write, after this statement.

        Raises Unavailable, or ConnectionFailed if waiting would not help.
        """
        from psycopg import OperationalError

        from pg_recurring.base.connection import connect

        try:
            conn = connect(self._dsn)
        except ConnectionFailed as error:
            if is_hopeless(error):
                raise
            raise Unavailable(short_of(error.message)) from error
        refuse_read_only(conn.pgconn, conn.close)
        try:
            execute(conn.pgconn, first_statement)
        except Exception as error:
            is_broken = conn.pgconn.status != _OK or isinstance(error, OperationalError)
            conn.close()
            if is_broken:
                raise Unavailable(short_of(f"a new connection broke: {error}")) from error
            raise
        return conn

    def share(self, claim: Claim, session: AttemptConnections) -> None:
        """A shared worker calls this in each attempt's task, and never `attempt`. It is for a framework's sake."""

    def wait_for_statements(self) -> None:
        """Called as soon as the function has ended, for a framework whose queries can outlast it."""

    def close_connections(self) -> None:
        """Close those that the last attempt opened with `run.connect()`."""
        for conn in self._session.opened if self._session else ():
            conn.close()

    def _new_session(self, claim: Claim, borrow: Callable[[], PGconn]) -> AttemptConnections:
        self._session = AttemptConnections(claim, self._dsn, borrow)
        return self._session

    def _wait_for(self, claim: Claim, first_statement: str) -> PGconn:
        """The function has begun, so it is too late to hand its run back."""
        while True:
            try:
                return self._borrow(first_statement)
            except Unavailable as error:
                self.on_wait(claim, error.outcome)
            time.sleep(TRY_AGAIN_AFTER)

    def _borrow(self, first_statement: str) -> PGconn:
        """The kept connection, after this statement. One that has died since the last attempt is replaced."""
        import psycopg

        if self._kept:
            try:
                execute(self._kept.pgconn, first_statement)
            except psycopg.Error:
                self._drop()
        if not self._kept:
            self._kept = self.open(first_statement)
        self._used = True
        return self._kept.pgconn

    def _clean(self) -> None:
        used, self._used = self._used, False
        if not (used and self._kept):
            return
        pgconn = self._kept.pgconn
        with suppress(Exception):
            if statements := cleaning(pgconn):
                execute(pgconn, statements)
                while pgconn.notifies():
                    pass
                return
        self._drop()

    def _drop(self) -> None:
        if self._kept:
            self._kept.close()
            # psycopg does not free a connection that is already broken.
            self._kept.pgconn.finish()
            self._kept = None


def commit(pgconn: PGconn) -> None:
    try:
        # In one message, so that through a pooler the reset reaches the session that did the work.
        execute(pgconn, f"COMMIT; {RESET}")
    except Exception as error:
        if pgconn.status != _OK:
            raise ConnectionLost(f"its connection broke during the commit: {error}") from error
        raise


def refuse_read_only(pgconn: PGconn, close: Callable[[], object]) -> None:
    if _setting(pgconn, "default_transaction_read_only") == b"on":
        close()
        raise Unavailable(read_only())


def refuse_open_transaction(pgconn: PGconn) -> None:
    if pgconn.transaction_status in (_IN_TRANSACTION, _IN_FAILED_TRANSACTION):
        raise RecurringError("the handler left a transaction open on run.connection; it was rolled back")


def cleaning(pgconn: PGconn) -> str | None:
    """The statements that make a connection fit for another attempt. None if it is busy or broken."""
    if pgconn.transaction_status in (_IN_TRANSACTION, _IN_FAILED_TRANSACTION):
        return f"ROLLBACK; {RESET}"
    return RESET if pgconn.transaction_status == _IDLE else None


def _setting(pgconn: PGconn, name: str) -> bytes | None:
    """None if the connection has broken, which its next use shows."""
    result = pgconn.exec_(f"SHOW {name}".encode())
    return result.get_value(0, 0) if result.ntuples else None


def _not_in_this_process() -> PGconn:
    raise RecurringError("run.connection belongs to the handler's own process", "Use run.connect() here.")


def execute(pgconn: PGconn, statements: str | bytes) -> None:
    """Straight on libpq: a cursor would cost more than these statements do."""
    check(pgconn.exec_(statements.encode() if isinstance(statements, str) else statements))


def check(result: PGresult) -> None:
    if result.status == _FATAL_ERROR:
        from psycopg.errors import error_from_result

        raise error_from_result(result)
