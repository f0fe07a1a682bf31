"""The Ruby schedulers share one form of file, but differ in what they make of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.config.tree import Map
from pg_recurring.convert.conversion import Note
from pg_recurring.convert.ruby_file import Entry
from pg_recurring.convert.ruby_yaml import symbol_keys

QUE, RESQUE, SIDEKIQ, SOLID_QUEUE = "que-scheduler", "resque-scheduler", "sidekiq-cron", "solid-queue"

# Keys that only one of the tools reads, and the names that each gives its file.
_OWN_KEYS = {
    SOLID_QUEUE: {"schedule"},
    QUE: {"schedule_type"},
    RESQUE: {"every", "rails_env", "custom_job_class", "include_metadata"},
    SIDEKIQ: {"klass", "status", "active_job", "date_as_argument", "symbolize_args", "retry", "namespace"},
}
_FILE_NAMES = {QUE: r"que[\W_]", RESQUE: r"resque", SIDEKIQ: r"sidekiq|schedule\.ya?ml", SOLID_QUEUE: r"recurring\."}


def recognise(entries: Sequence[Entry], origin: str, to_que: bool) -> str | None:
    """The tool that a file is for, or None if neither its keys nor its name say."""
    keys = {key for entry in entries if isinstance(entry.body, Map) for key in symbol_keys(entry.body)}
    by_key = [tool for tool, own in _OWN_KEYS.items() if own & keys]
    name = Path(origin).name
    by_name = [QUE] if to_que else [tool for tool, pattern in _FILE_NAMES.items() if re.match(pattern, name)]
    # A file that was once another tool's may keep a stray key, so a name that agrees with some key decides.
    return next(iter([tool for tool in by_name if tool in by_key] or by_key or by_name), None)


def arguments(value: Any, tool: str | None, note: Note) -> list[Any]:
    """The arguments that a job gets from an entry's `args`."""
    if isinstance(value, list):
        return value
    if value is None or (value is False and tool == RESQUE):
        if tool is None:
            note("empty args is passed as []; que-scheduler would have passed [null]")
        return [None] if tool == QUE else []
    if isinstance(value, str) and tool in (SIDEKIQ, None):
        return _from_json(value, tool, note)
    if isinstance(value, dict) and tool == SOLID_QUEUE:
        note("args is passed as one hash, though Solid Queue splits one that is not inside a list into pairs")
    return [value]


def _from_json(text: str, tool: str | None, note: Note) -> list[Any]:
    """sidekiq-cron reads a string as JSON if it can, and then spreads the result with Ruby's splat."""
    try:
        value = jsontext.loads(text)
    except (ValueError, RecursionError):
        return [text]
    if tool is None:
        note("args is read as JSON, as by sidekiq-cron; the other tools would have passed one string")
    elif isinstance(value, dict):
        note("args is passed as one hash, though sidekiq-cron splits one that is written as JSON text into pairs")
    return value if isinstance(value, list) else [] if value is None else [value]
