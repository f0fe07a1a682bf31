"""A back end for Django's task API.

TASKS = {"default": {"BACKEND": "pg_recurring.django.tasks.Backend"}}
"""

from typing import TYPE_CHECKING

__all__ = ["Backend"]

if TYPE_CHECKING:
    from pg_recurring.django.tasks.backend import Backend
else:

    def __getattr__(name: str) -> object:
        # Celery and others import the module `tasks` of every app, also in projects that lack the task API.
        if name != "Backend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pg_recurring.django.tasks.backend import Backend

        return Backend
