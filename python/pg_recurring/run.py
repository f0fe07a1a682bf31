"""What a Python handler is called with."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any
from uuid import UUID

if TYPE_CHECKING:
    import psycopg

current: Run | None = None
"""The run that this process was started for, if it is a handler's."""


@dataclass(frozen=True)
class Run:
    """One attempt at a run: the columns of `recurring.claim`."""

    run_id: int
    attempt: int
    token: UUID = field(repr=False)
    job_id: int | None
    job: str | None
    handler: str
    args: Any
    scheduled_for: datetime
    """In UTC."""
    scheduled_local: datetime
    """The wall-clock time in `time_zone`, with no tzinfo."""
    time_zone: str
    owner: str
    queue: str
    timeout: timedelta | None
    sql: None = field(default=None, repr=False)
    transactional: bool = field(default=False, repr=False)
    _dsn: str = field(default="", repr=False)

    @classmethod
    def from_claim(cls, row: Mapping[str, Any], dsn: str) -> Run:
        return cls(
            **{name: row[name] for name in ("run_id", "attempt", "job_id", "handler", "time_zone", "owner", "queue")},
            token=UUID(row["token"]),
            job=row["job"] or None,
            args=json.loads(row["args"] or "null"),
            scheduled_for=datetime.fromisoformat(row["scheduled_for"]).replace(tzinfo=timezone.utc),
            scheduled_local=datetime.fromisoformat(row["scheduled_local"]),
            timeout=None if row["timeout"] is None else timedelta(seconds=row["timeout"]),
            _dsn=dsn,
        )

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """A new connection to the agent's database, as the agent's role. `options` go to `psycopg.connect`.

        It belongs to this attempt: `recurring.run_id()` and its like work on it, and it is ended before a rerun.
        As usual in psycopg, `with run.connect() as conn:` commits at the end of the block.
        """
        from pg_recurring.base.connection import connect

        name = f"pg_recurring run {self.run_id}/{self.attempt}"
        return connect(self._dsn, **({"autocommit": False, "application_name": name} | options))
