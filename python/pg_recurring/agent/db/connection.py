"""A connection driven by the loop, straight on libpq.

psycopg's cursors cost more than a small job does, keep every row of a result, and refuse a COPY.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from pg_recurring.agent.threads import in_thread
from pg_recurring.base.connection import connect
from pg_recurring.base.errors import ConnectionFailed

# Plain integers: looking up an enum's member costs as much as fetching a result.
_ROW, _ERROR = int(ExecStatus.SINGLE_TUPLE), int(ExecStatus.FATAL_ERROR)
_COPY_IN, _COPY_OUT = int(ExecStatus.COPY_IN), int(ExecStatus.COPY_OUT)
_IDLE = int(TransactionStatus.IDLE)
_MESSAGE = DiagnosticField.MESSAGE_PRIMARY
_REMARKS = {
    "DETAIL": DiagnosticField.MESSAGE_DETAIL,
    "HINT": DiagnosticField.MESSAGE_HINT,
    "CONTEXT": DiagnosticField.CONTEXT,
}


class Disconnected(Exception):
    """The connection is gone. Whether its last statement took effect is not known."""

    def __init__(self, why: str, sqlstate: str | None = None) -> None:
        super().__init__(why)
        self.sqlstate = sqlstate
        """That of the server's last words, if it had any."""


class QueryError(Exception):
    """The server answered with an error."""

    def __init__(self, sqlstate: str, message: str, remarks: dict[str, str] | None = None, column: str = "") -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.message = message
        self.remarks = remarks or {}
        self.column = column
        """For an error of pg_recurring's own, the argument that it is about."""

    @property
    def passing(self) -> bool:
        """A serialization failure, a deadlock, a lock timeout or a statement timeout: worth another try as it is."""
        return self.sqlstate in ("40001", "40P01", "55P03", "57014")

    def in_full(self) -> str:
        return "\n".join([self.message, *(f"{label}: {text}" for label, text in self.remarks.items())])


LOST_TOUCH = (ConnectionFailed, Disconnected, psycopg.OperationalError)
Listener = Callable[[bytes, Callable[[], str]], None]
"""Is given each notice's bare message, and a function that gives the whole notice as a line of output."""


class Connection:
    """One request at a time: `send` it, and await its `answer`, which may raise QueryError or Disconnected.

    Nothing is read while nobody waits, so a wait can be cancelled and taken up again.
    """

    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._conn = conn
        self._pg = conn.pgconn
        self._pg.notice_handler = self._notice
        self._fd = self._pg.socket
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._listener: Listener | None = None
        self._results: list[PGresult] = []
        self._error: QueryError | None = None
        self._why_closed = ""
        self._last_words: QueryError | None = None
        """The error with which the server ended the session. It is no request's own."""
        self._notified = False
        self.info = conn.info
        self.opened_at = self._loop.time()
        self.closed = False
        self.interrupted = False
        """A cancel request may still be on its way, and must not meet another job."""

    @classmethod
    async def open(cls, dsn: str) -> Connection:
        """Raises ConnectionFailed."""
        return cls(await in_thread(lambda: connect(dsn)))

    @property
    def in_transaction(self) -> bool:
        return self._pg.transaction_status != _IDLE

    def check_open(self) -> None:
        if self.closed:
            words = self._last_words
            raise Disconnected(words.message, words.sqlstate) if words else Disconnected(self._why_closed)

    async def query(self, sql: str) -> list[PGresult]:
        """Send one or several statements in one round trip; a result for each."""
        self.send(sql)
        return await self.answer()

    def send(
        self,
        sql: str,
        parameters: Sequence[str] | None = None,
        *,
        keep_rows: bool = True,
        sync: bool = True,
        listener: Listener | None = None,
    ) -> None:
        """Without `sync` the exchange stays open: the server neither commits nor says that it is ready."""
        self.check_open()
        try:
            # A job may have changed client_encoding.
            command = sql.encode() if sql.isascii() else sql.encode(self.info.encoding)
        except (UnicodeError, psycopg.NotSupportedError) as error:
            raise QueryError("22P05", f"the statement does not fit client_encoding: {error}") from None
        self._listener = listener
        with self._closing_if_broken():
            if not sync:
                self._pg.enter_pipeline_mode()
                self._pg.send_query_params(command, None)
                self._pg.send_flush_request()
            elif parameters:
                self._pg.send_query_params(command, [parameter.encode() for parameter in parameters])
            else:
                self._pg.send_query(command)
            if not keep_rows:
                self._pg.set_single_row_mode()

    async def answer(self) -> list[PGresult]:
        while True:
            await self.readable()
            if (results := self.read()) is not None:
                return results

    async def readable(self) -> None:
        """Wait until there is something to read, or the connection has been closed. Meanwhile, finish sending."""
        self.check_open()
        self._waiter = waiter = self._loop.create_future()
        with self._closing_if_broken():
            if self._pg.flush():
                self._loop.add_writer(self._fd, self._wake)
            self._loop.add_reader(self._fd, self._wake)
        try:
            await waiter
        finally:
            self._wake()

    def read(self) -> list[PGresult] | None:
        """Take what has come. Returns the results if that was the end of the answer."""
        self.check_open()
        with self._closing_if_broken():
            self._pg.consume_input()
            if self._take_results():
                results, error = self._results, self._error
                self._results, self._error, self._listener = [], None, None
                self._take_notifications()
                if error:
                    raise error
                return results
        self.check_open()
        return None

    def poll(self) -> bool:
        """Between two requests: notice a connection that has ended. Returns whether another session has notified."""
        if not self.closed:
            with self._closing_if_broken():
                self._pg.consume_input()
                self._take_notifications()
        notified, self._notified = self._notified, False
        return notified

    @contextmanager
    def watched(self, on_readable: Callable[[], None]) -> Iterator[None]:
        """Between two requests: be told when it is time to `poll`."""
        self._loop.add_reader(self._fd, on_readable)
        try:
            yield
        finally:
            self._loop.remove_reader(self._fd)

    def interrupt(self, within: float) -> None:
        """Ask the server to cancel the running statement, and close the connection after that many seconds.

        The server may never hear of it, and the statement may trap it.
        """

        def ask() -> None:
            with suppress(psycopg.Error):
                self._conn.cancel_safe(timeout=within)

        if not (self.interrupted or self.closed):
            self.interrupted = True
            in_thread(ask)
            self._loop.call_later(within, self.close)

    def close(self, why: str = "the connection was closed") -> None:
        if not self.closed:
            self._wake()
            self.closed, self._why_closed = True, why
            self._last_words = self._last_words or self._error
            self._conn.close()

    def _wake(self) -> None:
        """Stops watching at once, since libpq closes the descriptor by itself when the connection breaks."""
        if waiter := self._waiter:
            self._waiter = None
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
            if not waiter.done():
                waiter.set_result(None)

    @contextmanager
    def _closing_if_broken(self) -> Iterator[None]:
        try:
            yield
        except psycopg.OperationalError as error:
            self.close(str(error).removeprefix("consuming input failed: ").partition("\n")[0])

    def _take_notifications(self) -> None:
        while not self.closed and (notify := self._pg.notifies()):
            self._notified |= notify.be_pid != self._pg.backend_pid
        if self._last_words:
            self.close()

    def _take_results(self) -> bool:
        """Returns whether the answer is complete."""
        pg = self._pg
        while not pg.is_busy():
            result = pg.get_result()
            if result is None:
                return True
            status = result.status
            if status == _ROW:
                continue
            if status == _ERROR:
                self._error = self._error or self._diagnosis(result)
                if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR":
                    self.close()
                    break
            elif status == _COPY_OUT:
                while (size := pg.get_copy_data(1)[0]) > 0:
                    pass
                if size == 0:
                    break
            elif status == _COPY_IN:
                self.close()
                raise QueryError("0A000", "a job has no input for COPY FROM STDIN")
            else:
                self._results.append(result)
        return False

    def _notice(self, result: PGresult) -> None:
        if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
            # Between two requests, the error that ends a session comes as a notice. It can be read together with the
            # answer before it, which still stands.
            self._last_words = self._diagnosis(result)
        elif self._listener:
            self._listener(result.error_field(_MESSAGE) or b"", lambda: self._as_line(result))

    def _as_line(self, result: PGresult) -> str:
        notice = self._diagnosis(result)
        notice.remarks.pop("CONTEXT", None)
        return f"{self._field(result, DiagnosticField.SEVERITY)}: {notice.in_full()}"

    def _diagnosis(self, result: PGresult) -> QueryError:
        message = self._field(result, _MESSAGE) or result.error_message.decode(errors="replace")
        remarks = {label: text for label, field in _REMARKS.items() if (text := self._field(result, field))}
        column = self._field(result, DiagnosticField.COLUMN_NAME)
        return QueryError(self._field(result, DiagnosticField.SQLSTATE), message, remarks, column)

    def _field(self, result: PGresult, field: DiagnosticField) -> str:
        value = result.error_field(field) or b""
        try:
            return value.decode(self.info.encoding, errors="replace")
        except psycopg.NotSupportedError:
            return value.decode(errors="replace")


def text(result: PGresult, row: int = 0, column: int = 0) -> str:
    """One value of a result; NULL gives ""."""
    return (result.get_value(row, column) or b"").decode()


def literal(value: str | None) -> str:
    """A constant that means the same whatever standard_conforming_strings and backslash_quote say."""
    return "NULL" if value is None else "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
