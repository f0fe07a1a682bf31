"""The attempts that a loop holds, from their claim until the database knows how they ended."""

from __future__ import annotations

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.db.connection import QueryError
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.log import Log
from pg_recurring.agent.output import storable
from pg_recurring.agent.settings import Settings
from pg_recurring.base.errors import RecurringError

Work = Callable[[], Awaitable[Outcome]]

_BATCH = 32
_STALE_TOKEN, _UNTRANSLATABLE = "55000", "22P05"
_REPORTS = {
    Ending.EXECUTED: (logging.INFO, "succeeded"),
    Ending.SUCCEEDED: (logging.INFO, "succeeded"),
    Ending.FAILED: (logging.WARNING, "failed"),
    Ending.LOST: (logging.WARNING, "was interrupted"),
    Ending.UNSTARTED: (logging.WARNING, "was not started"),
}


@dataclass(slots=True)
class _Unrecorded:
    attempt: Attempt
    outcome: Outcome
    alone: bool = False
    """A batch that held it was refused. It may have been the cause, so it is now sent by itself."""
    not_before: float = 0
    first_refused: float | None = None


class ActiveAttempts:
    """Timeouts and leases are kept by timers, whatever the control connection is doing."""

    def __init__(self, settings: Settings, log: Log, on_ended: Callable[[Outcome], None]) -> None:
        self._settings = settings
        self._log = log
        self._on_ended = on_ended
        self._loop = asyncio.get_running_loop()
        self._lease_timer: asyncio.TimerHandle | None = None
        self._unrecorded: dict[str, _Unrecorded] = {}
        self._timeouts: dict[Attempt, asyncio.TimerHandle] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.running: dict[Attempt, float] = {}
        """When each was started."""

    def __len__(self) -> int:
        return len(self.running) + len(self._unrecorded)

    def add(self, attempt: Attempt) -> None:
        """Count the attempt as running. Its work must then call `end`, or be given to `follow`."""
        self.running[attempt] = time.monotonic()
        if attempt.timeout is not None:
            self._timeouts[attempt] = self._loop.call_later(attempt.timeout, attempt.stop, Stop.TIMEOUT)
        # Later claims and renewals only have later deadlines, so one timer is enough.
        if self._lease_timer is None:
            self._lease_timer = self._loop.call_at(attempt.work_until, self._check_leases)

    def follow(self, attempt: Attempt, work: Work) -> None:
        task = self._loop.create_task(self._await_work(attempt, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        if timer := self._timeouts.pop(attempt, None):
            timer.cancel()
        if outcome.output or outcome.ending is not Ending.EXECUTED:
            self._unrecorded[attempt.token] = _Unrecorded(attempt, outcome)
        self._report(attempt, outcome, time.monotonic() - self.running.pop(attempt))
        self._on_ended(outcome)

    def hand_back(self, attempt: Attempt) -> None:
        """Give back an attempt that was claimed, but never started or added."""
        self._unrecorded[attempt.token] = _Unrecorded(attempt, Outcome(Ending.UNSTARTED))

    def stop_all(self, reason: Stop) -> None:
        for attempt in self.running:
            attempt.stop(reason)

    async def abandon(self) -> None:
        """Kill what is left. Its leases will run out, and a tick will recover it."""
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def renew(self, control: Control) -> None:
        """Send a heartbeat. It also covers the attempts whose outcomes wait to be recorded."""
        held = [*self.running, *(entry.attempt for entry in self._unrecorded.values())]
        if not held:
            return
        work_until = time.monotonic() + self._settings.working_time
        revoked = await control.heartbeat([attempt.token for attempt in held])
        for attempt in held:
            # Check the old deadline first. If it passed during the call, the keeper may have killed the handler.
            attempt.may_work()
            if attempt.token in revoked:
                attempt.stop(Stop.REVOKED)
            elif attempt.stopped is not Stop.LEASE:
                attempt.work_until = work_until
                if attempt.on_renewal:
                    attempt.on_renewal()

    def record_at(self) -> float:
        """When an outcome should next be recorded."""
        return min(entry.not_before for entry in self._unrecorded.values()) if self._unrecorded else math.inf

    async def record(self, control: Control) -> None:
        """One round trip. What a broken connection leaves in doubt is sent again, and then refused if it had landed."""
        now = time.monotonic()
        due = [entry for entry in self._unrecorded.values() if entry.not_before <= now]
        batch = [entry for entry in due if not entry.alone][:_BATCH] or due[:1]
        try:
            await control.record((entry.attempt, entry.outcome) for entry in batch)
        except QueryError as error:
            if len(batch) == 1:
                self._refused(batch[0], error)
            for entry in batch:
                entry.alone = True
        else:
            for entry in batch:
                del self._unrecorded[entry.attempt.token]

    def _refused(self, entry: _Unrecorded, error: QueryError) -> None:
        attempt, outcome, now = entry.attempt, entry.outcome, time.monotonic()
        if error.sqlstate == _STALE_TOKEN:
            del self._unrecorded[attempt.token]
            self._log.info(f"{_title(attempt)} had already been settled in the database", run_id=attempt.run_id)
        elif error.sqlstate == _UNTRANSLATABLE and not f"{outcome.output}{outcome.error}".isascii():
            # The database's encoding is not UTF8, and lacks some character.
            outcome.output, outcome.error = outcome.output and _ascii(outcome.output), _ascii(outcome.error)
        elif not error.passing and entry.first_refused and now > entry.first_refused + self._settings.lease:
            del self._unrecorded[attempt.token]
            self._log.error(f"cannot record {_title(attempt)}, so it counts as lost: {error}", run_id=attempt.run_id)
        else:
            entry.first_refused, entry.not_before = entry.first_refused or now, now + self._settings.heartbeat
            self._log.warning(f"cannot record {_title(attempt)} yet: {error}", run_id=attempt.run_id)

    async def _await_work(self, attempt: Attempt, work: Work) -> None:
        try:
            outcome = await work()
        except RecurringError as error:
            outcome = Outcome(Ending.FAILED, error=error.message)
        except Exception as error:
            # One odd run must not take the agent, and with it every other job, down.
            outcome = Outcome(Ending.FAILED, storable(traceback.format_exc()), storable(f"the agent failed: {error!r}"))
        self.end(attempt, outcome)

    def _check_leases(self) -> None:
        deadlines = [attempt.work_until for attempt in self.running if attempt.may_work()]
        self._lease_timer = self._loop.call_at(min(deadlines), self._check_leases) if deadlines else None

    def _report(self, attempt: Attempt, outcome: Outcome, seconds: float) -> None:
        level, verb = _REPORTS[outcome.ending]
        fields = {
            "run_id": attempt.run_id,
            "attempt": attempt.number,
            "job": attempt.job or None,
            "outcome": verb.removeprefix("was "),
            "seconds": round(seconds, 4),
        }
        message = f"{_title(attempt)} {verb} after {seconds:.3f} s"
        if outcome.error:
            fields["error"] = error = outcome.error.partition("\n")[0][:500]
            message += f": {error}"
        self._log.write(level, message, fields)


def _title(attempt: Attempt) -> str:
    title = f"run {attempt.run_id} of {attempt.job}" if attempt.job else f"run {attempt.run_id}"
    return title if attempt.number == 1 else f"{title} (attempt {attempt.number})"


def _ascii(text: str) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode())
