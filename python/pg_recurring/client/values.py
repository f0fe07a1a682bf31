"""Values on their way to and from the database.

All of them travel as text, in forms that no setting changes. So every driver gives the same results, whatever
adapters, DateStyle or IntervalStyle the caller's connection has.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pg_recurring.base import framework, jsontext
from pg_recurring.base.errors import InvalidValue
from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS, Kind, schedule_text
from pg_recurring.client.rows import WallClock

JsonLoads = Callable[[str], Any]

_KINDS: dict[Kind, str] = {
    "json": "jsonb",
    "integer": "integer",
    "boolean": "boolean",
    "interval": "interval",
    "instant": "timestamptz",
    "names": "text[]",
}
# The arguments that are not text, apart from a job's options. Booleans and datetimes are known by their values.
_NAMES = {
    "bigint": "job_id run_id",
    "bigint[]": "run_ids",
    "date[]": "dates",
    "integer": "keep_rows max_count max_jobs next_size pid spare",
    "interval": "alive_for back_within duration lease longest older_than retry_after start_for within",
    "jsonb": "handler_options jobs outcomes pauses result sources",
    "text[]": "handlers prune.jobs queues settings",
    "timestamptz": "as_of run_at since until",
    "uuid": "token",
    "uuid[]": "tokens",
}
_TYPES = {name: _KINDS.get(option.kind, "text") for name, option in (OPTIONS | QUEUE_OPTIONS).items()} | {
    name: sql_type for sql_type, names in _NAMES.items() for name in names.split()
}


def type_of(function: str, name: str, value: object) -> str:
    """The SQL type of a function's argument."""
    declared = _TYPES.get(f"{function}.{name}") or _TYPES.get(name, "text")
    if declared != "text":
        return declared
    return "boolean" if isinstance(value, bool) else "timestamptz" if isinstance(value, datetime) else "text"


def as_text(name: str, value: Any, sql_type: str) -> str:
    """The text that PostgreSQL reads as this value. Raises InvalidValue."""
    try:
        if sql_type == "jsonb":
            text = jsontext.dumps(value, jsontext.plain)
        elif sql_type.endswith("[]"):
            text = _array(name, [value] if isinstance(value, str) else value)
        else:
            text = _scalar(name, schedule_text(value) if name == "schedule" else value)
    except InvalidValue:
        raise
    except (TypeError, ValueError) as error:
        problem = f"written as JSON: {error}" if sql_type == "jsonb" else f"a {type(value).__name__}"
        raise _invalid(name, f"{name} cannot be {problem}") from error
    if "\0" in text:
        raise InvalidValue(f"{name} holds a NUL character, which PostgreSQL cannot store")
    return text


def _scalar(name: str, value: object) -> str:
    if isinstance(value, datetime) and (value := framework.current.aware(value)).tzinfo is None:
        # The server would read it in the connection's zone.
        raise _invalid(name, f"{name} has no time zone: {value}", "Give an aware datetime.")
    if isinstance(value, str):
        return str.__str__(value)  # The member of a text Enum stands for its value, which str() would not give.
    return jsontext.dumps(value) if isinstance(value, int | float | Decimal) else str(jsontext.plain(value))


def _array(name: str, items: Iterable[object]) -> str:
    escaped = (_scalar(name, item).replace("\\", "\\\\").replace('"', '\\"') for item in items)
    return "{" + ",".join(f'"{item}"' for item in escaped) + "}"


def _invalid(field: str, message: str, hint: str | None = None) -> InvalidValue:
    error = InvalidValue(message, hint)
    error.field = field
    return error


@dataclass(frozen=True)
class Reader:
    """How a column is selected as text, and how that is parsed. JSON has no `parse`: the client's reader is used."""

    sql: str
    parse: Callable[[str], Any] | None


def _length(seconds: str) -> timedelta:
    return timedelta(microseconds=int(Decimal(seconds).scaleb(6)))


def _time(quoted: str, zone_of_limits: timezone | None = timezone.utc) -> datetime:
    """JSON writes an instant with the connection's offset. A fixed offset keeps subtraction right as clocks change."""
    try:
        # Python 3.10 reads a fraction of three or six digits only.
        return datetime.fromisoformat(_FRACTION.sub(lambda digits: digits[0].ljust(7, "0"), quoted[1:-1]))
    except ValueError:  # PostgreSQL has infinity, and years that Python lacks.
        early = quoted.startswith('"-') or quoted.endswith('BC"')
        return (datetime.min if early else datetime.max).replace(tzinfo=zone_of_limits)


_FRACTION = re.compile(r"\.[0-9]+")
_TEXT, _SECONDS, _JSON = "{}::text", "extract(epoch FROM {})::text", "pg_catalog.to_json({})::text"
_READERS: dict[object, Reader] = {
    str: Reader(_TEXT, str),
    int: Reader(_TEXT, int),
    bool: Reader(_TEXT, "true".__eq__),
    UUID: Reader(_TEXT, UUID),
    timedelta: Reader(_SECONDS, _length),
    datetime: Reader(_JSON, _time),
    WallClock: Reader(_JSON, lambda quoted: _time(quoted, None)),
    list[str]: Reader(_JSON, json.loads),
    list[date]: Reader(_JSON, lambda text: [date.fromisoformat(day) for day in json.loads(text)]),
    Any: Reader(_TEXT, None),
}


def reader_of(annotation: Any) -> Reader:
    """The reader for a column that is annotated so in rows.py."""
    if get_origin(annotation) in (Union, UnionType):
        [annotation] = (member for member in get_args(annotation) if member is not NoneType)
    return _READERS[str if get_origin(annotation) is Literal else annotation]
