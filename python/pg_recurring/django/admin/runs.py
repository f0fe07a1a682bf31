"""The runs, and the problems that `health` reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.functional import cached_property
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import Truncator

from pg_recurring.base.times import duration
from pg_recurring.client.rows import Origin, RunState
from pg_recurring.django.admin.base import ViewAdmin, badge, choice_filter, preformatted
from pg_recurring.django.admin.operations import FOR_RUNS, Operation
from pg_recurring.django.database import client
from pg_recurring.django.models import Job, Problem, Run

_MOST_LISTED = 10_000
_DETAILS = ("scheduled_for", "enqueued_at", "next_attempt_at", "finished_at", "origin", "queue", "priority", "key")


class _NewestRuns(Paginator[Run] if TYPE_CHECKING else Paginator):  # type: ignore[misc]
    """Counting a history of millions would take seconds for each page. Filters and the search reach the older runs."""

    @cached_property
    def count(self) -> int:
        return int(self.object_list.order_by()[:_MOST_LISTED].count())


def _queues() -> list[str]:
    busy = {queue.name for queue in client().queues(owner=client().role())}
    return sorted(busy | set(Job.rows().values_list("queue", flat=True).distinct()) | {"default"})


class RunAdmin(ViewAdmin):
    operations = FOR_RUNS
    paginator = _NewestRuns
    ordering = ("-run_id",)
    sortable_by = ("run_id", "scheduled_for")
    list_display = ("run_id", "work", "status", "scheduled_for", "took")
    list_filter = (
        choice_filter("state", lambda: get_args(RunState)),
        "scheduled_for",
        choice_filter("origin", lambda: get_args(Origin)),
        choice_filter("queue", _queues),
    )
    search_fields = ("job", "handler", "key", "error")
    search_help_text = "A run's number, or part of its job, task, key or error."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        runs = super().get_queryset(request)
        is_list = request.path == self.address("run_changelist")
        return runs.defer("sql", "args", "result") if is_list else runs

    def carry_out(self, request: HttpRequest, operation: Operation, rows: QuerySet[Any]) -> None:
        """The link that selects all runs means those that the list has counted."""
        super().carry_out(request, operation, rows[:_MOST_LISTED])

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """The lines that say nothing about this run are left out."""
        lines = {
            None: {
                "status": obj.state,
                "waiting_for": obj.waiting_for,
                "its_job": obj.job,
                "handler": obj.handler,
                "statements": obj.sql,
                "arguments": obj.args,
                "returned": obj.result,
                "failure": None if obj.attempt else obj.error,
                "retries": obj.retry_of,
                "retried_by": obj.retried_as,
            },
            "Attempts": {"attempts": obj.attempt},
            "Details": {name: getattr(obj, name) is not None for name in _DETAILS},
        }
        shown = {title: [name for name, value in group.items() if value] for title, group in lines.items()}
        return [(title, {"fields": names}) for title, names in shown.items() if names]

    @admin.display(description="job or task")
    def work(self, run: Run) -> str:
        note = run.error or (run.waiting_for and f"Waits for {run.waiting_for}") or ""
        first_line = Truncator(note.partition("\n")[0]).chars(100)
        return format_html('{}<div class="quiet">{}</div>', run.job or run.handler or "SQL", first_line)

    @admin.display(description="state")
    def status(self, run: Run) -> str | None:
        return badge(run.state)

    @admin.display(description="duration")
    def took(self, run: Run) -> str | None:
        return None if run.duration is None else duration(run.duration)

    @admin.display(description="job")
    def its_job(self, run: Run) -> str:
        return self.link("job_change", run.job_id, run.job)

    @admin.display(description="SQL")
    def statements(self, run: Run) -> str:
        return preformatted(run.sql)

    def arguments(self, run: Run) -> str:
        return preformatted(run.args)

    @admin.display(description="result")
    def returned(self, run: Run) -> str:
        return preformatted(run.result)

    @admin.display(description="error")
    def failure(self, run: Run) -> str:
        return preformatted(run.error)

    @admin.display(description="retry of")
    def retries(self, run: Run) -> str:
        return self.link("run_change", run.retry_of, f"Run {run.retry_of}")

    @admin.display(description="retried as")
    def retried_by(self, run: Run) -> str:
        return self.link("run_change", run.retried_as, f"Run {run.retried_as}")

    @admin.display(description="newest first")
    def attempts(self, run: Run) -> str:
        return render_to_string("admin/pg_recurring/attempts.html", {"attempts": client().attempts(run.run_id)[::-1]})


class ProblemAdmin(ViewAdmin):
    ordering = ("severity", "problem", "job")
    list_display = ("level", "problem", "its_job", "detail", "hint", "its_run")
    list_display_links = None
    list_filter = (choice_filter("severity", lambda: ("error", "warning")), "problem")
    search_fields = ("problem", "job", "detail")

    def get_urls(self) -> list[URLPattern]:
        return [each for each in super().get_urls() if (each.name or "").endswith("_changelist")]

    @admin.display(description="severity", ordering="severity")
    def level(self, problem: Problem) -> str | None:
        return badge(problem.severity)

    @admin.display(description="job", ordering="job")
    def its_job(self, problem: Problem) -> str | None:
        address = f"{self.address('job_changelist')}?{urlencode({'name': problem.job or ''})}"
        return problem.job and format_html('<a href="{}">{}</a>', address, problem.job)

    @admin.display(description="run")
    def its_run(self, problem: Problem) -> str | None:
        return problem.run_id and self.link("run_change", problem.run_id, problem.run_id)
