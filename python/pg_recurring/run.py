"""What a Python handler is called with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from pg_recurring.base import jsontext
from pg_recurring.base.errors import RecurringError

if TYPE_CHECKING:
    import psycopg

    from pg_recurring.client import Client

in_worker = False
"""Whether this process is a Python worker. It imports the application again, but must start no agent of its own."""
database_class = "pg_recurring.agent.handlers.worker.database:Database"
"""What manages the connections of this process's workers. Installing the Django app puts its own class here."""


class Connections(Protocol):
    """Where a run gets its connections from: a worker, or a test."""

    @property
    def connection(self) -> psycopg.Connection[Any]: ...

    @property
    def async_connection(self) -> psycopg.AsyncConnection[Any]: ...

    def connect(self, **options: Any) -> psycopg.Connection[Any]: ...

    def for_lookups(self) -> psycopg.Connection[Any]: ...


@dataclass(frozen=True)
class Run:
    """One attempt at a run. The fields are the columns of `recurring.claim`."""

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
    _connections: Connections | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_claim(cls, row: Mapping[str, Any], connections: Connections) -> Run:
        """From the JSON that the agent sends to a worker."""
        return cls(
            **{name: row[name] for name in ("run_id", "attempt", "job_id", "handler", "time_zone", "owner", "queue")},
            token=UUID(row["token"]),
            job=row["job"] or None,
            args=jsontext.loads_for_programs(row["args"] or "null"),
            scheduled_for=datetime.fromisoformat(row["scheduled_for"]).replace(tzinfo=timezone.utc),
            scheduled_local=datetime.fromisoformat(row["scheduled_local"]),
            timeout=None if row["timeout"] is None else timedelta(seconds=row["timeout"]),
            transactional=row["transactional"],
            _connections=connections,
        )

    @property
    def connection(self) -> psycopg.Connection[Any]:
        """The worker's own connection to the agent's database, clean for this attempt. Do not keep it for later.

        In a transactional job, what is written here commits with the success record. Otherwise it is in autocommit.
        """
        return self._database.connection

    @property
    def async_connection(self) -> psycopg.AsyncConnection[Any]:
        """The same for `async def` handlers. In a shared worker it is taken from a pool at its first statement."""
        return self._database.async_connection

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        """A new connection to the agent's database, as the agent's role. `options` go to `psycopg.connect`.

        It belongs to this attempt: `recurring.run_id()` and its like work on it, and it is closed with the attempt.
        As usual in psycopg, `with run.connect() as conn:` commits at the end of the block.
        """
        return self._database.connect(**options)

    @cached_property
    def previous_scheduled_for(self) -> datetime | None:
        """The schedule's occurrence before this one, in UTC; in a pipeline, the first job's. None if there is none."""
        previous = self._client().previous_scheduled_for(self.run_id)
        return previous and previous.astimezone(timezone.utc)

    @cached_property
    def last_succeeded_for(self) -> datetime | None:
        """The latest earlier occurrence for which the job has succeeded, in UTC. None if there is none."""
        succeeded = self._client().last_succeeded_for(self.run_id)
        return succeeded and succeeded.astimezone(timezone.utc)

    @cached_property
    def last_result(self) -> Any:
        """What the job's last successful run returned, leaving out backfills. None if there is no such run."""
        return self.job and self._client().last_result(self.job)

    @cached_property
    def upstream_results(self) -> dict[str, Any]:
        """What the earlier steps of the pipeline returned for this `scheduled_for`, by job name."""
        return self._client().upstream_results(self.run_id)

    @property
    def _database(self) -> Connections:
        if self._connections is None:
            raise RecurringError("this Run has no database", "In a test, write make_run(connection=...).")
        return self._connections

    def _client(self) -> Client:
        from pg_recurring.client import Client

        return Client(self._database.for_lookups())
