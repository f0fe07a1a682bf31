"""All that the agent's loop knows about running SQL jobs."""

from __future__ import annotations

from collections.abc import Callable

from pg_recurring.agent.active import ActiveAttempts
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.db.pool import Pool
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.batch import SqlBatch
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.work import SqlWork


class SqlRunner:
    """Runs one database's SQL attempts on a pool of connections, and keeps those that were claimed ahead.

    It adds each attempt to `active` when its work starts, and ends it there. `wake` is called when it has handed an
    attempt back, which the loop must then record.
    """

    def __init__(self, active: ActiveAttempts, settings: Settings, wake: Callable[[], None]) -> None:
        self._active = active
        self._settings = settings
        self._wake = wake
        self._pool = Pool()
        self._prefetch = Prefetch(self._hand_back)
        self._stopping = False

    def connected(self, dsn: str, *, behind_pooler: bool) -> None:
        """The loop has connected. Jobs must run on the server that they are claimed from, which `dsn` names."""
        self._pool.point_at(dsn, behind_pooler=behind_pooler)

    def limit(self) -> int | None:
        """While the server refuses more connections: how many attempts can start on those that are open."""
        return self._pool.limit()

    @property
    def refused_until(self) -> float:
        """When the limit ends, on the monotonic clock."""
        return self._pool.refused_until

    def spare_wanted(self) -> int:
        """How many runs to claim ahead, given that more are waiting: the `spare` of `claim`."""
        return self._prefetch.wanted() if self._pool.limit() is None else 0

    def start(self, attempt: Attempt) -> None:
        """Start an attempt for which there is room."""
        self._active.add(attempt)
        SqlWork(attempt, self._active, self._pool, self._settings).start()

    def keep_spare(self, attempts: list[Attempt], *, got_all: bool) -> None:
        """Call this after each claim, once the attempts for which there was room have started."""
        if not got_all:
            self._prefetch.ran_dry()
        self._prefetch.put(attempts)
        self._start_prefetched()

    def work_ended(self, outcome: Outcome) -> None:
        """Call this when any attempt has ended, a handler's too: it leaves room for one that was claimed ahead."""
        if outcome.ending is Ending.EXECUTED:
            self._prefetch.job_ended()
        self._start_prefetched()

    def ticked(self, next_wake: float) -> None:
        """Call this after each tick, with the seconds until the next has work, so that a connection is ready."""
        self._pool.tend()

    def stop_claiming(self) -> None:
        """Hand back what was claimed ahead, now and from now on."""
        self._stopping = True
        self._prefetch.clear()

    def close(self) -> None:
        self._pool.close()

    def _start_prefetched(self) -> None:
        if self._stopping:
            self._prefetch.clear()
        slots = self._settings.concurrency
        while self._prefetch and len(self._active.running) < slots:
            attempt = self._prefetch.take()
            if attempt.may_work() and (conn := self._pool.take()):
                self._active.add(attempt)
                batch = SqlBatch(attempt, self._active, self._pool, self._settings)
                batch.start_with(conn, self._prefetch.take_share(slots), self._prefetch)
            else:
                self.start(attempt)

    def _hand_back(self, attempt: Attempt) -> None:
        self._active.hand_back(attempt)
        self._wake()
