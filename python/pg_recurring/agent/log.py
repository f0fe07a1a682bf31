"""The agent's log: lines on standard error, or the `logging` module inside an application."""

from __future__ import annotations

import asyncio
import copy
import json
import logging
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from pg_recurring.base.errors import RecurringError
from pg_recurring.base.text import visible

FORWARDED = logging.CRITICAL + 1
"""The level of a job's output. Whoever asks for that gets it, whatever the log's level."""
_LEVELS = {logging.INFO: "info", logging.WARNING: "warning", logging.ERROR: "error", FORWARDED: "info"}
_FLUSH_AFTER = 0.02


class Sink(Protocol):
    def __call__(self, level: int, message: str, fields: Mapping[str, object]) -> None: ...


class Log:
    """`message` says it all for people; `fields` repeat its facts for programs."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._database: str | None = None

    def about(self, database: str) -> Log:
        """A log that names the database in each line, for an agent that serves several."""
        log = copy.copy(self)
        log._database = f"{self._database}, {database}" if self._database else database
        return log

    def write(self, level: int, message: str, fields: Mapping[str, object]) -> None:
        if self._database:
            message, fields = f"[{self._database}] {message}", {"database": self._database, **fields}
        self._sink(level, message, fields)

    def info(self, message: str, **fields: object) -> None:
        self.write(logging.INFO, message, fields)

    def warning(self, message: str, **fields: object) -> None:
        self.write(logging.WARNING, message, fields)

    def error(self, message: str, **fields: object) -> None:
        self.write(logging.ERROR, message, fields)


def with_hint(error: Exception) -> str:
    return f"{error} (hint: {error.hint})" if isinstance(error, RecurringError) and error.hint else str(error)


def to_logging(level: int, message: str, fields: Mapping[str, object]) -> None:
    logging.getLogger("pg_recurring.agent").log(level, "%s", visible(message), extra={"pg_recurring": fields})


class StandardError:
    """Gathers lines and writes them together. A `logging` record and a write for each would cost more than a job."""

    def __init__(self, *, as_json: bool, level: int) -> None:
        self._as_json = as_json
        self._level = level
        self._lines: list[str] = []
        self._second = (0, "")

    def __call__(self, level: int, message: str, fields: Mapping[str, object]) -> None:
        if level < self._level:
            return
        if self._as_json:
            line = json.dumps({"time": self._time(), "level": _LEVELS[level], "message": message, **fields})
        else:
            line = f"{self._time()} {_LEVELS[level]:7} {visible(message)}"
        if not self._lines:
            asyncio.get_running_loop().call_later(_FLUSH_AFTER, self.flush)
        self._lines.append(line + "\n")

    def flush(self) -> None:
        text, self._lines = "".join(self._lines), []
        # A full disk or a closed pipe loses log lines, and no work.
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def _time(self) -> str:
        second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
        if second != self._second[0]:
            self._second = (second, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)))
        return f"{self._second[1]}.{millisecond:03}Z"
