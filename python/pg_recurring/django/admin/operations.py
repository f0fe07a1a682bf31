"""What staff can do to a job or a run. Each is an action of the list, and a button on the row's own page."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pg_recurring.base.errors import WrongState
from pg_recurring.client import Client
from pg_recurring.django.models import Run


@dataclass(frozen=True)
class Operation:
    name: str
    label: str
    permission: str
    applies_to: Callable[[Any], bool]
    perform: Callable[[Client, Any], object]
    done: str
    """The entry in the admin's log. `{}` stands for what `perform` returns."""


def _cancel(client: Client, run: Run) -> None:
    # A run that has failed since the page was drawn is not dismissed unseen.
    if not client.cancel(run.run_id, dismiss=run.state == "failed"):
        raise WrongState("it has already finished")


FOR_JOBS = (
    Operation("run", "Run now", "run_job", lambda job: True, lambda db, job: db.run_now(job.name), "Enqueued run {}"),
    Operation("pause", "Pause", "pause_job", lambda job: not job.paused, lambda db, job: db.pause(job.name), "Paused"),
    Operation("resume", "Resume", "pause_job", lambda job: job.paused, lambda db, job: db.resume(job.name), "Resumed"),
)
FOR_RUNS = (
    Operation(
        "retry",
        "Retry",
        "retry_run",
        lambda run: run.state in ("failed", "cancelled") and run.retried_as is None,
        lambda db, run: db.retry(run.run_id),
        "Retried as run {}",
    ),
    Operation("cancel", "Cancel", "cancel_run", lambda run: run.finished_at is None, _cancel, "Cancelled"),
    Operation(
        "dismiss",
        "Dismiss failure",
        "cancel_run",
        lambda run: run.state == "failed" and run.unresolved,
        _cancel,
        "Dismissed its failure",
    ),
)
