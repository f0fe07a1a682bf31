"""Starting and stopping runs."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from pg_recurring.client.calls import Calls, Interval, as_json


class RunCalls(Calls):
    def run_now(self, name: str, args: Any = None, *, owner: str | None = None) -> int:
        """One extra run of a job; returns the run's id."""
        return int(self._value("run_now", name=name, args=as_json("args", args), owner=owner))

    def enqueue(
        self,
        sql: str | None = None,
        *,
        handler: str | None = None,
        args: Any = None,
        run_at: datetime | None = None,
        key: str | None = None,
        queue: str | None = None,
        priority: int | None = None,
        max_attempts: int | None = None,
        retry_delay: Interval | None = None,
        timeout: Interval | None = None,
        rerun_lost: bool | None = None,
        transactional: bool | None = None,
        owner: str | None = None,
    ) -> int:
        """A run with no job; returns its id. A key that is on record returns the existing run."""
        run_id: int = self._value(
            "enqueue",
            sql=sql,
            handler=handler,
            args=as_json("args", args),
            run_at=run_at,
            key=key,
            queue=queue,
            priority=priority,
            max_attempts=max_attempts,
            retry_delay=retry_delay,
            timeout=timeout,
            rerun_lost=rerun_lost,
            transactional=transactional,
            owner=owner,
        )
        return run_id

    def backfill(
        self, name: str, since: datetime, until: datetime, *, rerun: bool = False, owner: str | None = None
    ) -> int:
        """Enqueue a job's past occurrences in that closed range; returns how many."""
        return int(self._value("backfill", name=name, since=since, until=until, rerun=rerun, owner=owner))

    def cancel(self, run_id: int) -> bool:
        """Cancel a waiting run, have a running one stopped, or dismiss a failed one. False if it was too late."""
        return bool(self._value("cancel", run_id=run_id))

    def retry(self, run_id: int) -> int:
        """A new run for a failed or cancelled one; returns its id, the same on a second call."""
        return int(self._value("retry", run_id=run_id))

    def prune(
        self, older_than: Interval | None = None, keep_rows: int | None = None, *, owner: str | None = None
    ) -> int:
        """Remove old history; returns how many rows went."""
        return int(self._value("prune", older_than=older_than, keep_rows=keep_rows, owner=owner))
