"""Checking that a value is of the kind its key takes. What it means is for the database to judge."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.base.options import OPTIONS, Option
from pg_recurring.config.tree import Seq
from pg_recurring.config.yaml_writer import inline

NO_BREAK_SPACE = "There is a no-break space (U+00A0) here, as in text copied from a web page. Type a plain one."

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]{1,18})(\.0*)?")
_ISO_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})")


class BadValue(Exception):
    """The end of a sentence that starts with the key, and a hint."""

    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint


def field_value(key: str, value: Any, written: str | None = None, options: Mapping[str, Option] = OPTIONS) -> Any:
    """An option's value as the database takes it. `written` is the source text of a number or a boolean."""
    kind, choices = options[key].kind, options[key].choices
    if _holds_nul(value):
        raise BadValue("holds a NUL character, which PostgreSQL cannot store")
    if key in ("schedule", "start_at", "after", "after_all") and value is None and written == "":
        # A template with an unset variable leaves this, and a job with none of the three runs at once.
        raise BadValue("is empty", "Give it a value, or leave the key out.")
    if value is None or kind == "json" or (kind == "schedule" and isinstance(value, dict | list)):
        return value
    if kind == "names" or (key == "after" and isinstance(value, list)):
        return as_names(value, written)
    if kind == "boolean":
        return as_boolean(value)
    if kind == "integer":
        return as_integer(value)
    text = as_text(value, written)
    if text.lower() in choices:
        return text.lower()
    if choices:
        raise BadValue(f"cannot be {shown(text)}", f"Use one of: {', '.join(choices)}.")
    return text


def parse_json(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadValue(f"is not JSON: {error}", 'For example: {"region": "eu"} or ["a", "b"]') from None


def _holds_nul(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_nul, value)) or any(map(_holds_nul, value.values()))
    return any(map(_holds_nul, value)) if isinstance(value, list) else isinstance(value, str) and "\0" in value


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f'"{value[:60]}"' if isinstance(value, str) else inline(value)[:60]


def as_text(value: Any, written: str | None) -> str:
    if value is None or isinstance(value, dict | list):
        hint = None if value is None else "Quote text that starts with { or [, or that holds a colon and a space."
        raise BadValue(f"must be text, not {shown(value)}", hint)
    if _holds_nul(value):
        raise BadValue("holds a NUL character")
    return str(value) if written is None else written


def as_names(value: Any, written: str | None) -> list[str]:
    if not isinstance(value, list):
        return [as_text(value, written)]
    if not value:
        raise BadValue("is an empty list", "Name a job, or leave the key out.")
    spellings = value.written if isinstance(value, Seq) else {}
    return [as_text(name, spellings.get(index)) for index, name in enumerate(value)]


def as_boolean(value: Any) -> bool:
    word = "" if isinstance(value, dict | list) else str(value).lower()
    if word not in _BOOLEANS:
        raise BadValue(f"must be true or false, not {shown(value)}")
    return _BOOLEANS[word]


def as_integer(value: Any) -> int:
    found = _WHOLE_NUMBER.fullmatch(str(value)) if isinstance(value, str | int | Decimal) else None
    if not found:
        raise BadValue(f"must be a whole number, not {shown(value)}")
    return int(found[1])


def as_date(value: Any) -> str:
    found = _ISO_DATE.fullmatch(value) if isinstance(value, str) else None
    if not found:
        raise BadValue(f"must be a date, not {shown(value)}", "Write it as year-month-day, such as 2027-12-25.")
    try:
        return datetime.date(*map(int, found.groups())).isoformat()
    except ValueError:
        raise BadValue(f"names a day that does not exist: {value}") from None
