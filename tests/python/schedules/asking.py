"""Questions to the calendar's functions."""

from datetime import timezone

import psycopg
import pytest
from hypothesis import reject

from support import rows


def instants(conn, query, *parameters):
    """In UTC: Python finds no time in a repeated hour equal to one of another zone."""
    return [instant and instant.astimezone(timezone.utc) for (instant,) in rows(conn, query, *parameters)]


def occurrences(conn, schedule, after, count=5, zone=None, start_at=None, name=None):
    query = "SELECT recurring.occurrences(%s, %s, %s, %s, %s, %s)"
    return instants(conn, query, schedule, after, count, zone, start_at, name)


def refusal(conn, schedule, zone=None):
    with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
        occurrences(conn, schedule, "2027-01-01Z", zone=zone)
    assert caught.value.diag.message_hint
    return caught.value.diag


def assume_it_fires(conn, schedule):
    """Drop a generated schedule whose date never comes."""
    try:
        conn.execute("SELECT recurring.next_occurrence(%s)", [schedule])
    except psycopg.errors.InvalidParameterValue as error:
        if "never fires" not in str(error):
            raise
        reject()
