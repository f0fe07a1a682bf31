"""A job from recurring.export, as one would write it in the file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.base.options import OPTIONS


def as_written(job: Mapping[str, Any]) -> dict[str, Any]:
    """The keys in their usual order, and a window as a mapping where that is stored as the very same text."""
    result = {key: job[key] for key in OPTIONS if key in job}
    schedule = result.get("schedule", "")
    if schedule.startswith("{") and jsontext.dumps(window := _in_jsonb_order(jsontext.loads(schedule))) == schedule:
        result["schedule"] = window
    return result


def _in_jsonb_order(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _in_jsonb_order(value[key]) for key in sorted(value, key=lambda key: (len(key), key))}
