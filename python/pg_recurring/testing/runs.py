"""A Run for calling a handler directly."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from uuid import uuid4
from zoneinfo import ZoneInfo

from pg_recurring.base import framework, jsontext
from pg_recurring.base.errors import RecurringError
from pg_recurring.run import Run


def make_run(
    args: Any = None,
    *,
    connection: Any = None,
    scheduled_for: datetime | None = None,
    time_zone: str | ZoneInfo = "UTC",
    attempt: int = 1,
    run_id: int = 1,
    job: str | None = None,
    handler: str = "test",
    queue: str = "default",
    timeout: timedelta | None = None,
    previous_scheduled_for: datetime | None = None,
    last_succeeded_for: datetime | None = None,
    last_result: Any = None,
    upstream_results: dict[str, Any] | None = None,
) -> Run:
    """A Run that no database knows. `args` go through JSON, as they would in a real run.

    `connection` is the test's, in any form that `InlineAgent` takes. Only a handler that uses `run.connection` or
    `run.connect()` needs it. `scheduled_for` is by default now.
    """
    instant = aware("scheduled_for", scheduled_for or datetime.now(timezone.utc))
    claim = {"run_id": run_id, "attempt": attempt, "transactional": False}
    session = None
    if connection is not None:
        from pg_recurring.testing.database import Sandbox

        session = Sandbox(connection).session(claim)
    run = Run(
        run_id=run_id,
        attempt=attempt,
        token=uuid4(),
        job_id=None if job is None else 1,
        job=job,
        handler=handler,
        args=jsontext.loads_for_programs(jsontext.dumps(args, jsontext.plain)),
        scheduled_for=instant.astimezone(timezone.utc),
        scheduled_local=instant.astimezone(_zone(str(time_zone))).replace(tzinfo=None),
        time_zone=str(time_zone),
        owner="test",
        queue=queue,
        timeout=timeout,
        _connections=session,
    )
    # These are cached properties, which would otherwise ask the database.
    vars(run).update(
        previous_scheduled_for=previous_scheduled_for,
        last_succeeded_for=last_succeeded_for,
        last_result=last_result,
        upstream_results=upstream_results or {},
    )
    return run


def aware(name: str, instant: datetime) -> datetime:
    instant = framework.current.aware(instant)
    if instant.tzinfo is None:
        raise RecurringError(f"{name} has no time zone: {instant}", "Give an aware datetime.")
    return instant


def _zone(name: str) -> tzinfo | None:
    return datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else ZoneInfo(name)
