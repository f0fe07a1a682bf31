"""The views, as the admin reads them. The models also give it their permissions. Programs use `Client`."""

from __future__ import annotations

from typing import Any, TypeVar

from django.db import models
from django.db.models.expressions import RawSQL

from pg_recurring.django import settings

Row = TypeVar("Row", bound="View")


def _text(label: str | None = None) -> Any:
    return models.TextField(label, null=True, blank=True)


def _time(label: str | None = None) -> Any:
    return models.DateTimeField(label, null=True, blank=True)


def _number(label: str | None = None) -> Any:
    return models.BigIntegerField(label, null=True, blank=True)


def _interval() -> Any:
    return models.DurationField(null=True, blank=True)


class _NoRows(models.Manager[Any]):
    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class View(models.Model):
    owner = _text()

    objects = _NoRows()
    """Empty, so that dumpdata writes nothing that loaddata could not put back."""

    class Meta:
        abstract = True
        managed = False
        base_manager_name = "objects"

    @classmethod
    def rows(cls: type[Row]) -> models.QuerySet[Row]:
        """Only the project's own: the role that installed pg_recurring can see every owner's."""
        return models.QuerySet(cls, using=settings.alias()).filter(owner=RawSQL("current_user", ()))


class Job(View):
    job_id = models.BigIntegerField(primary_key=True)
    name = _text()
    source = _text()
    state = _text()
    description = _text("schedule")
    next_run_at = _time("next run")
    last_run_at = _time("last run")
    last_state = _text()
    paused = models.BooleanField()
    paused_until = _time()
    schedule = _text()
    sql = _text("SQL")
    handler = _text("task")
    args = _text("arguments")
    """JSON as text, which keeps every digit."""
    time_zone = _text()
    start_at = _time()
    end_at = _time()
    max_runs = _number()
    missed = _text()
    overlap = _text()
    queue = _text()
    priority = _number()
    max_attempts = _number()
    retry_delay = _interval()
    timeout = _interval()
    comment = _text()

    class Meta(View.Meta):
        db_table = '"recurring"."jobs"'
        permissions = (("pause_job", "Can pause and resume job"), ("run_job", "Can run job"))

    def __str__(self) -> str:
        return str(self.name)


class Run(View):
    run_id = models.BigIntegerField("run", primary_key=True)
    job_id = _number()
    job = _text()
    handler = _text("task")
    sql = _text("SQL")
    args = _text("arguments")
    key = _text()
    queue = _text()
    priority = _number()
    origin = _text()
    state = _text()
    waiting_for = _text()
    attempt = _number("attempts")
    scheduled_for = _time()
    enqueued_at = _time()
    next_attempt_at = _time()
    started_at = _time()
    finished_at = _time()
    duration = _interval()
    error = _text()
    result = _text()
    retry_of = _number()
    retried_as = _number()
    unresolved = models.BooleanField()

    class Meta(View.Meta):
        db_table = '"recurring"."runs"'
        default_permissions = ("view",)
        permissions = (("retry_run", "Can retry run"), ("cancel_run", "Can cancel run"))

    def __str__(self) -> str:
        return f"Run {self.run_id} of {self.job or self.handler or 'SQL'}"


class Problem(View):
    problem = models.TextField(primary_key=True)
    """It is not unique, but a model needs a key. No page shows a single problem."""
    severity = _text()
    job = _text()
    run_id = _number()
    detail = _text()
    hint = _text("what to do")

    class Meta(View.Meta):
        db_table = '"recurring"."health"'
        default_permissions = ("view",)
