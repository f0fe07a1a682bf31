"""pg_jobs' table, jobs.job_schedule. Its worker takes a row's id, and looks the row up itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import psycopg

from pg_recurring.base import jsontext
from pg_recurring.base.errors import RecurringError
from pg_recurring.convert.conversion import LIKE_CRON, Conversion, quote
from pg_recurring.convert.pg_jobs_windows import read_window
from pg_recurring.convert.zones import find_zone

_JOBS = "SELECT id, job_name, schedule::text, job_definition::text FROM jobs.job_schedule ORDER BY id"


def import_pg_jobs(conn: psycopg.Connection[Any], worker: Sequence[str], conversion: Conversion) -> None:
    here, setting, found = conn.execute(
        "SELECT current_database(), current_setting('TimeZone'), to_regclass('jobs.job_schedule') IS NOT NULL"
    ).fetchall()[0]
    if not found:
        raise RecurringError(
            f"the database {quote(here)} has no table jobs.job_schedule", "Connect to pg_jobs' database."
        )
    # In a setting, an offset counts westwards.
    zone = conversion.time_zone or (None if setting[0] in "+-" else find_zone(setting))
    if zone is None:
        raise RecurringError(f"the connection's zone, {quote(setting)}, is no IANA name", "Give one with --time-zone.")
    rows = conn.execute(_JOBS).fetchall()
    repeats = Counter(name for _, name, _, _ in rows)
    for old_id, name, schedule, definition in rows:
        if not name or not name.strip():
            name = f"pg_jobs-{old_id}"
        elif repeats[name] > 1:
            name = f"{name}-{old_id}"
        with conversion.entry(f"jobs.job_schedule {old_id}: {quote(name)}") as note:
            window = read_window(conn, jsontext.loads(schedule or "null"), note)
            job = {"schedule": window, "args": jsontext.loads(definition or "null"), "time_zone": zone, **LIKE_CRON}
            # {job_id} would be our id, so each job has a handler that holds its old one.
            conversion.add(name, job | {"handler": f"pg_jobs-{old_id}"}, note, {"command": [*worker, str(old_id)]})
    conversion.sources.append("pg_jobs")
    conversion.advice.append(
        "The worker starts in this file's folder. Keep jobs.job_schedule for as long as it reads it."
    )
