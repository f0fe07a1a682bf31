"""JSON with exact numbers, as jsonb keeps them: a float would round 0.1234567890123456789 and turn 1.50 into 1.5."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from datetime import date, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID


def integer(digits: str) -> int | Decimal:
    """Python refuses to convert very long integers to and from text; a Decimal has no such limit."""
    return int(digits) if len(digits) < 600 else Decimal(digits)


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"JSON has no {word}")


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal, parse_int=integer, parse_constant=_refuse_constant)


def _float_unless_rounded(digits: str) -> float | Decimal:
    number, exact = float(digits), Decimal(digits)
    return number if Decimal(repr(number)) == exact else exact


loads_for_programs: Callable[[str], Any] = json.JSONDecoder(parse_float=_float_unless_rounded, parse_int=integer).decode
"""As json.loads, except that a number with more digits than a float holds is a Decimal."""
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def dumps(value: object, default: Callable[[Any], object] | None = None) -> str:
    """One line of JSON. `default` turns a value of any other type into one that JSON has."""

    def text(item: object) -> str:
        if isinstance(item, float) and "e+" in (digits := _encode(item)):
            # jsonb keeps no exponent, so without a fraction 1e+30 would come back as an integer of another value.
            return f"{Decimal(digits):f}.0"
        if item is None or isinstance(item, str | int | float):
            return _encode(item)
        if isinstance(item, Decimal):
            if not item.is_finite():
                raise ValueError(f"JSON has no {item}")
            return str(item)
        if isinstance(item, Mapping):
            pairs = ((key if isinstance(key, str) else str(key), member) for key, member in item.items())
            return "{" + ", ".join(f"{_encode(key)}: {text(member)}" for key, member in pairs) + "}"
        if isinstance(item, list | tuple):
            return "[" + ", ".join(map(text, item)) + "]"
        if default is None:
            raise TypeError(f"JSON has no {type(item).__name__}")
        return text(default(item))

    return text(value)


def plain(value: object) -> object:
    """The `default` of `dumps` for what Python programs pass as options and in args."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    if isinstance(value, tzinfo):
        return _zone_name(value)
    if isinstance(value, UUID):
        return str(value)
    from psycopg.types.json import Json, Jsonb

    if isinstance(value, Json | Jsonb):
        return value.obj
    raise TypeError(f"JSON has no {type(value).__name__}")


def _zone_name(zone: tzinfo) -> str:
    if isinstance(zone, timezone):
        # Without the label that it may have been given, it prints as "UTC" or "UTC+05:30".
        return str(timezone(zone.utcoffset(None))).removeprefix("UTC") or "UTC"
    # A ZoneInfo and pytz's zones print as their IANA names. The database refuses any other text.
    return str(zone)
