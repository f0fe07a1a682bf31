"""A schedule of pg_jobs as our JSON window.

One that follows pg_jobs' JSON Schema stays as it is. pg_jobs enforces no schema, though: it casts whatever is there,
and looks once a minute. Any other schedule is therefore rewritten as the minutes at which it really fires.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import psycopg

from pg_recurring.base import jsontext
from pg_recurring.convert.conversion import LeftOut, Note, Remark, quote
from pg_recurring.convert.cron import MONTH_LENGTHS

_HIGHEST = {"mon": 12, "day": 31, "dow": 7}
_CLOCK = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]")
_EVERY = re.compile(r"PT(?=.*[1-9])(([01]?[0-9]|2[0-3])H)?([0-9]{1,2}M)?")
_MINUTES_A_DAY = 1440


def read_window(conn: psycopg.Connection[Any], schedule: Any, note: Note) -> dict[str, Any]:
    if not isinstance(schedule, dict):
        raise LeftOut("its schedule is not a JSON object")
    window = {}
    for key, value in schedule.items():
        if key in _HIGHEST:
            window[key] = _days(key, value, note)
        elif key not in ("time", "repeat"):
            note(Remark(f"{quote(key)} is not carried over: pg_jobs ignores it"))
    longest_month = max(MONTH_LENGTHS[month - 1] for month in window.get("mon") or [1])
    if min(window.get("day") or [1]) > longest_month:
        raise LeftOut("it never fires: there is no such date")
    times = {key: schedule[key] for key in ("time", "repeat") if schedule.get(key)}
    if times and _follows_schema(times):
        return window | times
    minutes = _minutes(conn, times)
    if not minutes:
        raise LeftOut(f"pg_jobs never fires {quote(jsontext.dumps(times))}")
    note(Remark(f"{quote(jsontext.dumps(times))} is written out as the minutes at which pg_jobs fires it"))
    return window | {"time": [f"{minute // 60:02}:{minute % 60:02}" for minute in sorted(minutes)]}


def _days(key: str, values: Any, note: Note) -> list[int]:
    if values is None:
        return []
    if not isinstance(values, list) or not all(re.fullmatch(r" *[-+]?[0-9]{1,9} *", str(value)) for value in values):
        raise LeftOut(f"its {key} is not a list of whole numbers")
    numbers = list(dict.fromkeys(map(int, values)))
    kept = [number for number in numbers if 1 <= number <= _HIGHEST[key]]
    if kept != numbers:
        note(
            Remark(
                f"{key} {', '.join(map(str, sorted({*numbers} - {*kept})))} never matches in pg_jobs, and is dropped"
            )
        )
    if numbers and not kept:
        raise LeftOut(f"it never fires: no {key} matches")
    return kept


def _follows_schema(times: dict[str, Any]) -> bool:
    listed, repeat = times.get("time", []), times.get("repeat")
    if not isinstance(listed, list) or len(listed) > _MINUTES_A_DAY or not all(map(_is_clock, listed)):
        return False
    return repeat is None or (
        isinstance(repeat, dict)
        and repeat.keys() == {"from", "till", "every"}
        and _is_clock(repeat["from"])
        and _is_clock(repeat["till"])
        and repeat["from"] <= repeat["till"]
        and bool(_EVERY.fullmatch(str(repeat["every"])))
    )


def _is_clock(value: Any) -> bool:
    return bool(_CLOCK.fullmatch(str(value)))


def _minutes(conn: psycopg.Connection[Any], times: dict[str, Any]) -> set[int]:
    """The minutes of the day in which the times fire. PostgreSQL reads the texts, as it does for pg_jobs."""
    try:
        listed, first, last, step = conn.execute(
            """
            SELECT ARRAY(SELECT extract(epoch FROM t::time)::numeric FROM jsonb_array_elements_text(s -> 'time') t),
                   extract(epoch FROM (s -> 'repeat' ->> 'from')::time)::numeric,
                   extract(epoch FROM (s -> 'repeat' ->> 'till')::time)::numeric,
                   extract(epoch FROM (s -> 'repeat' ->> 'every')::interval)::numeric
            FROM (SELECT %s::jsonb) given (s)
            """,
            [jsontext.dumps(times)],
        ).fetchall()[0]
    except psycopg.DataError as error:
        raise LeftOut(f"pg_jobs cannot read its schedule: {error.diag.message_primary}") from None
    minutes = {int(second) // 60 for second in listed if second is not None and second % 60 == 0}
    if None not in (first, last, step):
        if step <= 0:
            raise LeftOut("its every is not a positive interval")
        minutes |= {minute for minute in range(_MINUTES_A_DAY) if _repeats_in(minute, first, last, step)}
    return minutes - {_MINUTES_A_DAY}


def _repeats_in(minute: int, first: Decimal, last: Decimal, step: Decimal) -> bool:
    steps, remainder = divmod(max(minute * 60 - first, Decimal(0)), step)
    next_time = first + (steps + bool(remainder)) * step
    return next_time <= last and next_time < (minute + 1) * 60
