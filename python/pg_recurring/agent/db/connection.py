"""A connection driven by the loop, straight on libpq.

psycopg's cursors cost more than a small job does, keep every row of a result, and refuse a COPY.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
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
Reply = Callable[[list[PGresult], QueryError | Disconnected | None], None]


class Connection:
    """One request at a time. A request fails with QueryError or Disconnected."""

    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._conn = conn
        self._pg = conn.pgconn
        self._pg.notice_handler = self._notice
        self._loop = asyncio.get_running_loop()
        self._reply: Reply | None = None
        self._results: list[PGresult] = []
        self._error: QueryError | None = None
        self._why_closed = ""
        self._last_words: QueryError | None = None
        """The error with which the server ended the session. It is no request's own."""
        self.info = conn.info
        self.opened_at = self._loop.time()
        self.closed = False
        self.on_notice: Callable[[str], None] | None = None
        self.takes_message: Callable[[bytes], bool] | None = None
        """Sees each notice's bare message first. If it returns True, `on_notice` does not get that notice."""
        self.next_read_in = 0.0
        """Set while a message is handled, this leaves the rest of the answer unread for that many seconds."""
        self.on_event: Callable[[], None] | None = None
        """Called for another session's NOTIFY, and when the connection closes."""
        # libpq closes its own descriptor when the connection breaks, too early for the loop to stop watching it.
        self._fd = os.dup(self._pg.socket)
        self._loop.add_reader(self._fd, self._read)

    @classmethod
    async def open(cls, dsn: str) -> Connection:
        """Raises ConnectionFailed."""
        conn = await in_thread(lambda: connect(dsn))
        try:
            return cls(conn)
        except OSError as error:
            conn.close()
            raise ConnectionFailed(f"cannot connect: {error.strerror}") from error

    @property
    def in_transaction(self) -> bool:
        return self._pg.transaction_status != _IDLE

    def check_open(self) -> None:
        if self.closed:
            raise self._disconnected()

    def send(self, sql: str, parameters: Sequence[str], reply: Reply) -> None:
        """Send one statement. The callback saves the turn of the event loop that a future would take."""
        values = [parameter.encode() for parameter in parameters]
        self._send(lambda command: self._pg.send_query_params(command, values), sql.encode(), reply, keep_rows=True)

    def query(self, sql: str, *, keep_rows: bool = True) -> asyncio.Future[list[PGresult]]:
        """Send one or several statements in one round trip; a result for each."""
        return self._request(self._pg.send_query, sql, keep_rows)

    def query_unsynced(self, sql: str) -> asyncio.Future[list[PGresult]]:
        """Send one statement, and leave the exchange open: the server neither commits nor says that it is ready."""
        return self._request(self._send_unsynced, sql, keep_rows=False)

    def cancel(self, timeout: float) -> None:
        """Ask the server to cancel the running statement. It may never hear of it, and the statement may trap it."""

        def ask() -> None:
            with suppress(psycopg.Error):
                self._conn.cancel_safe(timeout=timeout)

        in_thread(ask)

    def close(self, why: str = "the connection was closed") -> None:
        if self.closed:
            return
        self.closed = True
        self._why_closed = why
        self._last_words = self._last_words or self._error
        self._loop.remove_reader(self._fd)
        self._loop.remove_writer(self._fd)
        os.close(self._fd)
        self._conn.close()
        self._answer(self._disconnected())
        if self.on_event:
            self.on_event()

    def _disconnected(self) -> Disconnected:
        words = self._last_words
        return Disconnected(words.message, words.sqlstate) if words else Disconnected(self._why_closed)

    def _request(self, send: Callable[[bytes], None], sql: str, keep_rows: bool) -> asyncio.Future[list[PGresult]]:
        self.check_open()
        try:
            # A job may have changed client_encoding.
            command = sql.encode() if sql.isascii() else sql.encode(self.info.encoding)
        except (UnicodeError, psycopg.NotSupportedError) as error:
            raise QueryError("22P05", f"the statement does not fit client_encoding: {error}") from None
        future: asyncio.Future[list[PGresult]] = self._loop.create_future()

        def reply(results: list[PGresult], error: Exception | None) -> None:
            if future.done():
                return
            if error:
                future.set_exception(error)
            else:
                future.set_result(results)

        self._send(send, command, reply, keep_rows)
        return future

    def _send(self, send: Callable[[bytes], None], command: bytes, reply: Reply, keep_rows: bool) -> None:
        self._reply = reply
        try:
            send(command)
            if not keep_rows:
                self._pg.set_single_row_mode()
            if self._pg.flush():
                self._loop.add_writer(self._fd, self._write)
        except psycopg.OperationalError as error:
            self._broken(error)

    def _send_unsynced(self, command: bytes) -> None:
        self._pg.enter_pipeline_mode()
        self._pg.send_query_params(command, None)
        self._pg.send_flush_request()

    def _write(self) -> None:
        try:
            if not self._pg.flush():
                self._loop.remove_writer(self._fd)
        except psycopg.OperationalError as error:
            self._broken(error)

    def _resume_reading(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._fd, self._read)

    def _read(self) -> None:
        try:
            self._pg.consume_input()
            if self._reply is not None:
                self._take_results()
            while not self.closed and (notify := self._pg.notifies()):
                if self.on_event and notify.be_pid != self._pg.backend_pid:
                    self.on_event()
        except psycopg.OperationalError as error:
            self._broken(error)
        if self._last_words:
            self.close()
        if self.next_read_in > 0 and not self.closed:
            self._loop.remove_reader(self._fd)
            self._loop.call_later(self.next_read_in, self._resume_reading)
        self.next_read_in = 0

    def _take_results(self) -> None:
        pg = self._pg
        while not pg.is_busy():
            result = pg.get_result()
            if result is None:
                self._answer(self._error)
                return
            status = result.status
            if status == _ROW:
                continue
            if status == _ERROR:
                self._error = self._error or self._diagnosis(result)
                if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR":
                    self.close()
                    return
            elif status == _COPY_OUT:
                while (size := pg.get_copy_data(1)[0]) > 0:
                    pass
                if size == 0:
                    return
            elif status == _COPY_IN:
                self._answer(QueryError("0A000", "a job has no input for COPY FROM STDIN"))
                self.close()
                return
            else:
                self._results.append(result)

    def _answer(self, error: QueryError | Disconnected | None) -> None:
        reply, results = self._reply, self._results
        self._reply, self._results, self._error, self.next_read_in = None, [], None, 0
        if reply:
            reply(results, error)

    def _broken(self, error: psycopg.OperationalError) -> None:
        self.close(str(error).removeprefix("consuming input failed: ").partition("\n")[0])

    def _notice(self, result: PGresult) -> None:
        if self.takes_message and self.takes_message(result.error_field(_MESSAGE) or b""):
            return
        notice = self._diagnosis(result)
        if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
            # Between two requests, the error that ends a session comes as a notice. It can be read together with the
            # answer before it, which still stands.
            self._last_words = notice
        elif self.on_notice:
            notice.remarks.pop("CONTEXT", None)
            self.on_notice(f"{self._field(result, DiagnosticField.SEVERITY)}: {notice.in_full()}")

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
