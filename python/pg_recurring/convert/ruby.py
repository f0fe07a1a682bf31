"""The entries of que-scheduler, resque-scheduler, sidekiq-cron and Solid Queue, as jobs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pg_recurring.base.errors import RecurringError
from pg_recurring.convert import RUBY_KINDS, que, ruby_tools
from pg_recurring.convert.conversion import Conversion, LeftOut, Remark, holds, quote
from pg_recurring.convert.erb import UNKNOWN, Template
from pg_recurring.convert.ruby_app import RubyApp
from pg_recurring.convert.ruby_entry import EntryReader
from pg_recurring.convert.ruby_file import TIMING_KEYS, entries
from pg_recurring.convert.ruby_tools import QUE, SOLID_QUEUE
from pg_recurring.convert.ruby_yaml import has_symbols, lines_of

_CARRIED = frozenset(
    (
        *("name", "class", "klass", "args", "queue", "priority", "description", "schedule_type"),
        *("status", "enabled", "rails_env", "env", *TIMING_KEYS),
    )
)
_INSTEAD = {
    "retry": "; set it in the class, with sidekiq_options",
    "date_as_argument": "; the handler finds the time in RECURRING_SCHEDULED_FOR",
    "include_metadata": "; the handler finds the time in RECURRING_SCHEDULED_FOR",
}
_HANDLER_ADVICE = (
    'Each job names its Ruby class as its handler. Add a handler "*" that enqueues the class in RECURRING_HANDLER',
    "with the arguments on standard input, RECURRING_QUEUE and RECURRING_PRIORITY. docs/ruby.md has recipes.",
)
# The class through which Solid Queue evaluates an entry's `command`.
_COMMAND_CLASS = "SolidQueue::RecurringJob"
# What a handler is told when the entry names no queue or no priority.
_DEFAULTS = {"queue": "default", "priority": 100}


@dataclass(frozen=True)
class RubyOptions:
    environment: str | None = None
    to_que: bool = False
    que_version: int | None = None
    active_job: bool | None = None
    """Whether the classes that the app's source does not show are ActiveJob's."""


class RubyFile:
    def __init__(self, origin: str, tool: str | None, options: RubyOptions, conversion: Conversion) -> None:
        self.origin = origin
        self.tool = tool
        self.options = options
        self.conversion = conversion
        self.app = RubyApp(Path(origin))
        self.que_version = self.choose_que_version() if options.to_que else None
        self.earlier_jobs = len(conversion.jobs)

    def choose_que_version(self) -> int:
        given, locked = self.options.que_version, self.app.major_versions.get("que")
        if locked not in (None, 1, 2):
            raise RecurringError(f"the app's Gemfile.lock has Que {locked}", "--to que is for Que 1 and Que 2.")
        if given and locked and given != locked:
            raise RecurringError(f"the app's Gemfile.lock has Que {locked}", f"Give --que-version {locked}.")
        return given or locked or 2

    def convert(self, document: Any, template: Template) -> None:
        found = list(entries(document, self.origin, self.options.environment, self.conversion))
        self.tool = self.tool or ruby_tools.recognise(found, self.origin, self.options.to_que)
        if self.tool is None:
            self.conversion.warn(
                self.origin,
                "each job makes up for its last missed run, as under que-scheduler, but nothing says that the file is "
                f"that tool's; name the tool with --from: {', '.join(RUBY_KINDS)}",
            )
        # The audit job goes last, because its SQL names all the others.
        for entry in sorted(found, key=lambda entry: holds([entry.name, entry.body], que.AUDIT_JOB)):
            place = f"{self.origin}:{entry.line}: {quote(entry.name.replace(UNKNOWN, '<%= ... %>'))}"
            with self.conversion.entry(place) as note:
                if template.uncertain and not template.uncertain.isdisjoint((entry.line, *lines_of(entry.body))):
                    raise LeftOut("it is inside a block of Ruby code; convert the file as ERB renders it")
                self.conversion.add(entry.name, self.job(EntryReader(entry, place, self.conversion, note)), note)
        if self.que_version:
            self.conversion.advice.append(f"These jobs insert into the que_jobs table of Que {self.que_version}.")
            for path, setting in self.app.queue_renamings():
                self.conversion.warn(str(path), f"{setting} is not followed; check the queue in each job's SQL")
        else:
            self.conversion.advice += _HANDLER_ADVICE

    def job(self, entry: EntryReader) -> dict[str, Any]:
        entry.check_environment(self.options.environment)
        if UNKNOWN in entry.name:
            raise LeftOut("its name is computed by Ruby; convert the file as ERB renders it")
        job = entry.timing() | self.action(entry)
        if entry.every_event():
            job["missed"] = "all"
        elif self.tool not in (QUE, None):
            job["missed"] = "skip"
        if entry.disabled():
            job["paused"] = True
        if holds(entry.body.get("description"), UNKNOWN):
            entry.note(Remark("description is not carried over: it is computed by Ruby"))
        elif description := entry.text("description"):
            job["comment"] = description
        for key in entry.body:
            if key == "active_job":
                entry.note(Remark('"active_job" is not carried over: the handler can tell from the class'))
            elif key not in _CARRIED and (key, self.tool) != ("command", SOLID_QUEUE):
                entry.note(f"{quote(key)} is not carried over{_INSTEAD.get(key, '')}")
        return job

    def action(self, entry: EntryReader) -> dict[str, Any]:
        job_class, arguments = self.call(entry)
        if job_class.rpartition("::")[2] == que.AUDIT_JOB:
            return {"sql": que.prune(arguments, [*list(self.conversion.jobs)[self.earlier_jobs :], entry.name])}
        if self.que_version:
            return {"sql": que.insert(self.que_row(entry, job_class, arguments), self.que_version)}
        if entry.every_event():
            entry.note("the occurrence is no longer the first argument: it is in RECURRING_SCHEDULED_FOR")
        placement = entry.placement()
        for key, value in placement.items():
            if value == _DEFAULTS[key] and self.app.job_class(job_class).settings.get(key, str(value)) != str(value):
                entry.note(f"a handler cannot tell {key}: {value} from no {key}, so one that the class sets would win")
        return {"handler": job_class, "args": arguments} | placement

    def call(self, entry: EntryReader) -> tuple[str, list[Any]]:
        """The entry's class, and its arguments."""
        job_class = entry.text("klass") or entry.text("class")
        if self.tool == SOLID_QUEUE and not job_class:
            if not (command := entry.text("command")):
                raise LeftOut("it has no class and no command")
            return _COMMAND_CLASS, [command]
        if self.tool == SOLID_QUEUE and has_symbols(entry.body.get("args")):
            entry.note("a symbol among its args is passed as a string")
        arguments = ruby_tools.arguments(entry.value("args"), self.tool, entry.note) if "args" in entry.body else []
        return job_class or entry.name, arguments

    def que_row(self, entry: EntryReader, name: str, arguments: list[Any]) -> que.Row:
        known = self.app.job_class(name)
        active_job = self.options.active_job if known.active_job is None else known.active_job
        if active_job is None:
            entry.note(
                f"{quote(name)} is taken for a Que::Job, as the app's source does not show it; "
                "say which it is with --active-job or --no-active-job"
            )
        # que-scheduler gives an ActiveJob the queue "default" if the entry has none, whatever the class says.
        forced = {"queue": "default"} if active_job and self.tool == QUE else {}
        placement: dict[str, Any] = known.settings | forced | entry.placement()
        if unseen := " and ".join(key for key in _DEFAULTS if key in placement and placement[key] is None):
            entry.note(
                f"the app's source does not show its class's {unseen}, so the job gets Que's default; "
                f"give the entry its {unseen}"
            )
        priority = None if placement.get("priority") is None else int(placement["priority"])
        zone = self.conversion.zone(entry.place) if entry.every_event() else None
        as_text = entry.every_event() and self.passes_occurrence_as_text(entry)
        return que.Row(name, bool(active_job), arguments, placement.get("queue"), priority, zone, as_text)

    def passes_occurrence_as_text(self, entry: EntryReader) -> bool:
        if version := self.app.major_versions.get("que-scheduler"):
            return version >= 7
        # que-scheduler 7 needs Que 2.
        if self.que_version == 1:
            return False
        entry.note(
            "its first argument is the due time as ISO 8601 text, as from que-scheduler 7, but earlier versions passed "
            "a time; convert the file where it lies in the app, so that Gemfile.lock shows the version"
        )
        return True
