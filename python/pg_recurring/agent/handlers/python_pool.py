"""The agent's Python workers, which are kept warm between attempts."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Hashable
from weakref import WeakValueDictionary

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Environments
from pg_recurring.agent.handlers.python_kind import CORES, WorkerKind
from pg_recurring.agent.handlers.python_worker import PythonWorker
from pg_recurring.agent.log import Log
from pg_recurring.agent.settings import Settings
from pg_recurring.config.model import Handler

# A worker retires after this many idle seconds, so that an idle agent stays small.
IDLE_SECONDS = 300
_IMPORTS_AT_ONCE = 2 * CORES


class PythonPool:
    """Starts workers on demand, and keeps at most --concurrency of them."""

    def __init__(self, settings: Settings, keeper: Keeper, log: Log) -> None:
        self._settings = settings
        self._keeper = keeper
        self._log = log
        self._idle: dict[PythonWorker, float] = {}
        """When each is to retire. The longest idle comes first."""
        self._busy: set[PythonWorker] = set()
        self._kinds: WeakValueDictionary[Hashable, WorkerKind] = WeakValueDictionary()
        self._retiring: dict[PythonWorker, asyncio.Task[int | None]] = {}
        self._imports: dict[str | None, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_IMPORTS_AT_ONCE))
        self._timer: asyncio.TimerHandle | None = None
        self._reported: set[str] = set()

    async def take(self, attempt: Attempt, handler: Handler, environments: Environments) -> PythonWorker:
        """The worker that was used last, so that the others can reach their idle time.

        Raises Stopped while it waits for one, and OSError or ValueError if none could be started.
        """
        # Handlers use one worker only if each would have started the very same process.
        shared = (handler.python, handler.around) if handler.concurrency > 1 else None
        key = (
            environments.dsn,
            tuple(handler.env.items()),
            handler.cwd,
            handler.import_path,
            handler.may_reuse,
            shared,
        )
        kind = self._kinds.setdefault(key, WorkerKind())
        until = kind.worth_waiting_until() if handler.may_reuse and not shared else 0
        while not (worker := self._take_idle(kind)) and time.monotonic() < until and len(kind.busy) >= CORES:
            await attempt.unless_stopped(kind.wait(until))
        worker = worker or self._start(kind, attempt, handler, environments)
        self._busy.add(worker)
        kind.busy[worker] = time.monotonic()
        return worker

    def give_back(self, worker: PythonWorker) -> None:
        self._busy.remove(worker)
        worker.kind.done(worker)
        worker.leave_attempt()
        if worker.retired_for and worker.retired_for not in self._reported:
            # Once, so that a user can find out why a function's worker is never warm.
            self._reported.add(worker.retired_for)
            self._log.info(f"{worker.retired_for}, so its worker is not used again")
        if worker.is_busy:
            worker.kill()
        elif worker.is_worn:
            self._retire(worker)
        else:
            self._idle[worker] = time.monotonic() + IDLE_SECONDS
            if not self._timer:
                self._retire_unused()

    def retire_idle(self, of: Environments | None = None) -> None:
        """Those of one database, or all."""
        for worker in [worker for worker in self._idle if of in (None, worker.environments)]:
            self._retire(worker)

    def keep_idle(self, count: int) -> int:
        """Retire all idle workers but that many. Returns how many are left."""
        while len(self._idle) > max(0, count):
            self._retire(next(iter(self._idle)))
        return len(self._idle)

    def retire_all(self) -> None:
        """The idle ones now, and the busy ones after their attempts."""
        for worker in self._busy:
            worker.retires_at = 0
        self.retire_idle()

    async def close(self, within: float) -> None:
        self.retire_idle()
        if self._retiring:
            await asyncio.wait(self._retiring.values(), timeout=within)
        for worker in self._retiring:
            worker.kill()

    def _take_idle(self, kind: WorkerKind) -> PythonWorker | None:
        for worker in reversed(self._idle):
            if worker.kind is kind and not worker.spent:
                del self._idle[worker]
                return worker
        return None

    def _start(self, kind: WorkerKind, attempt: Attempt, handler: Handler, environments: Environments) -> PythonWorker:
        self.keep_idle(self._settings.concurrency - len(self._busy) - 1)
        imports = self._imports[handler.python]
        worker = PythonWorker(kind, attempt, handler, environments, self._settings, self._keeper, imports)
        worker.exited.add_done_callback(lambda _: self._retire(worker) if worker in self._idle else None)
        return worker

    def _retire_unused(self) -> None:
        for worker in [worker for worker, until in self._idle.items() if until <= time.monotonic()]:
            self._retire(worker)
        next_at = next(iter(self._idle.values()), None)
        self._timer = asyncio.get_running_loop().call_at(next_at, self._retire_unused) if next_at else None

    def _retire(self, worker: PythonWorker) -> None:
        self._idle.pop(worker, None)
        self._retiring[worker] = task = asyncio.create_task(worker.end())
        task.add_done_callback(lambda _: self._retiring.pop(worker))
