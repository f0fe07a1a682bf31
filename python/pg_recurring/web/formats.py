"""Numbers, spans and instants as people read them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from pg_recurring.cli.times import moment, setting_interval

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
# dashboard.js has formats of the same names, for the reader's own zone.
_PATTERNS = {
    "hour": "{0:%H:%M}",
    "minute": "{0.day} {0:%b, %H:%M}",
    "second": "{0.day} {0:%b %Y, %H:%M:%S}",
}


def span(length: timedelta, units: int = 2) -> str:
    """'340 ms', '2.5 s', '3 min 20 s'."""
    seconds = length.total_seconds()
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    left = round(seconds)
    parts: list[str] = []
    for name, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count:,} {name}" if count else "")
    return " ".join(parts[:units]).strip()


def relative(instant: datetime, now: datetime) -> str:
    if instant.year == datetime.max.year:  # also what 'infinity' is loaded as
        return "never"
    seconds = round(abs(instant - now).total_seconds())
    if not seconds:
        return "now"
    distance = span(timedelta(seconds=seconds), units=2 if 3600 <= seconds < 3 * 86400 else 1)
    return f"in {distance}" if instant > now else f"{distance} ago"


def absolute(instant: datetime, precision: str) -> str:
    return _PATTERNS[precision].format(instant)


def iso(instant: datetime) -> str:
    return instant.isoformat(timespec="seconds")


def setting(value: object, zone: str) -> str:
    """The value of one of a job's arguments."""
    if isinstance(value, datetime):
        return str(moment(value, zone))
    if isinstance(value, timedelta):
        return str(setting_interval(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def words(identifier: str) -> str:
    return identifier.replace("_", " ")


def sentence(text: str) -> str:
    return text if text.startswith("pg_") else text[:1].upper() + text[1:]


FILTERS: dict[str, Callable[..., object]] = {
    "number": "{:,}".format,
    **{f.__name__: f for f in (span, relative, absolute, iso, moment, setting, counted, words, sentence)},
}
