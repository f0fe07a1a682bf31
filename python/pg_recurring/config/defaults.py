"""Merging defaults into a job, for a file and for an App. What the job says wins, also when it uses another key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_recurring.base.options import jobs_named, normalized

# A default is left out when the job has one of these keys.
_DISPLACED_BY = {
    "sql": ("handler",),
    "handler": ("sql",),
    "transactional": ("handler",),
    "schedule": ("after", "after_all"),
    "after": ("schedule", "after_all"),
    "after_all": ("schedule", "after"),
}
DEFAULT_ZONE = "default_time_zone"
"""The key under which a job inherits `time_zone`. recurring.apply uses it unless the schedule names a zone."""


def merged(name: str, job: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for recurring.apply of the job called `name`."""
    inherited = {
        key: value
        for key, value in defaults.items()
        if key not in job
        and all(job.get(other) is None for other in _DISPLACED_BY.get(key, ()))
        # A job does not inherit a link to itself.
        and name not in jobs_named({key: value})
    }
    if "time_zone" in inherited:
        inherited[DEFAULT_ZONE] = inherited.pop("time_zone")
    return normalized({**job, **inherited})
