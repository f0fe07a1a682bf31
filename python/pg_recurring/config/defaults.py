"""Merging `defaults` into a job. What the job says wins, also where it says it with another key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# A default is left out when the job has one of these keys.
_DISPLACED_BY = {
    "sql": ("handler",),
    "handler": ("sql",),
    "transactional": ("handler",),
    "schedule": ("after",),
    "after": ("schedule",),
}
_NUMERIC_FIELD = re.compile(r"[-0-9*/,~]+")
# No zone starts like a weekday.
_ZONE = re.compile(r"[-+][0-9][0-9:]+|(?!sun|mon|tue|wed|thu|fri|sat|l$)[a-z][-+\w/]*", re.IGNORECASE)


def zone_in(schedule: object) -> str | None:
    """The zone at the end of a cron schedule. Whether it is a valid one is for the database to say."""
    words = schedule.split() if isinstance(schedule, str) else []
    is_macro = len(words) == 2 and words[0].startswith("@") and words[0].lower() != "@every"
    is_cron = len(words) in (6, 7) and all(map(_NUMERIC_FIELD.fullmatch, words[:2]))
    return words[-1] if (is_macro or is_cron) and _ZONE.fullmatch(words[-1]) else None


def merged(name: str, job: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    inherited = {
        key: value
        for key, value in defaults.items()
        if key not in job and all(job.get(other) is None for other in _DISPLACED_BY.get(key, ()))
    }
    if "time_zone" in inherited and zone_in(job.get("schedule", inherited.get("schedule"))):
        del inherited["time_zone"]
    for key in ("on_failure", "after"):
        if inherited.get(key) == name:
            del inherited[key]
    return {**job, **inherited}
