"""Starting and stopping runs."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pg_recurring.base.errors import InvalidValue
from pg_recurring.base.options import QUEUE_LIMITS, Interval, RunOptions, check_names
from pg_recurring.base.tracing import current_traceparent
from pg_recurring.client.calls import call
from pg_recurring.client.statements import NULL, Statement, function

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
        on_conflict: Literal["keep", "replace"] | None = None,
        traceparent: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Statement[int]:
        """A run with no job; returns its id.

        If a run has this `key`, it is that run's. on_conflict="replace" instead leaves one run to come with the new
        values: the one that waits, or else a new one.
        """
        check_names(options, RunOptions)
        action = {
            "sql": sql,
            "handler": handler,
            "args": args,
            "traceparent": traceparent or current_traceparent(),
            **options,
        }
        return function("enqueue", **action, run_at=run_at, key=key, owner=owner, on_conflict=on_conflict).value(int)

    @call
    def find_run(self, key: str, *, owner: str | None = None) -> Statement[int | None]:
        """The id of the run that has this key, or None if the key is free."""
        return function("find_run", key=key, owner=owner).optional(int)

    @call
    def cancel_key(self, key: str, *, owner: str | None = None) -> Statement[bool]:
        """Cancel the run that has this key, and free the key. False if there is none, or it has finished."""
        return function("cancel_key", key=key, owner=owner).value(bool)

    @call
    def backfill(
        self, name: str, since: datetime, until: datetime, *, rerun: bool = False, owner: str | None = None
    ) -> Statement[int]:
        """Enqueue a job's past occurrences in that closed range; returns how many."""
        return function("backfill", name=name, since=since, until=until, rerun=rerun, owner=owner).value(int)

    @call
    def cancel(self, run_id: int, *, dismiss: bool | None = None) -> Statement[bool]:
        """Cancel a waiting run, have a running one stopped, or dismiss a failed one. False if it was too late."""
        return function("cancel", run_id=run_id, dismiss=dismiss).value(bool)

    @call
    def retry(self, run_id: int) -> Statement[int]:
        """A new run for a failed or cancelled one; returns its id, the same on a second call."""
        return function("retry", run_id=run_id).value(int)

    @call
    def set_queue(
        self,
        name: str,
        max_running: int | None = None,
        paused: bool | None = None,
        *,
        owner: str | None = None,
        no_limit: bool = False,
        max_rate: int | None = None,
        per: Interval | None = None,
    ) -> Statement[None]:
        """Limit or pause a queue. What is left out stays as it is, and `no_limit` removes the limits."""
        given = {"max_running": max_running, "max_rate": max_rate, "per": per, "paused": paused}
        for limit in QUEUE_LIMITS if no_limit else ():
            if given[limit] is not None:
                raise InvalidValue(f"give {limit} or no_limit, not both")
            given[limit] = NULL
        return function("set_queue", name=name, **given, owner=owner).nothing()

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
