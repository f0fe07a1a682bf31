"""Starting and stopping runs."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pg_recurring.base.options import Interval, RunOptions, check_names
from pg_recurring.client.calls import call
from pg_recurring.client.statements import Statement, function

if TYPE_CHECKING:
    from typing_extensions import Unpack


class RunCalls:
    @call
    def run_now(self, name: str, args: Any = None, *, owner: str | None = None) -> Statement[int]:
        """One extra run of a job; returns the run's id."""
        return function("run_now", name=name, args=args, owner=owner).value(int)

    @call
    def enqueue(
        self,
        sql: str | None = None,
        *,
        handler: str | None = None,
        args: Any = None,
        run_at: datetime | None = None,
        key: str | None = None,
        owner: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Statement[int]:
        """A run with no job; returns its id. A key that is on record returns the existing run."""
        check_names(options, RunOptions)
        return function(
            "enqueue", sql=sql, handler=handler, args=args, run_at=run_at, key=key, owner=owner, **options
        ).value(int)

    @call
    def backfill(
        self, name: str, since: datetime, until: datetime, *, rerun: bool = False, owner: str | None = None
    ) -> Statement[int]:
        """Enqueue a job's past occurrences in that closed range; returns how many."""
        return function("backfill", name=name, since=since, until=until, rerun=rerun, owner=owner).value(int)

    @call
    def cancel(self, run_id: int) -> Statement[bool]:
        """Cancel a waiting run, have a running one stopped, or dismiss a failed one. False if it was too late."""
        return function("cancel", run_id=run_id).value(bool)

    @call
    def retry(self, run_id: int) -> Statement[int]:
        """A new run for a failed or cancelled one; returns its id, the same on a second call."""
        return function("retry", run_id=run_id).value(int)

    @call
    def prune(
        self,
        older_than: Interval | None = None,
        keep_rows: int | None = None,
        *,
        owner: str | None = None,
        jobs: Iterable[str] | None = None,
    ) -> Statement[int]:
        """Remove old history, or only that of `jobs`; returns how many rows went."""
        return function("prune", older_than=older_than, keep_rows=keep_rows, owner=owner, jobs=jobs).value(int)
