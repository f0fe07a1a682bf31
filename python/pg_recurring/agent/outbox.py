"""Outcomes that the database has not taken yet."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.calls import BATCH, Call, Refusal, Status, outcome_call
from pg_recurring.agent.db.connection import QueryError
from pg_recurring.agent.log import Log
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.output import Tail, storable
from pg_recurring.agent.settings import Settings

_FIRST_PAUSE = 0.02
_WARN_AFTER = 0.5
# The classes of SQLSTATE for invalid data, and for data past a limit.
_BAD_VALUE = ("22", "54")


@dataclass(slots=True)
class Entry:
    attempt: Attempt
    outcome: Outcome
    retry_at: float = 0
    first_failed_at: float | None = None
    warned: bool = False


class Outbox:
    """A new outcome travels with the next claim. One that did not get through is sent again in a call without a claim,
    after a growing pause, so that neither can keep the other from getting through.
    """

    def __init__(self, settings: Settings, log: Log) -> None:
        self._settings = settings
        self._log = log
        self._new: dict[str, Entry] = {}
        self._retries: dict[str, Entry] = {}
        self.left_to_recovery: set[str] = set()
        """Tokens of attempts that were started, and that the database may still show as running."""

    def __len__(self) -> int:
        return len(self._new) + len(self._retries)

    def __iter__(self) -> Iterator[Attempt]:
        return (entry.attempt for entries in (self._new, self._retries) for entry in entries.values())

    @property
    def new(self) -> int:
        return len(self._new)

    @property
    def hands_back(self) -> bool:
        """Whether a run is on its way back to its queue. A claim made now could pass it over."""
        return any(entry.outcome.ending is Ending.UNSTARTED for entry in self._new.values())

    def put(self, attempt: Attempt, outcome: Outcome) -> None:
        self._new[attempt.token] = Entry(attempt, outcome)

    def discard(self, attempt: Attempt) -> None:
        self._new.pop(attempt.token, None)
        self._retries.pop(attempt.token, None)
        self.left_to_recovery.discard(attempt.token)

    def retry_at(self) -> float:
        return min(entry.retry_at for entry in self._retries.values()) if self._retries else math.inf

    def next_new(self) -> list[Entry]:
        return list(islice(self._new.values(), BATCH))

    def next_retries(self) -> list[Entry]:
        now = time.monotonic()
        due = [entry for entry in self._retries.values() if entry.retry_at <= now]
        return sorted(due, key=lambda entry: entry.retry_at)[:BATCH]

    @staticmethod
    def calls(batch: list[Entry]) -> list[Call]:
        return [outcome_call(entry.attempt, entry.outcome) for entry in batch]

    def answered(self, batch: list[Entry], refusals: Mapping[str, Refusal]) -> None:
        for entry in self._unchanged(batch):
            attempt, refusal = entry.attempt, refusals.get(entry.attempt.token)
            if refusal is None:
                self.discard(attempt)
            elif refusal.status is Status.REFUSED:
                self._try_later(entry, refusal.error, at_fault=True)
            elif refusal.status is Status.LEFT:
                self._leave_to_recovery(attempt)
            elif refusal.status is not Status.POSTPONED:
                self._already_ended(entry, succeeded=refusal.status is Status.SUCCEEDED)

    def failed(self, batch: list[Entry], error: Exception) -> None:
        """The whole call failed. If it took effect after all, the database will say so when these are sent again."""
        for entry in self._unchanged(batch):
            # A first try may have failed because of the tick or the claim that it went with.
            self._try_later(entry, error, at_fault=entry.first_failed_at is not None)

    def _unchanged(self, batch: list[Entry]) -> Iterator[Entry]:
        """An attempt that was being handed back may have turned out to be running, and have a new outcome by now."""
        for entry in batch:
            token = entry.attempt.token
            if (self._new.get(token) or self._retries.get(token)) is entry:
                yield entry

    def _already_ended(self, entry: Entry, *, succeeded: bool) -> None:
        attempt, outcome = entry.attempt, entry.outcome
        self.discard(attempt)
        if succeeded and outcome.output:
            self.put(attempt, Outcome(Ending.EXECUTED, outcome.output))
        # A handler that called `complete` itself, and then returned, has been logged as the success that it is.
        if not (succeeded and outcome.ending is Ending.SUCCEEDED and entry.first_failed_at is None):
            how = " as a success" if succeeded else ""
            self._log.info(f"{attempt.title} had already been settled in the database{how}", run_id=attempt.run_id)

    def _try_later(self, entry: Entry, error: Exception, *, at_fault: bool) -> None:
        attempt, now = entry.attempt, time.monotonic()
        entry.first_failed_at = entry.first_failed_at or now
        failing_for = now - entry.first_failed_at
        entry.retry_at = now + min(max(_FIRST_PAUSE, failing_for), self._settings.heartbeat)
        self.discard(attempt)
        self._retries[attempt.token] = entry
        if not (at_fault and isinstance(error, QueryError)):
            return
        if error.sqlstate.startswith(_BAD_VALUE) and (plainer := _plainer(entry.outcome, error)) != entry.outcome:
            entry.outcome = plainer
        elif not error.passing and failing_for > self._settings.lease:
            self._leave_to_recovery(attempt)
            self._log.error(f"cannot record {attempt.title}, so it counts as lost: {error}", run_id=attempt.run_id)
        elif failing_for > _WARN_AFTER and not entry.warned:
            entry.warned = True
            self._log.warning(f"cannot record {attempt.title} yet: {error}", run_id=attempt.run_id)

    def _leave_to_recovery(self, attempt: Attempt) -> None:
        self.discard(attempt)
        self.left_to_recovery.add(attempt.token)


def _plainer(outcome: Outcome, error: QueryError) -> Outcome:
    """The outcome without a part that the database may be unable to store. How the attempt ended matters most."""
    if outcome.result is not None:
        output = Tail()
        output.add((outcome.output or "").encode())
        output.add_line(f"the result was not stored: {error}")
        return replace(outcome, result=None, output=output.text())
    if outcome.retry_after is not None:
        return replace(outcome, retry_after=None)
    return replace(outcome, output=outcome.output and _ascii(outcome.output), error=_ascii(outcome.error))


def _ascii(text: str) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode())
