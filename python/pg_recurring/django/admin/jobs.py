"""The jobs. Those that staff have made can be edited, and those of the code only paused or run."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, get_args

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.http import urlencode

from pg_recurring.base.errors import Refused
from pg_recurring.base.times import moment
from pg_recurring.client.rows import JobState
from pg_recurring.django import settings
from pg_recurring.django.admin import operations
from pg_recurring.django.admin.base import ViewAdmin, badge, choice_filter, preformatted, sentence
from pg_recurring.django.admin.forms import MORE_OPTIONS, JobForm, handlers, trial, zone_for
from pg_recurring.django.database import client
from pg_recurring.django.models import Job

_TIMES_SHOWN = 5


def _why_fixed(job: Job) -> str | None:
    if job.source is not None:
        return f'This job is declared in code, by the source "{job.source}". Here it can only be paused or run.'
    if job.handler not in handlers():
        return "This job runs SQL, or a task that this project does not declare, so it cannot be edited here."
    return None


def _preview(description: str, times: Sequence[datetime], zone: str) -> str:
    shown = {"description": description, "times": [moment(each, zone, weekday=True) for each in times]}
    return render_to_string("admin/pg_recurring/preview.html", shown)


class JobAdmin(ViewAdmin):
    operations = operations.FOR_JOBS
    form = JobForm
    ordering = ("name",)
    list_display = ("name", "description", "status", "next_run_at", "last_run", "in_code")
    list_filter = (
        choice_filter("state", lambda: get_args(JobState)),
        choice_filter("last_state", lambda: ("running", "retrying", "succeeded", "failed", "cancelled")),
        "source",
        "queue",
    )
    search_fields = ("name", "handler", "comment")
    search_help_text = "Part of a job's name, task or comment."

    class Media:
        js = ("pg_recurring/preview.js",)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add_job")

    def has_change_permission(self, request: HttpRequest, obj: Job | None = None) -> bool:
        if obj is not None and not hasattr(obj, "why_fixed"):
            vars(obj)["why_fixed"] = _why_fixed(obj)  # One page asks many times.
        return self.may(request, "change_job") and not getattr(obj, "why_fixed", None)

    def has_delete_permission(self, request: HttpRequest, obj: Job | None = None) -> bool:
        return self.may(request, "delete_job") and (obj is None or obj.source is None)

    def get_readonly_fields(self, request: HttpRequest, obj: Job | None = None) -> tuple[str, ...]:
        return ("preview",) if obj is None else ("name", "handler", "status", "last_run", "runs", "preview")

    def get_fieldsets(self, request: HttpRequest, obj: Job | None = None) -> Any:
        timing = ("schedule", "time_zone", "preview")
        if obj is None:
            action: tuple[str, ...] = ("name", "handler", "args")
        elif self.has_change_permission(request, obj):
            action = ("name", "status", "last_run", "runs", "handler", "args")
        else:
            action = ("name", "status", "last_run", "runs", "handler" if obj.handler else "statements", "arguments")
        return [
            (None, {"fields": (*action, "comment")}),
            ("When", {"fields": timing}),
            ("More options", {"fields": MORE_OPTIONS, "classes": ["collapse"]}),
        ]

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not settings.on_postgresql():
            raise PermissionDenied
        with transaction.atomic(using=settings.alias()):
            return super().changeform_view(request, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Job, form: Any, change: bool) -> None:
        obj.job_id = form.write()

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """What Django lists on the page that asks before it deletes: the jobs, and what stands in the way."""
        jobs = list(objs)
        obstacles = [f"{job}: it is declared in code." for job in jobs if job.source is not None]
        try:
            with trial():
                self.delete_queryset(request, Job.rows().filter(pk__in=[job.pk for job in jobs]))
        except Refused as error:
            obstacles.append(sentence(error))
        return [str(job) for job in jobs], {"jobs": len(jobs)}, set(), obstacles

    def delete_model(self, request: HttpRequest, obj: Job) -> None:
        self.delete_queryset(request, Job.rows().filter(pk=obj.pk))

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self._preview_view)
        return [path("preview/", view, name=f"{self.opts.app_label}_job_preview"), *super().get_urls()]

    def _preview_view(self, request: HttpRequest) -> HttpResponse:
        """What the schedule that is being typed would do, were it saved now."""
        if not (self.has_add_permission(request) or self.has_change_permission(request)):
            raise PermissionDenied
        schedule, zone, name = (request.GET.get(key, "").strip() or None for key in ("schedule", "time_zone", "name"))
        if schedule is None:
            return HttpResponse("-")
        db, now = client(), datetime.now(timezone.utc).replace(microsecond=0)
        try:
            zone = zone_for(schedule, zone)
            description = db.describe(schedule, time_zone=zone, name=name)
            before = now - timedelta(microseconds=1)
            times = db.occurrences(schedule, before, _TIMES_SHOWN, time_zone=zone, start_at=now, name=name)
        except Refused as error:
            return HttpResponse(format_html('<p class="recurring-refusal">{}</p>', sentence(error)))
        return HttpResponse(_preview(description, times, zone))

    @admin.display(description="next times")
    def preview(self, job: Job) -> str:
        stored = "-"
        if job.pk is not None and job.description is not None:
            coming = client().upcoming("50 years", _TIMES_SHOWN, name=job.name)
            stored = _preview(job.description, [each.scheduled_for for each in coming], job.time_zone)
        return format_html(
            '<div id="recurring-preview" aria-live="polite" data-url="{}" data-name="{}">{}</div>',
            *(self.address("job_preview"), job.name or "", stored),
        )

    @admin.display(description="state", ordering="state")
    def status(self, job: Job) -> str | None:
        if job.paused_until is None:
            return badge(job.state)
        return format_html("{} until {}", badge(job.state), moment(job.paused_until, job.time_zone))

    @admin.display(ordering="last_run_at")
    def last_run(self, job: Job) -> str:
        if job.last_state is None:
            return "-"
        return format_html("{} {}", badge(job.last_state), moment(job.last_run_at, job.time_zone))

    @admin.display(ordering="source")
    def in_code(self, job: Job) -> str:
        return "no" if job.source is None else "yes"

    def runs(self, job: Job) -> str:
        return format_html(
            '<a href="{}?{}">Show its runs</a>', self.address("run_changelist"), urlencode({"job": job.name})
        )

    @admin.display(description="SQL")
    def statements(self, job: Job) -> str:
        return preformatted(job.sql)

    def arguments(self, job: Job) -> str:
        return preformatted(job.args)
