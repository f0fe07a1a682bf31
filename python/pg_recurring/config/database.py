"""Making the database agree with a Config."""

from __future__ import annotations

from typing import Any

import psycopg
from psycopg.rows import tuple_row

from pg_recurring import jsontext
from pg_recurring.config.model import Config
from pg_recurring.errors import ConfigError


def apply_config(conn: psycopg.Connection[Any], config: Config, dry_run: bool = False) -> list[tuple[str, str]]:
    """Apply the calendars and the jobs, all or nothing; returns (name, action) for each job.

    What the database refuses is a ConfigError with its line. A lost connection stays a psycopg.OperationalError.
    """
    if config.jobs is None and not config.calendars:
        return []
    try:
        with conn.transaction(force_rollback=dry_run), conn.cursor(row_factory=tuple_row) as cursor:
            for name, dates in config.calendars.items():
                cursor.execute("SELECT recurring.set_calendar(%s, %s::date[])", (name, dates))
            if config.jobs is None:
                return []
            query = "SELECT name, action FROM recurring.apply(%s, %s::jsonb, %s)"
            return cursor.execute(query, (config.source, jsontext.dumps(config.jobs), dry_run)).fetchall()
    except (psycopg.DataError, psycopg.ProgrammingError, psycopg.IntegrityError) as error:
        path = ("jobs", error.diag.table_name or "", error.diag.column_name or "")
        problem = config.problem(path, error.diag.message_primary or str(error), error.diag.message_hint)
        raise ConfigError([problem]) from error
