"""The layouts of a Ruby scheduler's file: entries by name or in a list, perhaps under an environment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pg_recurring.base.errors import RecurringError
from pg_recurring.config.tree import Map, Seq
from pg_recurring.convert.conversion import Conversion, Remark, quote
from pg_recurring.convert.ruby_yaml import Unquoted, symbol_keys

TIMING_KEYS = ("cron", "schedule", "every", "interval", "at", "in")


@dataclass(frozen=True)
class Entry:
    name: str
    line: int
    body: Any


def is_ruby_schedule(document: Any, depth: int = 4) -> bool:
    """Whether the document has an entry that one of the tools could run. Many other files have a key `schedule` too."""
    if isinstance(document, Seq):
        return any(_is_complete(body) and _listed_name(body) for body in document)
    if not isinstance(document, Map) or not depth:
        return False
    return any(_is_complete(member) or is_ruby_schedule(member, depth - 1) for member in document.values())


def _is_complete(value: Any) -> bool:
    """It says when to run. Only Solid Queue calls that `schedule`, and it needs a class or a command."""
    if not _is_entry(value):
        return False
    body = symbol_keys(value)
    timing = {key for key in TIMING_KEYS if key in body}
    return bool(timing - {"schedule"}) or (bool(timing) and isinstance(body.get("class", body.get("command")), str))


def _has_entries(document: Any, depth: int = 4) -> bool:
    """Whether something in the document looks like a scheduled job."""
    if not isinstance(document, Map | Seq) or not depth:
        return False
    members = document.values() if isinstance(document, Map) else document
    return any(_is_entry(member) or _has_entries(member, depth - 1) for member in members)


def entries(document: Any, origin: str, environment: str | None, conversion: Conversion) -> Iterator[Entry]:
    if isinstance(document, Seq):
        yield from (Entry(_listed_name(body), document.lines[index], body) for index, body in enumerate(document))
        return
    if not isinstance(document, Map):
        return
    top = symbol_keys(document)
    sections = [key for key, value in top.items() if not _is_entry(value) and _has_entries(value)]
    chosen = _choose(top, sections, origin, environment)
    if chosen is None:
        yield from (Entry(name, top.lines[name], body) for name, body in top.items())
        return
    for key, value in top.items():
        if key != chosen and (key in sections or _is_entry(value)):
            message = f"{quote(key)} is not converted, except for what {quote(chosen)} merges from it"
            conversion.warn(f"{origin}:{top.lines[key]}", Remark(message))
    yield from entries(top[chosen], origin, environment, conversion)


def _choose(top: Map, sections: list[str], origin: str, environment: str | None) -> str | None:
    """The key under which the entries are, or None if they are at this level."""
    if environment in sections:
        return environment
    # sidekiq.yml keeps them under :scheduler: and :schedule:.
    nested = [key for key in sections if key in ("scheduler", "schedule")]
    if nested and (environment or nested == sections):
        return nested[0]
    if not sections:
        return None
    if environment in top:
        return environment
    problem = f"has no environment {quote(environment)}" if environment else "is divided into environments"
    raise RecurringError(f"{origin} {problem}", f"Choose one with --env: {', '.join(sections[:20])}.")


def _is_entry(value: Any) -> bool:
    if not isinstance(value, Map):
        return False
    body = symbol_keys(value)
    # Solid Queue's `schedule` is text. In sidekiq.yml, that key holds the entries.
    keys = [key for key in (*TIMING_KEYS, "class", "klass") if key != "schedule" or isinstance(body.get(key), str)]
    return any(key in body and not isinstance(body[key], Map) for key in keys)


def _listed_name(body: Any) -> str:
    fields = symbol_keys(body) if isinstance(body, Map) else Map()
    name = fields.get("name") or fields.get("class") or fields.get("klass") or ""
    return str(name.value if isinstance(name, Unquoted) else name)
