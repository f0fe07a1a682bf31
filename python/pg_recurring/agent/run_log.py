"""What the log says about each attempt: how it ended and, if asked for, what it printed."""

from __future__ import annotations

import codecs
import logging

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.log import FORWARDED, Log

_LONGEST_LINE = 8192
_REPORTS = {
    Ending.EXECUTED: (logging.INFO, "succeeded", "succeeded"),
    Ending.SUCCEEDED: (logging.INFO, "succeeded", "succeeded"),
    Ending.FAILED: (logging.WARNING, "failed", "failed"),
    Ending.REVOKED: (logging.WARNING, "failed", "failed"),
    Ending.LOST: (logging.WARNING, "was interrupted", "interrupted"),
    Ending.UNSTARTED: (logging.WARNING, "was not started", "not started"),
}


def log_outcome(log: Log, attempt: Attempt, outcome: Outcome, seconds: float) -> None:
    level, verb, word = _REPORTS[outcome.ending]
    fields = {
        "run_id": attempt.run_id,
        "attempt": attempt.number,
        "job": attempt.job or None,
        "outcome": word,
        "seconds": round(seconds, 4),
    }
    message = f"{attempt.title} {verb} after {seconds:.3f} s"
    if outcome.error:
        fields["error"] = error = outcome.error.partition("\n")[0][:500]
        message += f": {error}"
    log.write(level, message, fields)


class Forwarder:
    """Copies an attempt's output to the log, line by line. A very long line is logged in pieces."""

    def __init__(self, log: Log, attempt: Attempt) -> None:
        self._log = log
        self._title = attempt.title
        self._fields = {"run_id": attempt.run_id, "attempt": attempt.number, "job": attempt.job or None}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def add(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        for line in lines:
            self._write(line.removesuffix("\r"))
        if len(self._unfinished) >= _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self._write(self._unfinished)
            self._unfinished = ""

    def _write(self, line: str) -> None:
        for start in range(0, len(line) or 1, _LONGEST_LINE):
            piece = line[start : start + _LONGEST_LINE]
            self._log.write(FORWARDED, f"{self._title} | {piece}", {**self._fields, "output": piece})
