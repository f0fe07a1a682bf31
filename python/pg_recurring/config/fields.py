"""The keys of the file. Those of a job and of a queue are in base/options.py."""

from __future__ import annotations

from collections.abc import Collection

TOP_KEYS = ("handlers", "source", "defaults", "calendars", "queues", "jobs")
HANDLER_KEYS = ("command", "python", "env", "cwd", "database", "ok_exit", "reuse", "concurrency")
WINDOW_KEYS = ("mon", "day", "dow", "time", "repeat")
REPEAT_KEYS = ("from", "till", "every")

# Other schedulers' words for our keys, which no spelling distance would find.
_SYNONYMS = {
    "cron": "schedule",
    "every": "schedule",
    "interval": "schedule",
    "class": "handler",
    "query": "sql",
    "description": "comment",
    "tz": "time_zone",
    "zone": "time_zone",
    "retries": "max_attempts",
    "enabled": "paused",
    "disabled": "paused",
    "run_at": "start_at",
    "depends_on": "after",
    "concurrency": "max_running",
    "limit": "max_running",
    "rate_limit": "max_rate",
    "period": "per",
    "needs": "after",
    "rrule": "schedule",
    "retention": "keep_history",
    "calendar": "except_calendar",
    "cmd": "command",
    "environment": "env",
    "workdir": "cwd",
    "month": "mon",
    "weekday": "dow",
    "at": "time",
    "to": "till",
    "schedules": "jobs",
    "tasks": "jobs",
}


def nearest(word: str, valid: Collection[str]) -> str:
    """The valid word that `word` most likely stands for."""
    from difflib import get_close_matches

    word = word.lower()
    if _SYNONYMS.get(word) in valid:
        return _SYNONYMS[word]
    return get_close_matches(word[:100], valid, n=1, cutoff=0)[0]
