"""The warm Python workers of one database."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass

from pg_recurring.agent.attempt import Attempt, Outcome
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.handlers.child import Supervision
from pg_recurring.agent.handlers.launch import Environments
from pg_recurring.agent.handlers.python_worker import PythonWorker
from pg_recurring.agent.handlers.request import Request, may_reuse
from pg_recurring.agent.handlers.waiting_line import WaitingLine, may_wait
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
        self._busy: dict[PythonWorker, asyncio.Task[Outcome]] = {}
        self._lines: dict[Hashable, WaitingLine] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._reloaded_at = 0.0
        self._reported: set[str | None] = set()

    async def run(self, attempt: Attempt, handler: Handler) -> Outcome:
        """Raises OSError or ValueError if no worker could be started. Cancelling it kills its worker's whole batch."""
        # Handlers share a worker only if each would have started the very same process.
        env = tuple(handler.env.items())
        kind = (self._target.dsn, env, handler.cwd, handler.import_path, may_reuse(handler))
        if kind not in self._lines:
            self._lines[kind] = WaitingLine(lambda: self._dispatch(kind))
        request = Request(attempt, handler)
        if may_wait(request):
            self._lines[kind].join(request)
        else:
            self._assign([request], self._take(kind), kind)
        try:
            return await request.outcome
        except asyncio.CancelledError:
            for worker, task in self._busy.items():
                if worker.has(request):
                    task.cancel()
            raise

    def retire_idle(self) -> None:
        while self._idle:
            self._retire(self._idle.pop().worker)

    def reload(self) -> None:
        """Retire every worker: the idle ones now, and the busy ones after their attempt."""
        self._reloaded_at = time.monotonic()
        for worker in self._busy:
            worker.cut_batch_short()
        self.retire_idle()

    async def close(self) -> None:
        await asyncio.gather(*self._busy.values(), return_exceptions=True)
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

    def _dispatch(self, kind: Hashable) -> None:
        line = self._lines[kind]
        while line.first() and ((worker := self._take(kind)) or line.needs_another_worker()):
            self._assign(line.take(worker), worker, kind)

    def _assign(self, batch: list[Request], worker: PythonWorker | None, kind: Hashable) -> None:
        try:
            self._supervision.keeper.start()
            worker = worker or self._start(batch[0], kind)
        except Exception as error:
            for request in batch:
                request.end(error)
            if worker:
                self._retire(worker)
            return
        self._lines[kind].began(worker)
        worker.begin(batch)
        self._busy[worker] = asyncio.create_task(worker.last_outcome())
        self._busy[worker].add_done_callback(lambda _: self._batch_ended(worker, kind))

    def _batch_ended(self, worker: PythonWorker, kind: Hashable) -> None:
        task = self._busy.pop(worker)
        self._lines[kind].ended(worker)
        if worker.reusable and not worker.exited.done():
            self._keep(worker, kind)
        else:
            worker.close()
            self._report_leftover(worker)
        if task.cancelled():
            worker.request.outcome.cancel()
        else:
            worker.request.end(task.exception() or task.result())
        self._dispatch(kind)

    def _start(self, request: Request, kind: Hashable) -> PythonWorker:
        if self._idle and len(self._idle) + len(self._busy) >= self._size:
            self._retire(self._idle.pop(0).worker)
        env = self._environments.environment(request.handler)
        worker = PythonWorker(request, env, self._target.dsn, self._supervision, self._lines[kind].rejoin)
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
        else:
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

    def _report_leftover(self, worker: PythonWorker) -> None:
        """Once for each function, so that a user can find out why it is never warm."""
        function = worker.request.handler.python
        if worker.leftover and function not in self._reported:
            self._reported.add(function)
            self._log.info(f"{function} left {worker.leftover} running, so its worker is not used again")
