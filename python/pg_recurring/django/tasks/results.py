"""A run and its attempts, as Django's TaskResult."""

from __future__ import annotations

import builtins
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from pg_recurring.base import jsontext
from pg_recurring.base.errors import InvalidValue
from pg_recurring.client.rows import Attempt
from pg_recurring.django.database import client
from pg_recurring.django.models import Run
from pg_recurring.django.project import app
from pg_recurring.django.tasks import api, declared

Frozen = TypeVar("Frozen")

_Status = api.base.TaskResultStatus
_STATUSES = {
    "queued": _Status.READY,
    "retrying": _Status.READY,
    "running": _Status.RUNNING,
    "succeeded": _Status.SUCCESSFUL,
    "failed": _Status.FAILED,
    "cancelled": _Status.FAILED,
}
# The classes for the endings that no exception of the task has caused.
_STOPPED = "pg_recurring.Interrupted"
_CLASSES = {"timed_out": "builtins.TimeoutError", "lost": _STOPPED, "cancelled": _STOPPED}
_TRACEBACK = re.compile(r"^(  \+ Exception Group )?Traceback \(most recent call last\):$", re.MULTILINE)


def stored_result(result_id: str, backend: str | None = None) -> Any:
    """`backend` is by default the task's own. Raises TaskResultDoesNotExist."""
    is_number = re.fullmatch("[1-9][0-9]{0,17}", result_id)
    run = Run.rows().defer("waiting_for").filter(pk=int(result_id)).first() if is_number else None
    task = run and run.handler and app.django_task(run.handler)
    if not (run and task):
        raise api.TaskResultDoesNotExist(result_id)
    # An attempt may have begun since the run was read.
    attempts = [each for each in client().attempts(run.run_id) if each.attempt <= run.attempt] if run.attempt else []
    errors = [_error(each) for each in attempts if each.outcome == "failed" or each.outcome in _CLASSES]
    if _STATUSES[run.state] == _Status.FAILED and not errors:
        errors.append(api.base.TaskError(exception_class_path=_STOPPED, traceback=run.error or run.state))
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    with suppress(InvalidValue):  # the run's error says so
        args, kwargs = declared.unpacked(jsontext.loads_for_programs(run.args or "null"))
    task = changed(
        task,
        backend=backend or _backend_of(task),
        queue_name=run.queue,
        priority=declared.DEFAULT_PRIORITY - run.priority,
        run_after=run.scheduled_for if run.scheduled_for > run.enqueued_at else None,
    )
    result: Any = api.base.TaskResult(
        task=task,
        id=result_id,
        status=_STATUSES[run.state],
        enqueued_at=run.enqueued_at,
        started_at=_as_django_has_it(attempts[0].started_at) if attempts else None,
        last_attempted_at=_as_django_has_it(attempts[-1].started_at) if attempts else None,
        finished_at=run.finished_at,
        args=[],
        kwargs={},
        backend=task.backend,
        errors=errors,
        worker_ids=[each.agent for each in attempts],
    )
    # The constructor would refuse a Decimal, which stands for a number that a float would round.
    return changed(result, args=args, kwargs=kwargs, _return_value=jsontext.loads_for_programs(run.result or "null"))


def changed(frozen: Frozen, **fields: object) -> Frozen:
    """A copy with these values, unchecked: SQL may have given a run a queue or a priority that TASKS does not allow."""
    other = object.__new__(type(frozen))
    for name in frozen.__dataclass_fields__:  # type: ignore[attr-defined]
        object.__setattr__(other, name, fields.get(name, getattr(frozen, name)))
    return other


def _backend_of(task: Any) -> str:
    ours = declared.backend_aliases()
    return str(task.backend if task.backend in ours or not ours else ours[0])


def _as_django_has_it(instant: datetime) -> datetime:
    return instant if settings.USE_TZ else timezone.make_naive(instant, timezone.get_default_timezone())


def _error(attempt: Attempt) -> Any:
    """An attempt's error begins with the name of the class. The traceback in its output also has the module."""
    error, output = attempt.error or "", attempt.output or ""
    name = error.partition("\n")[0].partition(":")[0]
    start = _TRACEBACK.search(output)
    traceback = output[start.start() :] if start else error
    modules = re.findall(rf"^(?:  \| )?((?:\w+\.)*){re.escape(name)}(?::|$)", traceback, re.MULTILINE)
    if attempt.outcome in _CLASSES:
        path = _CLASSES[attempt.outcome]
    elif modules and modules[-1]:
        path = modules[-1] + name
    else:
        path = f"builtins.{name if hasattr(builtins, name) else 'Exception'}"
    return api.base.TaskError(exception_class_path=path, traceback=traceback)
