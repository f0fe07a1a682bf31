"""The attempts that the agent holds in one database, from their claim until the database knows how they ended."""

from __future__ import annotations

import asyncio
import time

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.calls import BATCH, Status, output_call
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.log import Log
from pg_recurring.agent.outbox import Outbox
from pg_recurring.agent.outcome import Ending, Outcome, Stop
from pg_recurring.agent.run_log import RunLog
from pg_recurring.agent.settings import Settings


class ActiveAttempts:
    """Leases are kept by a timer, whatever the control connection is doing."""

    def __init__(self, settings: Settings, keeper: Keeper, log: Log) -> None:
        self._settings = settings
        self._keeper = keeper
        self._lease_timer: asyncio.TimerHandle | None = None
        self._output_due: list[Attempt] = []
        self.log = RunLog(log, forward_output=settings.forward_output)
        self.outbox = Outbox(settings, log)
        self.running: set[Attempt] = set()

    def __len__(self) -> int:
        return len(self.running) + len(self.outbox)

    def add(self, attempt: Attempt) -> None:
        """Its slot must then call `end` or `hand_back`."""
        self.running.add(attempt)
        self.log.follow(attempt)
        # Later claims and renewals only have later deadlines, so one timer is enough.
        if self._lease_timer is None:
            self._lease_timer = asyncio.get_running_loop().call_at(attempt.work_until, self._check_leases)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        self.running.remove(attempt)
        attempt.stop_clock()
        if outcome.output or outcome.ending is not Ending.EXECUTED:
            self.outbox.put(attempt, outcome)
        self.log.ended(attempt, outcome)

    def hand_back(self, attempt: Attempt) -> None:
        """For an attempt that a batch did not reach. That is no news for the log."""
        self.running.remove(attempt)
        self.log.unfollow(attempt)
        self.outbox.put(attempt, Outcome(Ending.UNSTARTED))

    def stop_all(self, reason: Stop) -> None:
        for attempt in self.running:
            attempt.stop(reason)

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
                self._keeper.renew(attempt)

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

    def _check_leases(self) -> None:
        deadlines = [attempt.work_until for attempt in self.running if attempt.may_work()]
        loop = asyncio.get_running_loop()
        self._lease_timer = loop.call_at(min(deadlines), self._check_leases) if deadlines else None
