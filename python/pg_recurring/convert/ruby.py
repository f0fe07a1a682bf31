"""The entries of que-scheduler, resque-scheduler and sidekiq-cron, which share one form."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from pg_recurring.base.errors import RecurringError
from pg_recurring.config.tree import Map
from pg_recurring.convert import que
from pg_recurring.convert.conversion import Conversion, LeftOut, Note, holds, quote
from pg_recurring.convert.erb import UNKNOWN, Template
from pg_recurring.convert.fugit import read_duration, read_schedule
from pg_recurring.convert.ruby_file import TIMING_KEYS, Entry, entries
from pg_recurring.convert.ruby_yaml import Unquoted, json_value, lines_of, symbol_keys

_CARRIED = frozenset(
    (
        *("name", "class", "klass", "args", "queue", "priority", "description", "schedule_type"),
        *("status", "enabled", "rails_env", "env", *TIMING_KEYS),
    )
)
_INSTEAD = {
    "retry": "; see max_attempts",
    "date_as_argument": "; the handler finds the time in RECURRING_SCHEDULED_FOR",
    "include_metadata": "; the handler finds the time in RECURRING_SCHEDULED_FOR",
}
_HANDLER_ADVICE = (
    'Each job names its Ruby class as its handler. Add a handler "*" that runs the class in RECURRING_HANDLER',
    "with the arguments on standard input, or convert with --to que to keep Que's workers.",
)


@dataclass(frozen=True)
class RubyOptions:
    environment: str | None = None
    to_que: bool = False
    from_que: bool = False


def convert_ruby(document: Any, template: Template, origin: str, options: RubyOptions, conversion: Conversion) -> None:
    for entry in entries(document, origin, options.environment, conversion):
        name = entry.name.replace(UNKNOWN, "<%= ... %>")
        place = f"{origin}:{entry.line}: {quote(name)}"
        with conversion.entry(place) as note:
            if template.uncertain and not template.uncertain.isdisjoint((entry.line, *lines_of(entry.body))):
                raise LeftOut("it is inside a block of Ruby code; convert the file as ERB renders it")
            conversion.add(entry.name, _EntryReader(entry, place, options, conversion, note).job(), note)
    conversion.advice += que.ADVICE if options.to_que else _HANDLER_ADVICE


class _EntryReader:
    def __init__(self, entry: Entry, place: str, options: RubyOptions, conversion: Conversion, note: Note) -> None:
        if not isinstance(entry.body, Map):
            raise LeftOut("it is not a mapping with a cron or an every")
        self.name = entry.name
        self.body = symbol_keys(entry.body)
        self.place = place
        self.options = options
        self.conversion = conversion
        self.note = note

    def job(self) -> dict[str, Any]:
        self.check_environment()
        if UNKNOWN in self.name:
            raise LeftOut("its name is computed by Ruby; convert the file as ERB renders it")
        job = self.timing() | self.action()
        if self.disabled():
            job["paused"] = True
        if holds(self.body.get("description"), UNKNOWN):
            self.note("description is not carried over: it is computed by Ruby")
        elif description := self.text("description"):
            job["comment"] = description
        for key in self.body:
            if key not in _CARRIED:
                self.note(f"{quote(key)} is not carried over{_INSTEAD.get(key, '')}")
        return job

    def value(self, key: str) -> Any:
        value = json_value(self.body.get(key), self.note if key == "args" else lambda _: None)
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

    def check_environment(self) -> None:
        wanted = self.value("rails_env") or self.value("env")
        if wanted is None:
            return
        if isinstance(wanted, dict):
            raise LeftOut("its env must name environments")
        names = [str(name) for name in wanted] if isinstance(wanted, list) else re.split(r"[\s,]+", str(wanted))
        if self.options.environment is None:
            raise RecurringError(f"{self.place} runs only in {', '.join(names)}", "Name the environment with --env.")
        if self.options.environment not in names:
            raise LeftOut(f"it runs only in {', '.join(names)}")

    def disabled(self) -> bool:
        status = self.text("status")
        if status not in (None, "enabled", "disabled"):
            self.note(f'the job is paused: sidekiq-cron runs only the status "enabled", not {quote(status or "")}')
        return status not in (None, "enabled") or self.value("enabled") is False

    def timing(self) -> dict[str, Any]:
        given = [key for key in TIMING_KEYS if self.value(key) not in (None, "", [])]
        if not given:
            raise LeftOut("it has no cron and no every")
        key, *ignored = given
        for other in ignored:
            self.note(f"{quote(other)} is not carried over: {key} comes first")
        if key in ("at", "in"):
            raise LeftOut(f"{quote(key)} is a single run; use `pg-recurring enqueue`, or a job with only a start_at")
        value = self.value(key)
        schedule, *extras = value if isinstance(value, list) else [value]
        if isinstance(schedule, dict | list):
            raise LeftOut(f"its {key} must be text")
        timing = self.cron(str(schedule)) if key == "cron" else self.every(schedule)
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

    def action(self) -> dict[str, Any]:
        job_class = self.text("klass") or self.text("class") or self.name
        arguments, placement, every_event = self.arguments(), self.placement(), self.every_event()
        if job_class.rpartition("::")[2] == que.AUDIT_JOB:
            return {"sql": que.prune(arguments)}
        missed = {"missed": "all"} if every_event else {}
        if self.options.to_que:
            zone = self.conversion.zone(self.place) if every_event else None
            return {"sql": que.insert(job_class, arguments, placement, zone)} | missed
        if every_event:
            self.note("the occurrence is no longer the first argument: it is in RECURRING_SCHEDULED_FOR")
        return {"handler": job_class, "args": arguments} | placement | missed

    def arguments(self) -> list[Any]:
        if "args" not in self.body:
            return []
        value = self.value("args")
        if value is None and not self.options.from_que:
            self.note("empty args is passed as [null], as by que-scheduler; the other two pass [], so check it")
        elif isinstance(value, str) and value.startswith(("[", "{")) and not self.options.from_que:
            self.note("args is passed as one string; sidekiq-cron would have parsed it as JSON, so check it")
        return value if isinstance(value, list) else [value]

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
