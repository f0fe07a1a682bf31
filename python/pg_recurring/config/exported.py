"""A job from recurring.export, as one would write it in the file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.base.options import OPTIONS


def as_written(job: Mapping[str, Any]) -> dict[str, Any]:
    """The keys in their usual order, several jobs as a list under "after", and a window as a mapping."""
    job = {"after" if key == "after_all" and len(value) > 1 else key: value for key, value in job.items()}
    result = {key: job[key] for key in OPTIONS if key in job}
    schedule = result.get("schedule", "")
    # A window is written as a mapping only if that is stored as the very same text.
    if schedule.startswith("{") and jsontext.dumps(window := _in_jsonb_order(jsontext.loads(schedule))) == schedule:
        result["schedule"] = window
    return result


def _in_jsonb_order(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _in_jsonb_order(value[key]) for key in sorted(value, key=lambda key: (len(key), key))}
