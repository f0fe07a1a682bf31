"""From a parsed file to a Config, noting every mistake on the way. What a value means is for the database to judge."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from pg_recurring.config.fields import CHOICES, HANDLER_KEYS, JOB_FIELDS, TOP_KEYS, nearest
from pg_recurring.config.model import Config, Handler
from pg_recurring.config.tree import Map, Seq
from pg_recurring.config.yaml_writer import inline
from pg_recurring.errors import Problem

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}")
_ISO_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})")
_PYTHON_TARGET = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*(\.[^\W\d]\w*)*")


class BadValue(Exception):
    """The end of a sentence that starts with the key, and a hint."""

    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint


def field_value(key: str, value: Any, written: str | None = None) -> Any:
    """A job's value as recurring.apply takes it. `written` is the source text of a number or a boolean."""
    kind = JOB_FIELDS[key]
    if _holds_nul(value):
        raise BadValue("holds a NUL character, which PostgreSQL cannot store")
    if value is None or kind == "json" or (kind == "schedule" and isinstance(value, dict | list)):
        return value
    if kind == "boolean":
        return _boolean(value)
    if kind == "integer":
        return _integer(value)
    text = _text(value, written)
    if key in CHOICES and text not in CHOICES[key]:
        raise BadValue(f"cannot be {_shown(text)}", f"Use one of: {', '.join(CHOICES[key])}.")
    return text


def _holds_nul(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_nul, value)) or any(map(_holds_nul, value.values()))
    return any(map(_holds_nul, value)) if isinstance(value, list) else isinstance(value, str) and "\0" in value


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f'"{value[:60]}"' if isinstance(value, str) else inline(value)[:60]


def _text(value: Any, written: str | None) -> str:
    if value is None or isinstance(value, dict | list):
        hint = None if value is None else "Quote text that starts with { or [, or that holds a colon and a space."
        raise BadValue(f"must be text, not {_shown(value)}", hint)
    if _holds_nul(value):
        raise BadValue("holds a NUL character")
    return str(value) if written is None else written


def _boolean(value: Any) -> bool:
    word = "" if isinstance(value, dict | list) else str(value).lower()
    if word not in _BOOLEANS:
        raise BadValue(f"must be true or false, not {_shown(value)}")
    return _BOOLEANS[word]


def _integer(value: Any) -> int:
    if not isinstance(value, str | int | Decimal) or not _WHOLE_NUMBER.fullmatch(str(value)):
        raise BadValue(f"must be a whole number, not {_shown(value)}")
    return int(value)


def _date(value: Any) -> str:
    found = _ISO_DATE.fullmatch(value) if isinstance(value, str) else None
    if not found:
        raise BadValue(f"must be a date, not {_shown(value)}", "Write it as year-month-day, such as 2027-12-25.")
    try:
        return datetime.date(*map(int, found.groups())).isoformat()
    except ValueError:
        raise BadValue(f"names a day that does not exist: {value}") from None


class DocumentReader:
    """Reads one file's document. A part with a mistake is noted in `problems`, and the rest is still read."""

    def __init__(self, origin: str, folder: Path, problems: list[Problem]) -> None:
        self.config = Config(origin=origin)
        self.folder = folder
        self.problems = problems
        self.defaults: dict[str, Any] = {}

    def read(self, document: Any) -> Config:
        if document is None:
            return self.config
        if not isinstance(document, Map):
            hint = "For a crontab or another tool's file, use pg-recurring convert."
            self.note(1, f"the file must be a mapping with the keys {', '.join(TOP_KEYS)}", hint)
            return self.config
        for key in self.known_keys(document, TOP_KEYS, "", extensions=True):
            self.place((key,), document.lines[key])
        if document.get("source") is not None:
            self.config.source = self.text(document, "source", "source")
        for name, entry in self.entries(document, "handlers", "handler"):
            self.read_handler(name, entry)
        self.read_calendars(self.section(document, "calendars", "calendars"))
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
                hint = f'The nearest valid key is "{nearest(key, valid)}".'
                self.note(mapping.lines[key], f'{where}unknown key "{key}"', hint)

    def section(self, parent: Map, key: str, label: str) -> Map:
        """The mapping under a key; an empty one if it is absent or is not a mapping."""
        value = parent.get(key)
        if isinstance(value, Map):
            return value
        if value is not None:
            hint = "Write each entry as an indented  name: value  line, with no dash."
            self.note(parent.lines[key], f"{label} must be a mapping, not {_shown(value)}", hint)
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
                hint = f"Indent the {noun}'s keys under its name."
                self.note(section.lines[name], f'{noun} "{name}" must be a mapping, not {_shown(entry)}', hint)

    def text(self, parent: Any, key: str | int, label: str) -> str:
        try:
            return _text(parent[key], parent.written.get(key))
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

    def fields(self, entry: Map, path: tuple[str, ...], where: str) -> dict[str, Any]:
        result = {}
        for key in self.known_keys(entry, JOB_FIELDS, where):
            self.place((*path, key), entry.lines[key])
            try:
                result[key] = field_value(key, entry[key], entry.written.get(key))
            except BadValue as bad:
                self.note(entry.lines[key], f"{where}{key} {bad.problem}", bad.hint)
        return result

    def read_calendars(self, section: Map) -> None:
        for name, dates in section.items():
            self.place(("calendars", name), section.lines[name])
            self.config.calendars[name] = []
            if not isinstance(dates, Seq):
                message = f'calendar "{name}" must be a list of dates, not {_shown(dates)}'
                self.note(section.lines[name], message, "For example: [2027-01-01, 2027-12-25]")
                continue
            for index, date in enumerate(dates):
                try:
                    self.config.calendars[name].append(_date(date))
                except BadValue as bad:
                    self.note(dates.lines[index], f'calendar "{name}": an entry {bad.problem}', bad.hint)

    def read_handler(self, name: str, entry: Map) -> None:
        where = f'handler "{name}": '
        settings: dict[str, Any] = {"cwd": str(self.folder)}
        for key in self.known_keys(entry, HANDLER_KEYS, where):
            self.place(("handlers", name, key), entry.lines[key])
            try:
                if entry[key] is not None:
                    settings[key] = self.handler_setting(entry, key, where)
            except BadValue as bad:
                self.note(entry.lines[key], f"{where}{key} {bad.problem}", bad.hint)
        if (entry.get("command") is None) == (entry.get("python") is None):
            self.problems.append(self.config.problem(("handlers", name), f"{where}give either command or python"))
        if "python" in settings:
            settings["import_path"] = tuple(dict.fromkeys((settings["cwd"], str(self.folder), os.getcwd())))
        self.config.handlers[name] = Handler(**settings)

    def handler_setting(self, entry: Map, key: str, where: str) -> Any:
        value = entry[key]
        if key == "command":
            return self.command(value, where)
        if key == "env":
            variables = self.section(entry, key, f"{where}env")
            if any(not name or "=" in name or "\0" in name for name in variables):
                raise BadValue("has a name that is empty or holds =", "Write each variable as  NAME: value")
            return {name: self.word(variables, name, f"{where}env {name}") for name in variables}
        if key == "database":
            return _boolean(value)
        if key == "ok_exit":
            codes = tuple(map(_integer, value if isinstance(value, Seq) else [value]))
            if not codes or not all(0 <= code <= 255 for code in codes):
                raise BadValue("must list exit codes from 0 to 255")
            return codes
        text = _text(value, entry.written.get(key))
        if key == "cwd":
            return os.path.normpath(self.folder / os.path.expanduser(text))
        if not _PYTHON_TARGET.fullmatch(text):
            raise BadValue(f"must be module:function, not {_shown(text)}", "For example: myapp.reports:daily")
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
