"""Time zones, checked here so that a bad one costs one entry and not the whole converted file."""

from __future__ import annotations

import functools
import os
import re
import zoneinfo
from pathlib import Path

OFFSET = re.compile(r"([+-])(0\d|1[0-5])(?::?([0-5]\d))?", re.ASCII)


@functools.cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"} | {"UTC"}}


def find_zone(text: str) -> str | None:
    """The IANA name or the offset (+05:30) that the text stands for, or None."""
    if offset := OFFSET.fullmatch(text):
        return f"{offset[1]}{offset[2]}:{offset[3] or '00'}"
    return _names().get(text.lower())


def host_zone() -> str | None:
    """The zone in which this host's cron reads a crontab, or None if the host does not name it."""
    localtime = Path("/etc/localtime")
    if setting := os.environ.get("TZ", "").lstrip(":"):
        return find_zone(os.path.realpath(setting).rpartition("/zoneinfo/")[2] if setting[0] == "/" else setting)
    if localtime.is_symlink():
        return find_zone(os.readlink(localtime).rpartition("zoneinfo/")[2])
    return None if localtime.exists() else "UTC"
