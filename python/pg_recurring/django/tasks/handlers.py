"""The two handlers behind all Django tasks. Each attempt sends task_started and task_finished."""

from __future__ import annotations

import logging
import traceback
from asyncio import CancelledError
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from pg_recurring.base.errors import InvalidValue
from pg_recurring.django.tasks import api, declared
from pg_recurring.django.tasks.results import changed, stored_result
from pg_recurring.outcomes import Fail, Interrupted, Postpone
from pg_recurring.run import Run

# The package logs each failure. With no handler, that would put the traceback into the run's output a second time.
logging.getLogger("django_tasks").addHandler(logging.NullHandler())


def run_task(run: Run) -> object:
    result = _start(run)
    try:
        value = api.normalize_json(_call(run, result))
    except (Exception, Interrupted) as error:
        _finish(result, error=error)
        raise
    _finish(result, value)
    return value


async def run_async_task(run: Run) -> object:
    result = await sync_to_async(_start)(run)
    try:
        value = api.normalize_json(await _call(run, result))
    except (Exception, Interrupted, CancelledError) as error:
        await sync_to_async(_finish)(result, error=error)
        raise
    await sync_to_async(_finish)(result, value)
    return value


def _start(run: Run) -> Any:
    result = stored_result(str(run.run_id))
    api.signals.task_started.send(type(result.task.get_backend()), task_result=result)
    return result


def _call(run: Run, result: Any) -> Any:
    try:
        declared.check_arguments(result.task, run.args)
    except InvalidValue as error:
        raise Fail(error.message) from None
    context: list[Any] = [api.base.TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *result.args, **result.kwargs)


def _finish(result: Any, value: object = None, error: BaseException | None = None) -> None:
    if isinstance(error, Postpone):
        return
    status, errors = api.base.TaskResultStatus.SUCCESSFUL, result.errors
    if error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        raised = api.base.TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error)))
        status, errors = api.base.TaskResultStatus.FAILED, [*errors, raised]
    ended = changed(result, status=status, errors=errors, finished_at=timezone.now(), _return_value=value)
    # The work is done, so a receiver that raises must not cause another attempt.
    api.signals.task_finished.send_robust(type(result.task.get_backend()), task_result=ended)
