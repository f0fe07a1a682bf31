"""Django's connection to the database that holds the jobs."""

from __future__ import annotations

from functools import cache
from typing import Any

from django.db import connections

from pg_recurring.base.errors import RecurringError
from pg_recurring.client import Client
from pg_recurring.django import settings

_IDENTITY = "SELECT pg_catalog.pg_postmaster_start_time(), pg_catalog.current_database(), current_user"


def client() -> Client:
    return Client(connections[settings.alias()])


def is_djangos(conn: object) -> bool:
    return hasattr(conn, "settings_dict")


def refuse_another(conn: Any) -> None:
    """Raise unless the project's agents would find what is enqueued on this connection of Django's."""
    if conn.alias != settings.alias():
        _require_the_same(conn.alias, settings.alias())


@cache
def _require_the_same(given: str, ours: str) -> None:
    """Two entries of DATABASES can be two ways to one database, as with and without a pooler."""
    if connections[given].vendor != "postgresql" or _identity(given) != _identity(ours):
        raise RecurringError(
            f'the jobs live in DATABASES["{ours}"], and this connection is to DATABASES["{given}"]',
            f'Give django.db.connections["{ours}"]. To wait for a commit in the other database, use on_commit.',
        )


def _identity(alias: str) -> object:
    with connections[alias].cursor() as cursor:
        cursor.execute(_IDENTITY)
        return cursor.fetchone()
