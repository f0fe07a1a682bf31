"""All that the agent's loop knows about running SQL jobs."""

from __future__ import annotations

from collections.abc import Callable

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.connection import literal, text
from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.backends import Backends
from pg_recurring.agent.sql.batch import SqlBatch
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.stepwise import StepwiseWork
from pg_recurring.agent.sql.work import Services

# In seconds: how long before SQL falls due its connections are opened, and the least time that makes this worth trying.
_CONNECT_AHEAD, _TOO_LATE_TO_CONNECT = 1, 0.05


class SqlRunner:
    """Runs one database's SQL attempts on a pool of connections, and keeps those that were claimed ahead.

    It adds each attempt to `active` when its work starts, and ends it there. It calls `wake` when it has handed an
    attempt back, which the loop must then record, and when it wants the control connection.
    """

    def __init__(self, active: ActiveAttempts, settings: Settings, wake: Callable[[], None]) -> None:
        self._active = active
        self._settings = settings
        self._wake = wake
        self._pool = Pool()
        self._backends = Backends(wake)
        self._services = Services(active, self._pool, self._backends, settings)
        self._prefetch = Prefetch(settings.concurrency, self._hand_back)
        self._slots = 0
        """How many slots may be filled from the prefetch. One that has been left empty is the loop's to claim for."""
        self._stopping = False
        self._look_ahead: float | None = None

    def connected(self, dsn: str, *, behind_pooler: bool) -> None:
        """The loop has connected. Jobs must run on the server that they are claimed from, which `dsn` names."""
        self._pool.point_at(dsn, behind_pooler=behind_pooler)

    def limit(self) -> int | None:
        """While the server refuses more connections: how many attempts can start on those that are open."""
        return self._pool.limit()

    def spare_wanted(self) -> int:
        """How many runs to claim ahead, given that more are waiting: the `spare` of `claim`."""
        wanted = self._prefetch.wanted()
        return wanted if wanted and self._pool.limit() is None else 0

    def held(self) -> list[Attempt]:
        """The attempts that were claimed ahead and have not begun."""
        return self._prefetch.held()

    def start(self, attempt: Attempt, *, with_prefetched: bool = False) -> None:
        """Start an attempt for which there is room."""
        self._active.add(attempt)
        if attempt.details is None:
            SqlBatch(attempt, self._services, self._prefetch).start(with_prefetched=with_prefetched)
        else:
            self._active.follow(attempt, StepwiseWork(attempt, self._services).run)

    def keep_spare(self, attempts: list[Attempt], *, got_all: bool) -> None:
        """Call this after each claim, once the attempts for which there was room have started."""
        if not got_all:
            self._prefetch.ran_dry()
        self._prefetch.put(attempts)
        self._slots = self._settings.concurrency
        self._start_prefetched()

    def work_ended(self, outcome: Outcome) -> None:
        """Call this when any attempt has ended, a handler's too: it leaves room for one that was claimed ahead."""
        if outcome.ending is Ending.UNSTARTED:
            self._prefetch.hand_back_all()
        self._start_prefetched()

    def ticked(self, next_wake: float) -> None:
        """Call this after each tick, with the seconds until the next, so that connections are open in time."""
        if next_wake > _TOO_LATE_TO_CONNECT and not self._pool.busy:
            self._look_ahead = next_wake + _CONNECT_AHEAD

    @property
    def wants_control(self) -> bool:
        return bool(self._backends.requests) or self._look_ahead is not None

    async def use_control(self, control: Control) -> None:
        """Make one short call on the control connection."""
        if self._backends.requests:
            await self._backends.serve(control)
            return
        within, self._look_ahead = self._look_ahead, None
        queues = ", ".join(map(literal, self._settings.queues))
        arguments = f"'{within:.3f} seconds', {f'ARRAY[{queues}]' if queues else 'NULL'}"
        *_, coming = await control.call(
            f"SELECT extract(epoch FROM due_in), runs FROM recurring.upcoming_sql({arguments})"
        )
        if due_in := text(coming):
            count = min(int(text(coming, 0, 1)), self._settings.concurrency)
            self._pool.prepare(count, delay=float(due_in) - _CONNECT_AHEAD)

    def stop_claiming(self) -> None:
        """Hand back what was claimed ahead, now and from now on."""
        self._stopping = True
        self._prefetch.hand_back_all()

    def close(self) -> None:
        self._pool.close()

    def _start_prefetched(self) -> None:
        if self._stopping:
            self._prefetch.hand_back_all()
        while len(self._active.running) < self._slots and self._prefetch:
            self.start(self._prefetch.take(), with_prefetched=True)
        self._slots = min(self._slots, len(self._active.running))

    def _hand_back(self, attempt: Attempt) -> None:
        self._active.hand_back(attempt)
        self._wake()
