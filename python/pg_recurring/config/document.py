"""From a parsed document to a Config, noting every mistake on the way."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pg_recurring.base.errors import Problem
from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS
from pg_recurring.base.targets import concurrency_problem
from pg_recurring.config.fields import HANDLER_KEYS, REPEAT_KEYS, TOP_KEYS, WINDOW_KEYS, nearest
from pg_recurring.config.model import Config, Handler
from pg_recurring.config.tree import Map, Seq
from pg_recurring.config.values import (
    NO_BREAK_SPACE,
    BadValue,
    as_boolean,
    as_date,
    as_integer,
    as_text,
    field_value,
    shown,
)

# Arguments of recurring.schedule that a file gives in another way.
_NOT_KEYS = {
    "name": "A job's name is its key under  jobs:",
    "owner": "A file's jobs belong to the role that applies it. To apply it as another, give --role.",
}

_PYTHON_TARGET = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*(\.[^\W\d]\w*)*")


class DocumentReader:
    """Reads one file's document. A part with a mistake is noted in `problems`, and the rest is still read."""

    def __init__(self, origin: str, folder: Path, problems: list[Problem]) -> None:
        self.config = Config(origin=origin)
        self.folder = folder
        self.problems = problems
        self.defaults: dict[str, Any] = {}
        self.names_source = False

    def read(self, document: Any) -> Config:
        if not isinstance(document, Map):
            hint = "For a crontab or another tool's file, use pg-recurring convert."
            self.note(1, f"the file must be a mapping with the keys {', '.join(TOP_KEYS)}", hint)
            return self.config
        for key in self.known_keys(document, TOP_KEYS, "", extensions=True):
            self.place((key,), document.lines[key])
        if document.get("source") is not None:
            self.config.source = self.text(document, "source", "source")
        self.names_source = bool(self.config.source or document.written.get("source"))
        for name, entry in self.entries(document, "handlers", "handler"):
            self.read_handler(name, entry)
        self.read_calendars(self.section(document, "calendars", "calendars"))
        for name, entry in self.entries(document, "queues", "queue"):
            self.read_queue(name, entry)
        self.defaults = self.fields(self.section(document, "defaults", "defaults"), ("defaults",), "defaults: ")
        if "jobs" in document:
            self.read_jobs(document)
        return self.config

    def note(self, line: int, message: str, hint: str | None = None) -> None:
        self.problems.append(Problem(self.config.origin, line, message, hint))

    def place(self, path: tuple[str, ...], line: int) -> None:
        self.config.places[path] = (self.config.origin, line)

    def known_keys(self, mapping: Map, valid: Collection[str], where: str, extensions: bool = False) -> Iterator[str]:
        for key in mapping:
            if key in valid:
                yield key
            elif not (extensions and (key.startswith("x-") or key == "$schema")):
                self.note_unknown(mapping, key, valid, where)

    def note_unknown(self, mapping: Map, key: str, valid: Collection[str], where: str) -> None:
        hint = f'The nearest valid key is "{nearest(key, valid)}".'
        if "\xa0" in key:
            hint = NO_BREAK_SPACE
        elif mapping.written.get(key) == "" and mapping.lines[key] == mapping.line and len(mapping) > 1:
            hint += " Between { and }, quote a value that holds a comma."
        elif valid is OPTIONS and key in _NOT_KEYS:
            hint = _NOT_KEYS[key]
        elif valid is TOP_KEYS and isinstance(mapping[key], Map) and mapping[key].keys() & {"schedule", "sql"}:
            hint = "If this is a job, indent it under  jobs:"
        self.note(mapping.lines[key], f"{where}unknown key {shown(key)}", hint)

    def section(self, parent: Map, key: str, label: str) -> Map:
        """The mapping under a key; an empty one if it is absent or is not a mapping."""
        value = parent.get(key)
        if isinstance(value, Map):
            return value
        if value is not None:
            hint = "Write each entry as an indented  name: value  line, with no dash."
            self.note(parent.lines[key], f"{label} must be a mapping, not {shown(value)}", hint)
        return Map()

    def entries(self, document: Map, key: str, noun: str) -> Iterator[tuple[str, Map]]:
        section = self.section(document, key, key)
        for name, entry in section.items():
            self.place((key, name), section.lines[name])
            if not name or "\0" in name:
                self.note(section.lines[name], f"a {noun}'s name cannot be empty or hold a NUL character")
            elif isinstance(entry, Map):
                yield name, entry
            else:
                hint = NO_BREAK_SPACE if "\xa0" in shown(entry) else f"Indent the {noun}'s keys under its name."
                self.note(section.lines[name], f'{noun} "{name}" must be a mapping, not {shown(entry)}', hint)

    def text(self, parent: Any, key: str | int, label: str) -> str:
        try:
            return as_text(parent[key], parent.written.get(key))
        except BadValue as bad:
            self.note(parent.lines[key], f"{label} {bad.problem}", bad.hint)
            return ""

    def read_jobs(self, document: Map) -> None:
        if document["jobs"] is None:
            # A file that was cut short must not unschedule everything.
            self.note(document.lines["jobs"], "jobs is empty", "To remove every job of this source, write jobs: {}")
        self.config.jobs = {}
        for name, entry in self.entries(document, "jobs", "job"):
            self.config.jobs[name] = self.fields(entry, ("jobs", name), f'job "{name}": ')
            if len(self.config.jobs[name]) < len(entry):
                self.config.incomplete.add(name)

    def fields(self, entry: Map, path: tuple[str, ...], where: str) -> dict[str, Any]:
        result = {}
        for key in self.known_keys(entry, OPTIONS, where):
            self.place((*path, key), entry.lines[key])
            if key == "schedule" and not self.window_keys_known(entry[key], where):
                continue
            try:
                result[key] = field_value(key, entry[key], entry.written.get(key))
            except BadValue as bad:
                self.note(entry.lines[key], f"{where}{key} {bad.problem}", bad.hint)
        return result

    def window_keys_known(self, window: Any, where: str, valid: Collection[str] = WINDOW_KEYS) -> bool:
        """The database would refuse an unknown key too, but only here is its line known."""
        known = True
        for key in window if isinstance(window, Map) else ():
            if key.lower() not in valid:
                self.note_unknown(window, key, valid, f"{where}schedule: ")
                known = False
            elif key.lower() == "repeat":
                known &= self.window_keys_known(window[key], where, REPEAT_KEYS)
        return known

    def read_calendars(self, section: Map) -> None:
        for name, dates in section.items():
            self.place(("calendars", name), section.lines[name])
            self.config.calendars[name] = []
            if "\0" in name:
                self.note(section.lines[name], "a calendar's name cannot hold a NUL character")
            if not isinstance(dates, Seq):
                message = f'calendar "{name}" must be a list of dates, not {shown(dates)}'
                self.note(section.lines[name], message, "For example: [2027-01-01, 2027-12-25]")
                continue
            for index, date in enumerate(dates):
                try:
                    self.config.calendars[name].append(as_date(date))
                except BadValue as bad:
                    self.note(dates.lines[index], f'calendar "{name}": an entry {bad.problem}', bad.hint)

    def read_queue(self, name: str, entry: Map) -> None:
        where = f'queue "{name}": '
        settings = self.config.queues[name] = {}
        for key in self.known_keys(entry, QUEUE_OPTIONS, where):
            self.place(("queues", name, key), entry.lines[key])
            try:
                if entry[key] is not None:
                    settings[key] = field_value(key, entry[key], entry.written.get(key), QUEUE_OPTIONS)
                elif entry.written.get(key) == "":
                    # A template with an unset variable must not lift a limit.
                    raise BadValue("is empty", "Give it a value, or leave the key out.")
            except BadValue as bad:
                # The database would report this key once more, as missing beside the others.
                self.config.queues[name] = {}
                self.note(entry.lines[key], f"{where}{key} {bad.problem}", bad.hint)

    def read_handler(self, name: str, entry: Map) -> None:
        where = f'handler "{name}": '
        settings: dict[str, Any] = {"cwd": str(self.folder)}
        for key in self.known_keys(entry, HANDLER_KEYS, where):
            self.place(("handlers", name, key), entry.lines[key])
            try:
                if entry[key] is not None or (key, entry.written.get(key)) == ("cwd", "~"):
                    settings[key] = self.handler_setting(entry, key, where)
            except BadValue as bad:
                self.note(entry.lines[key], f"{where}{key} {bad.problem}", bad.hint)
        if (entry.get("command") is None) == (entry.get("python") is None):
            self.problems.append(self.config.problem(("handlers", name), f"{where}give either command or python"))
        if "reuse" in settings and "command" in settings:
            hint = "A command is started anew for each attempt. Remove the key."
            self.note(entry.lines["reuse"], f"{where}reuse is only for a python handler", hint)
        if "python" in settings:
            settings["import_path"] = tuple(dict.fromkeys((settings["cwd"], str(self.folder), os.getcwd())))
        self.config.handlers[name] = handler = Handler(**settings)
        if problem := concurrency_problem(
            handler.concurrency, in_kept_worker=bool(handler.python) and handler.may_reuse
        ):
            self.note(entry.lines["concurrency"], f"{where}{problem}")

    def handler_setting(self, entry: Map, key: str, where: str) -> Any:
        value = entry[key]
        if key == "command":
            return self.command(value, where)
        if key == "env":
            variables = self.section(entry, key, f"{where}env")
            if any(not name or "=" in name or "\0" in name for name in variables):
                raise BadValue("has a name that is empty or holds =", "Write each variable as  NAME: value")
            return {name: self.word(variables, name, f"{where}env {name}") for name in variables}
        if key in ("database", "reuse"):
            return as_boolean(value)
        if key == "concurrency":
            return as_integer(value)
        if key == "ok_exit":
            codes = tuple(map(as_integer, value if isinstance(value, Seq) else [value]))
            if not codes or not all(0 <= code <= 255 for code in codes):
                raise BadValue("must list exit codes from 0 to 255")
            return codes
        if key == "cwd":
            return os.path.normpath(self.folder / os.path.expanduser(self.word(entry, key, f"{where}cwd")))
        text = as_text(value, entry.written.get(key))
        if not _PYTHON_TARGET.fullmatch(text):
            raise BadValue(f"must be module:function, not {shown(text)}", "For example: myapp.reports:daily")
        return text

    def command(self, value: Any, where: str) -> tuple[str, ...]:
        if isinstance(value, str) and re.fullmatch(r"[\w./+-]+", value):
            return (value,)
        if not isinstance(value, Seq) or not value or value[0] == "":
            hint = 'No shell splits it: write [program, argument, ...], or [sh, -c, "..."] to use one.'
            raise BadValue("must be a list of a program and its arguments", hint)
        return tuple(self.word(value, index, f"{where}each word of command") for index in range(len(value)))

    def word(self, parent: Any, key: str | int, label: str) -> str:
        """Text for a process, where even `null` and `~` mean themselves."""
        return str(parent.written[key]) if key in parent.written else self.text(parent, key, label)
