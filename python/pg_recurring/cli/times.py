"""Instants and durations as people read them."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from pg_recurring.client import Client

_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")
_OFFSET = re.compile(r"([-+])([0-9]{1,2}):?([0-9]{2})?")


def end_of(client: Client, text: str, zone: str | None) -> datetime:
    """The end of a closed range: a bare date stands for the whole of that day."""
    if _DATE.fullmatch(text.strip()):
        client.instant(text, zone)  # so that an error quotes what was typed
        return client.instant(f"{text.strip()} 24:00", zone) - timedelta(microseconds=1)
    return client.instant(text, zone)


@cache
def _zone(name: str) -> tzinfo:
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


def duration(length: timedelta | None) -> str | None:
    """The two largest units, such as "2h 5m"."""
    if length is None:
        return None
    seconds = length.total_seconds()
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m {seconds}s"


def setting_interval(length: timedelta | None) -> str | None:
    """Every unit, such as "1 hour 30 minutes"."""
    if length is None:
        return None
    minutes, seconds = divmod(length.seconds, 60)
    amounts = {
        "day": length.days,
        "hour": minutes // 60,
        "minute": minutes % 60,
        "second": seconds + length.microseconds / 1e6,
    }
    return " ".join(f"{n:g} {unit}{'' if n == 1 else 's'}" for unit, n in amounts.items() if n) or "0 seconds"
