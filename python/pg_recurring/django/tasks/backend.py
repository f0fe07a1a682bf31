"""Enqueuing a Django task as a run, and finding its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from pg_recurring.base.options import Interval
from pg_recurring.django.project import app
from pg_recurring.django.tasks import api, declared


@dataclass(frozen=True, kw_only=True)
class Task(api.base.Task):  # type: ignore[type-arg]
    """`@task` also takes the options of a run, from Django 6.1 on and in django-tasks."""

    max_attempts: int | None = None
    retry_delay: Interval | None = None
    timeout: Interval | None = None
    rerun_lost: bool | None = None
    transactional: bool | None = None
    start_within: Interval | None = None


class Backend(api.BaseTaskBackend):
    """A task's handler is called by its `module_path`, and a result's id is that of the run."""

    task_class = Task
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - declared.OWN_OPTIONS:
            raise ImproperlyConfigured(
                f'TASKS["{alias}"]["OPTIONS"] has no key {min(unknown)!r}. It takes {", ".join(declared.OWN_OPTIONS)}.'
            )

    def check(self, **_: Any) -> list[checks.CheckMessage]:
        if apps.is_installed("pg_recurring.django"):
            return []
        message = f'TASKS["{self.alias}"] needs "pg_recurring.django" in INSTALLED_APPS.'
        return [checks.Error(message, id="pg_recurring.E002")]

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """The run joins the transaction that is open on the jobs' database."""
        self.validate_task(task)
        if app.django_task(task.module_path) is None:
            raise api.InvalidTask(f"No agent could find {task.module_path}: keep the task at a module's top level.")
        args, kwargs = api.normalize_json(args), api.normalize_json(kwargs)
        options = app.run_options(task.module_path) | declared.options_of(task)
        run_id = app.send(None, "enqueue", options | {"args": declared.packed(args, kwargs), "run_at": task.run_after})
        result: Any = api.base.TaskResult(
            task=task,
            id=str(run_id),
            status=api.base.TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        api.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        from pg_recurring.django.tasks.results import stored_result

        return stored_result(str(result_id), self.alias)
