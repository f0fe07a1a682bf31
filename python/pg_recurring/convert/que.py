"""The SQL of jobs that feed Que's own table, and of the job that clears que-scheduler's audit trail."""

from __future__ import annotations

from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.convert.conversion import LeftOut, holds
from pg_recurring.convert.zones import OFFSET

AUDIT_JOB = "QueSchedulerAuditClearDownJob"
ADVICE = (
    "These jobs insert into que_jobs. A queue or a priority that only a Ruby class sets is not seen here,",
    "and the classes must be Que::Job's, not ActiveJob's.",
)


def literal(text: str) -> str:
    """A string constant that means the same whatever standard_conforming_strings is."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted


def insert(job_class: str, arguments: list[Any], placement: dict[str, Any], occurrence_zone: str | None) -> str:
    """With a zone, the occurrence goes before the arguments, as Ruby's iso8601 writes it there."""
    queue, priority = placement.get("queue", "default"), placement.get("priority", 100)
    if not -(2**15) <= priority < 2**15:
        raise LeftOut(f"que_jobs cannot hold the priority {priority}")
    if holds(arguments, "\0"):
        raise LeftOut("it holds a NUL character, which PostgreSQL cannot store")
    args = f"{literal(jsontext.dumps(arguments))}::jsonb"
    if occurrence_zone:
        args = f"jsonb_build_array({_occurrence(occurrence_zone)}) || {args}"
    return (
        "INSERT INTO que_jobs (queue, priority, run_at, job_class, args, kwargs, data, job_schema_version)\n"
        f"VALUES ({literal(queue)}, {priority}, now(), {literal(job_class)}, {args}, '{{}}', '{{}}', 2)"
    )


def _occurrence(zone: str) -> str:
    if zone in ("UTC", "Etc/UTC"):
        return """to_char(recurring.scheduled_for() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"""
    # As bare text, +05:30 would count westwards and CET would never change its clocks.
    target = f"interval {literal(zone)}" if OFFSET.fullmatch(zone) else literal(f":{zone}")
    return f"""(
  SELECT to_char(wall, 'YYYY-MM-DD"T"HH24:MI:SS')
    || CASE WHEN wall < utc THEN to_char(utc - wall, '"-"HH24:MI') ELSE to_char(wall - utc, '"+"HH24:MI') END
  FROM recurring.scheduled_for() due, timezone({target}, due) wall, timezone('UTC', due) utc
)"""


def prune(arguments: list[Any]) -> str:
    options = arguments[0] if arguments and isinstance(arguments[0], dict) else {}
    if (rows := options.get("retain_row_count")) is None:
        return "SELECT recurring.prune()"
    if not (str(rows).isascii() and str(rows).isdigit() and len(str(rows)) < 10):
        raise LeftOut("its retain_row_count is not a whole number of up to nine digits")
    return f"SELECT recurring.prune(keep_rows => {int(rows)})"
