"""The SQL of jobs that feed Que's own table, and of the job that clears que-scheduler's audit trail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.convert.conversion import LeftOut, holds
from pg_recurring.convert.zones import OFFSET

AUDIT_JOB = "QueSchedulerAuditClearDownJob"
_ACTIVE_JOB_WRAPPER = "ActiveJob::QueueAdapters::QueAdapter::JobWrapper"
_TIME_SERIALIZER = "ActiveJob::Serializers::TimeWithZoneSerializer"


@dataclass(frozen=True)
class _Spelling:
    """How Ruby writes a time, in patterns for to_char."""

    time: str
    offset: str
    utc: str


_ISO8601 = _Spelling('YYYY-MM-DD"T"HH24:MI:SS', "HH24:MI", '"Z"')
_TO_S = _Spelling("YYYY-MM-DD HH24:MI:SS ", "HH24MI", '"UTC"')


@dataclass(frozen=True)
class Row:
    """What a job puts into que_jobs."""

    job_class: str
    active_job: bool
    arguments: list[Any]
    queue: str | None
    priority: int | None
    occurrence_zone: str | None
    """With a zone, the occurrence goes before the arguments, as the time of day there."""
    occurrence_as_text: bool
    """que-scheduler 7 passes ISO 8601 text. Earlier ones pass a time, which only ActiveJob keeps as one."""


def literal(text: str) -> str:
    """A string constant that means the same whatever standard_conforming_strings is."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted


def insert(row: Row, version: int) -> str:
    queue, priority = row.queue or "default", 100 if row.priority is None else row.priority
    if not -(2**15) <= priority < 2**15:
        raise LeftOut(f"que_jobs cannot hold the priority {priority}")
    if holds(row.arguments, "\0"):
        raise LeftOut("it holds a NUL character, which PostgreSQL cannot store")
    args = _json(_serialized(row.arguments) if row.active_job else row.arguments)
    if row.occurrence_zone:
        args = f"jsonb_build_array({_occurrence(row, row.occurrence_zone)}) || {args}"
    values = {
        "queue": literal(queue),
        "priority": str(priority),
        "run_at": "now()",
        "job_class": literal(_ACTIVE_JOB_WRAPPER if row.active_job else row.job_class),
        "args": _wrapped(row, queue, args) if row.active_job else args,
        "data": "'{}'",
    }
    # Que 1 got job_schema_version only in 1.3, where its default is right.
    if version == 2:
        values |= {"kwargs": "'{}'", "job_schema_version": "2"}
    return f"{_check(version)}\nINSERT INTO que_jobs ({', '.join(values)})\nVALUES ({', '.join(values.values())})"


def _check(version: int) -> str:
    """Only Que 2 has the column kwargs. On the wrong table, the insert's own error would not say what to do."""
    other, wrong = (2, "EXISTS") if version == 1 else (1, "NOT EXISTS")
    return f"""DO $$ BEGIN
  IF {wrong} (SELECT FROM pg_attribute WHERE attrelid = 'que_jobs'::regclass AND attname = 'kwargs') THEN
    RAISE 'this job is for Que {version}, but que_jobs is for Que {other}: convert again with --que-version {other}';
  END IF;
END $$;"""


def _json(value: Any) -> str:
    return f"{literal(jsontext.dumps(value))}::jsonb"


def _wrapped(row: Row, queue: str, arguments: str) -> str:
    """The one argument of ActiveJob's wrapper. With no locale and no zone, the worker uses the app's."""
    fixed: dict[str, Any] = {"job_class": row.job_class, "queue_name": queue, "priority": row.priority}
    fixed |= {"provider_job_id": None, "executions": 0, "exception_executions": {}, "locale": None, "timezone": None}
    return f"""jsonb_build_array({_json(fixed)} || jsonb_build_object(
  'job_id', gen_random_uuid(), 'enqueued_at', {_in_utc("now()")},
  'arguments', {arguments}))"""


def _serialized(value: Any) -> Any:
    """ActiveJob marks each hash with those of its keys that are symbols. que-scheduler's are all strings."""
    if isinstance(value, list):
        return [_serialized(member) for member in value]
    if not isinstance(value, dict):
        return value
    if any(key.startswith("_aj_") for key in value):
        raise LeftOut("its args has a key that starts with _aj_, which ActiveJob keeps for itself")
    return {key: _serialized(member) for key, member in value.items()} | {"_aj_symbol_keys": []}


def _in_utc(instant: str, spelling: _Spelling = _ISO8601) -> str:
    return f"to_char({instant} AT TIME ZONE 'UTC', '{spelling.time}{spelling.utc}')"


def _occurrence(row: Row, zone: str) -> str:
    if row.occurrence_as_text:
        return _due_in(zone, _ISO8601)
    if row.active_job:
        return f"jsonb_build_object('_aj_serialized', '{_TIME_SERIALIZER}', 'value', {_due_in(zone, _ISO8601)})"
    return _due_in(zone, _TO_S)


def _due_in(zone: str, spelling: _Spelling) -> str:
    if zone in ("UTC", "Etc/UTC"):
        return _in_utc("recurring.scheduled_for()", spelling)
    # As bare text, +05:30 would count westwards and CET would never change its clocks.
    target = f"interval {literal(zone)}" if OFFSET.fullmatch(zone) else literal(f":{zone}")
    offset = spelling.offset
    return f"""(
  SELECT to_char(wall, '{spelling.time}')
    || CASE WHEN wall < utc THEN to_char(utc - wall, '"-"{offset}') ELSE to_char(wall - utc, '"+"{offset}') END
  FROM recurring.scheduled_for() due, timezone({target}, due) wall, timezone('UTC', due) utc
)"""


def prune(arguments: list[Any], jobs: Sequence[str]) -> str:
    """The audit trail held only what que-scheduler had enqueued, so other jobs' history is left alone."""
    rows = str(arguments[0].get("retain_row_count") if arguments and isinstance(arguments[0], dict) else None)
    if not (rows.isascii() and rows.isdigit() and len(rows) < 10):
        raise LeftOut("it needs a retain_row_count that is a whole number of up to nine digits")
    return f"SELECT recurring.prune(keep_rows => {int(rows)}, jobs => ARRAY[{', '.join(map(literal, jobs))}])"
