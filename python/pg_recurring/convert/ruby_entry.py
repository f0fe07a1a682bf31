"""One entry of a Ruby scheduler's file: its values, and when it runs."""

from __future__ import annotations

import re
from typing import Any

from pg_recurring.base.errors import RecurringError
from pg_recurring.config.tree import Map
from pg_recurring.convert.conversion import Conversion, LeftOut, Note, Remark, holds, quote
from pg_recurring.convert.erb import UNKNOWN, with_random_fields
from pg_recurring.convert.fugit import read_duration, read_schedule
from pg_recurring.convert.ruby_file import TIMING_KEYS, Entry
from pg_recurring.convert.ruby_yaml import Unquoted, json_value, symbol_keys

_CRON_KEYS = ("cron", "schedule")


class EntryReader:
    def __init__(self, entry: Entry, place: str, conversion: Conversion, note: Note) -> None:
        if not isinstance(entry.body, Map):
            raise LeftOut("it is not a mapping with a cron or an every")
        self.name = entry.name
        self.body = symbol_keys(entry.body)
        self.place = place
        self.conversion = conversion
        self.note = note

    def value(self, key: str) -> Any:
        value = json_value(self.body.get(key), self.note if key == "args" else lambda _: None)
        if key in _CRON_KEYS and isinstance(value, str):
            value = with_random_fields(value)
        if holds(value, UNKNOWN):
            raise LeftOut(f"its {key} is computed by Ruby; convert the file as ERB renders it")
        return value

    def text(self, key: str) -> str | None:
        value = self.value(key)
        if isinstance(value, dict | list):
            raise LeftOut(f"its {key} must be text")
        if value is None or isinstance(value, str):
            return value
        written = self.body[key]
        return written.written if isinstance(written, Unquoted) else self.body.written[key]

    def check_environment(self, environment: str | None) -> None:
        wanted = self.value("rails_env") or self.value("env")
        if wanted is None:
            return
        if isinstance(wanted, dict):
            raise LeftOut("its env must name environments")
        names = [str(name) for name in wanted] if isinstance(wanted, list) else re.split(r"[\s,]+", str(wanted))
        if environment is None:
            raise RecurringError(f"{self.place} runs only in {', '.join(names)}", "Name the environment with --env.")
        if environment not in names:
            raise LeftOut(f"it runs only in {', '.join(names)}")

    def disabled(self) -> bool:
        status = self.text("status")
        if status not in (None, "enabled", "disabled"):
            self.note(Remark(f'the job is paused: sidekiq-cron runs only "enabled", not {quote(status or "")}'))
        return status not in (None, "enabled") or self.value("enabled") is False

    def timing(self) -> dict[str, Any]:
        given = [key for key in TIMING_KEYS if self.value(key) not in (None, "", [])]
        if not given:
            raise LeftOut("it has no cron and no every")
        key, *ignored = given
        for other in ignored:
            self.note(Remark(f"{quote(other)} is not carried over: {key} comes first"))
        if key in ("at", "in"):
            raise LeftOut(f"{quote(key)} is a single run; use `pg-recurring enqueue`, or a job with only a start_at")
        value = self.value(key)
        schedule, *extras = value if isinstance(value, list) else [value]
        if isinstance(schedule, dict | list):
            raise LeftOut(f"its {key} must be text")
        timing = self.cron(str(schedule)) if key in _CRON_KEYS else self.every(schedule)
        if key == "interval":
            self.note("the interval now counts from each run's due time, not from when the last was enqueued")
        for extra in extras:
            if not isinstance(extra, dict):
                self.note(f"only the first value of {key} counts, not {quote(str(extra))}")
                continue
            for option, setting in extra.items():
                timing |= self.rufus_option(option, setting)
        return timing

    def cron(self, text: str) -> dict[str, Any]:
        schedule, zone = read_schedule(text, self.note)
        return {"schedule": schedule, "time_zone": zone or self.conversion.zone(self.place)}

    def every(self, duration: Any) -> dict[str, Any]:
        if not (seconds := read_duration(duration)):
            raise LeftOut("its interval is zero")
        zone = {"time_zone": self.conversion.time_zone} if self.conversion.time_zone else {}
        return self.conversion.interval(seconds) | zone

    def rufus_option(self, option: str, setting: Any) -> dict[str, Any]:
        """These counted from each start of the old scheduler. Here there is one start, so they count from now."""
        if option in ("first", "first_in", "first_at", "first_time"):
            try:
                delay = 0 if setting in ("now", "immediately") else read_duration(setting)
            except LeftOut:
                raise LeftOut(f"its {option} is not a duration; give the job a start_at instead") from None
            return {"start_at": self.conversion.later(delay)}
        if option == "times" and type(setting) is int and 0 < setting < 2**31:
            self.note("times is now max_runs, which does not start afresh on a restart")
            return {"max_runs": setting}
        if option in ("times", "last", "last_in", "last_at"):
            raise LeftOut(f"{option} ends its schedule; give the job an end_at or max_runs instead")
        self.note(f"the option {quote(option)} is not carried over")
        return {}

    def placement(self) -> dict[str, Any]:
        placement: dict[str, Any] = {"queue": queue} if (queue := self.text("queue")) else {}
        if (priority := self.value("priority")) is not None:
            if not re.fullmatch(r"-?[0-9]{1,9}", str(priority)):
                raise LeftOut(f"its priority, {quote(str(priority))}, is not a whole number of up to nine digits")
            placement["priority"] = int(priority)
        return placement

    def every_event(self) -> bool:
        kind = self.text("schedule_type") or "default"
        if kind not in ("default", "every_event"):
            raise LeftOut(f"its schedule_type, {quote(kind)}, is neither default nor every_event")
        return kind == "every_event"
