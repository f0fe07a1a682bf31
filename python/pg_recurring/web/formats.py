"""Numbers, durations and instants as people read them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from pg_recurring.base.text import counted
from pg_recurring.base.times import duration, moment, setting_text

# dashboard.js has formats of the same names, for the reader's own zone.
_PATTERNS = {
    "hour": "{0:%H:%M}",
    "minute": "{0.day} {0:%b, %H:%M}",
    "second": "{0.day} {0:%b %Y, %H:%M:%S}",
}


def relative(instant: datetime, now: datetime) -> str:
    if instant.year == datetime.max.year:  # also what 'infinity' is loaded as
        return "never"
    seconds = round(abs(instant - now).total_seconds())
    if not seconds:
        return "now"
    distance = duration(timedelta(seconds=seconds), units=2 if 3600 <= seconds < 3 * 86400 else 1)
    return f"in {distance}" if instant > now else f"{distance} ago"


def absolute(instant: datetime, precision: str) -> str:
    return _PATTERNS[precision].format(instant)


def iso(instant: datetime) -> str:
    return instant.isoformat(timespec="seconds")


def words(identifier: str) -> str:
    return identifier.replace("_", " ")


def sentence(text: str) -> str:
    return text if text.startswith("pg_") else text[:1].upper() + text[1:]


FILTERS: dict[str, Callable[..., object]] = {
    "number": "{:,}".format,
    **{f.__name__: f for f in (duration, relative, absolute, iso, moment, setting_text, counted, words, sentence)},
}
