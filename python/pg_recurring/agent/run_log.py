"""What the log says about each attempt: how it ended and, if asked for, what it printed."""

from __future__ import annotations

import codecs
import logging
import time

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.log import FORWARDED, Log
from pg_recurring.agent.outcome import Ending, Outcome

_REPEAT_AFTER = 60
_LONGEST_LINE = 8192
_REPORTS = {
    Ending.EXECUTED: (logging.INFO, "succeeded", "succeeded"),
    Ending.SUCCEEDED: (logging.INFO, "succeeded", "succeeded"),
    Ending.FAILED: (logging.WARNING, "failed", "failed"),
    Ending.POSTPONED: (logging.INFO, "was postponed", "postponed"),
    Ending.REVOKED: (logging.WARNING, "failed", "failed"),
    Ending.LOST: (logging.WARNING, "was interrupted", "interrupted"),
    Ending.UNSTARTED: (logging.WARNING, "was not started", "not started"),
}


class RunLog:
    def __init__(self, log: Log, *, forward_output: bool) -> None:
        self._log = log
        self._forward_output = forward_output
        self._forwarders: dict[Attempt, Forwarder] = {}
        self._shortages: dict[str, float] = {}
        """When each may be logged again."""

    def follow(self, attempt: Attempt) -> None:
        if self._forward_output:
            forwarder = self._forwarders[attempt] = Forwarder(self._log, attempt)
            attempt.output.on_add = forwarder.add

    def unfollow(self, attempt: Attempt) -> None:
        if forwarder := self._forwarders.pop(attempt, None):
            forwarder.flush()

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        self.unfollow(attempt)
        if outcome.shortage:
            return
        level, verb, word = _REPORTS[outcome.ending]
        seconds = time.monotonic() - attempt.began_at if attempt.began_at else 0
        fields = _fields(attempt) | {"outcome": word, "seconds": round(seconds, 4)}
        message = f"{attempt.title} {verb} after {seconds:.3f} s"
        if outcome.error:
            fields["error"] = error = outcome.error.partition("\n")[0][:500]
            message += f": {error}"
        self._log.write(level, message, fields)

    def waiting(self, problem: str) -> None:
        """Runs wait for want of something. That is said once a minute, and not for each try."""
        now = time.monotonic()
        self._shortages = {known: until for known, until in self._shortages.items() if until > now}
        if problem not in self._shortages:
            self._shortages[problem] = now + _REPEAT_AFTER
            self._log.warning(f"runs are waiting: {problem}")


def _fields(attempt: Attempt) -> dict[str, object]:
    return {"run_id": attempt.run_id, "attempt": attempt.number, "job": attempt.job or None, "handler": attempt.handler}


class Forwarder:
    """Copies an attempt's output to the log, line by line. A very long line is logged in pieces."""

    def __init__(self, log: Log, attempt: Attempt) -> None:
        self._log = log
        self._title = attempt.title
        self._fields = _fields(attempt)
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
