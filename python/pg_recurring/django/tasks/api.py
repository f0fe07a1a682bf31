"""The task API: Django's own, or before Django 6 the django-tasks package.

Where both are installed they read the same setting, so the package's decorator makes Django's own tasks too.
"""

from typing import TYPE_CHECKING

import django

if TYPE_CHECKING or django.VERSION >= (6, 0):
    from django.tasks import base, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json
else:
    try:
        from django_tasks import base, signals
        from django_tasks.backends.base import BaseTaskBackend
        from django_tasks.exceptions import InvalidTaskError as InvalidTask
        from django_tasks.exceptions import TaskResultDoesNotExist
        from django_tasks.utils import normalize_json
    except ImportError as error:
        raise ImportError("it needs Django 6, or the package django-tasks 0.12 or newer") from error

__all__ = ["BaseTaskBackend", "InvalidTask", "TaskResultDoesNotExist", "base", "normalize_json", "signals"]
