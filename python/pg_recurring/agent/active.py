"""The attempts that a loop holds, from their start until the database knows how they ended."""

from __future__ import annotations

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable

from pg_recurring.agent.attempt import Attempt, Ending, Outcome, Stop
from pg_recurring.agent.db.calls import BATCH, Status, output_call
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.log import Log
from pg_recurring.agent.outbox import Outbox
from pg_recurring.agent.output import storable
from pg_recurring.agent.run_log import Forwarder, log_outcome
from pg_recurring.agent.settings import Settings
from pg_recurring.base.errors import RecurringError

Work = Callable[[], Awaitable[Outcome]]


class ActiveAttempts:
    """Timeouts and leases are kept by timers, whatever the control connection is doing."""

    def __init__(self, settings: Settings, log: Log, on_ended: Callable[[Outcome], None]) -> None:
        self._settings = settings
        self._log = log
        self._on_ended = on_ended
        self._loop = asyncio.get_running_loop()
        self._lease_timer: asyncio.TimerHandle | None = None
        self._timeouts: dict[Attempt, asyncio.TimerHandle] = {}
        self._forwarders: dict[Attempt, Forwarder] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._output_due: list[Attempt] = []
        self.outbox = Outbox(settings, log)
        self.running: dict[Attempt, float] = {}
        """When each was started."""

    def __len__(self) -> int:
        return len(self.running) + len(self.outbox)

    def __bool__(self) -> bool:
        return bool(self.running or self.outbox)

    @property
    def newest_start(self) -> float:
        """Of the running attempts; 0 if there are none."""
        return next(reversed(self.running.values()), 0)

    def add(self, attempt: Attempt) -> None:
        """Count the attempt as running. Its work must then call `end`, or be given to `follow`."""
        self.running[attempt] = time.monotonic()
        # It may have been handed back, and turned out to have begun.
        self.outbox.discard(attempt)
        if attempt.timeout is not None:
            self._timeouts[attempt] = self._loop.call_later(attempt.timeout, attempt.stop, Stop.TIMEOUT)
        # Later claims and renewals only have later deadlines, so one timer is enough.
        if self._lease_timer is None:
            self._lease_timer = self._loop.call_at(attempt.work_until, self._check_leases)
        if self._settings.forward_output:
            forwarder = self._forwarders[attempt] = Forwarder(self._log, attempt)
            attempt.output.on_add = forwarder.add

    def follow(self, attempt: Attempt, work: Work) -> None:
        task = self._loop.create_task(self._await_work(attempt, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        if timer := self._timeouts.pop(attempt, None):
            timer.cancel()
        if forwarder := self._forwarders.pop(attempt, None):
            forwarder.flush()
        if outcome.output or outcome.ending is not Ending.EXECUTED:
            self.outbox.put(attempt, outcome)
        log_outcome(self._log, attempt, outcome, time.monotonic() - self.running.pop(attempt))
        self._on_ended(outcome)

    def hand_back(self, attempt: Attempt) -> None:
        """Give back an attempt that was claimed, but never started or added."""
        self.outbox.put(attempt, Outcome(Ending.UNSTARTED))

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
        held = [*self.running, *self.outbox]
        work_until = time.monotonic() + self._settings.working_time
        revoked = await control.heartbeat(held)
        for attempt in held:
            # Check the old deadline first. If it passed during the call, the keeper may have killed the handler.
            attempt.may_work()
            if attempt.token in revoked:
                attempt.stop(Stop.REVOKED)
            elif attempt.stopped is not Stop.LEASE:
                attempt.work_until = work_until
                if attempt.on_renewal:
                    attempt.on_renewal()

    async def send_output(self, control: Control) -> bool:
        """Send what some of the running attempts have printed so far. Returns whether that ends the round."""
        due = self._output_due or [attempt for attempt in self.running if attempt.output.unsent]
        batch, self._output_due = [attempt for attempt in due[:BATCH] if attempt in self.running], due[BATCH:]
        if batch:
            for attempt in batch:
                attempt.output.unsent = False
            refusals = None
            try:
                refusals = await control.record([output_call(attempt) for attempt in batch])
            finally:
                for attempt in batch:
                    attempt.output.unsent |= refusals is None or attempt.token in refusals
            postponed = {token for token, refusal in refusals.items() if refusal.status is Status.POSTPONED}
            self._output_due += [attempt for attempt in batch if attempt.token in postponed]
        return not self._output_due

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
