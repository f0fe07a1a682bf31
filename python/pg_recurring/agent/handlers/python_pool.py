"""The warm Python workers of one database."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from pg_recurring.agent.attempt import Attempt, Outcome
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.handlers.child import Supervision
from pg_recurring.agent.handlers.launch import Environments
from pg_recurring.agent.handlers.python_worker import PythonWorker, may_reuse
from pg_recurring.agent.handlers.waiting_line import WaitingLine
from pg_recurring.agent.log import Log
from pg_recurring.config.model import Handler

# A worker retires after this many idle seconds, so that an idle agent stays small.
IDLE_SECONDS = 300
# It also retires at this age, or after this many attempts, which bounds what a handler can leak.
LIFETIME_SECONDS = 3600
MOST_ATTEMPTS = 10_000


@dataclass(slots=True)
class _Idle:
    worker: PythonWorker
    kind: Hashable
    since: float


class PythonPool:
    """Starts workers on demand, and keeps at most `size` of them."""

    def __init__(
        self, target: Target, environments: Environments, size: int, supervision: Supervision, log: Log
    ) -> None:
        self._target = target
        self._environments = environments
        self._size = size
        self._supervision = supervision
        self._log = log
        self._idle: list[_Idle] = []
        """The longest idle comes first."""
        self._busy = 0
        self._lines: defaultdict[Hashable, WaitingLine] = defaultdict(WaitingLine)
        self._retiring: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._reloaded_at = 0.0
        self._reported: set[str | None] = set()

    async def run(self, attempt: Attempt, handler: Handler) -> Outcome:
        """Raises OSError or ValueError if no worker could be started."""
        # Handlers share a worker only if each would have started the very same process.
        env = tuple(handler.env.items())
        kind = (self._target.dsn, env, handler.cwd, handler.import_path, may_reuse(handler))
        line = self._lines[kind]
        worker = self._take(kind)
        if not worker and may_reuse(handler) and line.is_worth_joining(attempt):
            worker = await line.wait(attempt)
            if not attempt.may_work():
                if worker:
                    line.withdraw(worker)
                    self._keep(worker, kind)
                return attempt.stopped_outcome(started=False)
        worker = worker or self._start(attempt, handler)
        self._busy += 1
        line.began(worker)
        try:
            outcome = await worker.run(attempt, handler)
        except BaseException:
            worker.close()
            raise
        finally:
            self._busy -= 1
            line.ended(worker)
        if worker.reusable and not worker.exited.done():
            self._keep(worker, kind)
        else:
            worker.close()
            self._report_leftover(worker, handler)
        return outcome

    def retire_idle(self) -> None:
        while self._idle:
            self._retire(self._idle.pop().worker)

    def reload(self) -> None:
        """Retire every worker: the idle ones now, and the busy ones after their attempt."""
        self._reloaded_at = time.monotonic()
        self.retire_idle()

    async def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self.retire_idle()
        await asyncio.gather(*self._retiring)

    def _take(self, kind: Hashable) -> PythonWorker | None:
        """The worker that was used last, so that the others can reach their idle time."""
        for position in reversed(range(len(self._idle))):
            if self._idle[position].kind == kind:
                return self._idle.pop(position).worker
        return None

    def _start(self, attempt: Attempt, handler: Handler) -> PythonWorker:
        if self._idle and len(self._idle) + self._busy >= self._size:
            self._retire(self._idle.pop(0).worker)
        env = self._environments.environment(handler)
        worker = PythonWorker(attempt, handler, env, self._target.dsn, self._supervision)
        worker.exited.add_done_callback(lambda _: self._forget_if_idle(worker))
        return worker

    def _forget_if_idle(self, exited: PythonWorker) -> None:
        for idle in [idle for idle in self._idle if idle.worker is exited]:
            self._idle.remove(idle)
            exited.close()

    def _keep(self, worker: PythonWorker, kind: Hashable) -> None:
        now = time.monotonic()
        if worker.attempts >= MOST_ATTEMPTS or worker.started_at < max(self._reloaded_at, now - LIFETIME_SECONDS):
            self._retire(worker)
        elif not self._lines[kind].offer(worker):
            self._idle.append(_Idle(worker, kind, now))
            if not self._idle_timer:
                self._retire_unused()

    def _retire_unused(self) -> None:
        self._idle_timer = None
        while self._idle and not self._idle_timer:
            if (wait := self._idle[0].since + IDLE_SECONDS - time.monotonic()) > 0:
                self._idle_timer = asyncio.get_running_loop().call_later(wait, self._retire_unused)
            else:
                self._retire(self._idle.pop(0).worker)

    def _retire(self, worker: PythonWorker) -> None:
        task = asyncio.create_task(worker.retire())
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)
        task.add_done_callback(lambda _: worker.close())

    def _report_leftover(self, worker: PythonWorker, handler: Handler) -> None:
        """Once for each function, so that a user can find out why it is never warm."""
        if worker.leftover and handler.python not in self._reported:
            self._reported.add(handler.python)
            self._log.info(f"{handler.python} left {worker.leftover} running, so its worker is not used again")
