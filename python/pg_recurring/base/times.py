"""Instants and durations as people read them, on the command line and in the dashboard."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache

_OFFSET = re.compile(r"([-+])([0-9]{1,2}):?([0-9]{2})?")
_UNITS = (("d", "day", 86400), ("h", "hour", 3600), ("min", "minute", 60), ("s", "second", 1))


@cache
def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    name = name.strip()
    if offset := _OFFSET.fullmatch(name):
        distance = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(distance if offset[1] == "+" else -distance)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        # The database takes a name in any letter case, and may have a zone that this host lacks. The zone is always
        # printed, so a time in UTC is still right.
        spelled = [known for known in available_timezones() if known.lower() == name.lower()]
        return ZoneInfo(spelled[0]) if spelled else timezone.utc


def moment(instant: datetime | None, zone: str | None = None, *, weekday: bool = False) -> str | None:
    """The time in that zone, or in this host's, with the zone's abbreviation."""
    if instant is None:
        return None
    try:
        local = instant.astimezone(_zone(zone) if zone else None)
    except (OverflowError, ValueError):  # within a day of the years 0 and 10000
        local = instant
    clock = f"{local:%H:%M:%S}" if local.second or local.microsecond else f"{local:%H:%M}"
    return f"{f'{local:%a} ' if weekday else ''}{local:%Y-%m-%d} {clock} {local:%Z}"


def duration(length: timedelta, units: int = 2) -> str:
    """A measured time, rounded to its largest units: "340 ms", "2.5 s", "3 min 20 s"."""
    seconds = length.total_seconds()
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    left = round(seconds)
    parts: list[str] = []
    for symbol, _, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count:,} {symbol}" if count else "")
    return " ".join(parts[:units]).strip()


def duration_in_full(length: timedelta, *, days: bool = True) -> str:
    """A duration that was set, exactly and as one would write it in a job: "1 hour 30 minutes"."""
    sign = "-" if length < timedelta(0) else ""
    left = abs(length)
    amounts = {}
    for _, unit, size in _UNITS if days else _UNITS[1:]:
        count, left = divmod(left, timedelta(seconds=size))
        amounts[unit] = str(count)
    amounts["second"] += f".{left.microseconds:06}".rstrip("0") if left else ""
    return " ".join(f"{sign}{n} {unit}{'s' * (n != '1')}" for unit, n in amounts.items() if n != "0") or "0 seconds"


def setting_text(value: object, zone: str | None) -> str:
    """The value of one of a job's options, with a time in the job's zone."""
    if isinstance(value, datetime):
        return str(moment(value, zone))
    if isinstance(value, timedelta):
        return duration_in_full(value)
    if isinstance(value, list):
        return ", ".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
