"""Ranges of time as people type them, on the command line and in the dashboard."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from pg_recurring.client import Client

_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")


def end_of(client: Client, text: str, zone: str | None) -> datetime:
    """The end of a closed range: a bare date stands for the whole of that day."""
    if _DATE.fullmatch(text.strip()):
        client.instant(text, zone)  # so that an error quotes what was typed
        return client.instant(f"{text.strip()} 24:00", zone) - timedelta(microseconds=1)
    return client.instant(text, zone)
