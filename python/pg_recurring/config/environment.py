"""Jobs from PG_RECURRING_SCHEDULE_<N>_* variables, for containers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pg_recurring.base.errors import ConfigError, Problem
from pg_recurring.base.options import OPTIONS
from pg_recurring.config.fields import nearest
from pg_recurring.config.model import Config
from pg_recurring.config.values import BadValue, field_value, parse_json

PREFIX = "PG_RECURRING_SCHEDULE_"
_VARIABLE = re.compile(rf"{PREFIX}(0|[1-9][0-9]{{0,8}})_(.+?)(_FILE)?")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_KEYS = {"CRON": "schedule", "NAME": "name"} | {key.upper(): key for key in OPTIONS}

_Entry = dict[str, tuple[str, str]]
"""Key -> the variable's name and its text."""


def take_jobs(config: Config, defaults: Mapping[str, Any], environ: Mapping[str, str], problems: list[Problem]) -> None:
    """Replace the jobs of `config` with those of the environment, if it has any."""
    entries = _entries(environ, problems)
    if not entries:
        return
    config.jobs_from_environment = True
    config.incomplete.clear()
    config.jobs = {}
    config.places = {path: place for path, place in config.places.items() if path[0] != "jobs"}
    for position, number in enumerate(sorted(entries)):
        if number > 0 and number - 1 not in entries:
            message = f"there is no entry {number - 1}: the numbering has a hole"
            problems.append(Problem(f"{PREFIX}{number}_*", None, message, f"Number this entry {position}."))
        _add_job(config, number, entries[number], defaults, problems)


def _entries(environ: Mapping[str, str], problems: list[Problem]) -> dict[int, _Entry]:
    entries: dict[int, _Entry] = {}
    # An empty variable counts as unset, as templates such as ${X:-} produce them.
    for variable in sorted(name for name in environ if name.startswith(PREFIX) and environ[name]):
        found = _VARIABLE.fullmatch(variable)
        if not found:
            problems.append(Problem(variable, None, "unknown variable", f"The form is {PREFIX}0_CRON."))
            continue
        entry = entries.setdefault(int(found[1]), {})
        key = _KEYS.get(found[2])
        if key is None:
            meant = _KEYS[nearest(found[2], [suffix.lower() for suffix in _KEYS]).upper()]
            hint = f"The nearest valid one is {PREFIX}{found[1]}_{'CRON' if meant == 'schedule' else meant.upper()}."
            problems.append(Problem(variable, None, "unknown variable", hint))
        elif _NOT_UTF8.search(environ[variable]):
            problems.append(Problem(variable, None, "it is not UTF-8"))
        elif key in entry:
            problems.append(Problem(variable, None, f"{entry[key][0]} is set too", "Set only one of the two."))
        else:
            entry[key] = (
                variable,
                _file_text(variable, environ[variable], problems) if found[3] else environ[variable],
            )
    return entries


def _file_text(variable: str, path: str, problems: list[Problem]) -> str:
    from pg_recurring.config.yaml_reader import read_text

    try:
        return read_text(Path(path)).rstrip("\r\n")
    except ConfigError as error:
        problems.append(Problem(variable, None, error.message, error.hint))
        return ""


def _add_job(config: Config, number: int, entry: _Entry, defaults: Mapping[str, Any], problems: list[Problem]) -> None:
    assert config.jobs is not None
    jobs = config.jobs
    keys = entry.keys() | defaults.keys()
    whole = f"{PREFIX}{number}_*"
    if not keys & {"schedule", "after", "after_all", "start_at"}:
        problems.append(Problem(whole, None, "half an entry: it has no schedule", f"Set {PREFIX}{number}_CRON."))
        return
    if not keys & {"sql", "handler"}:
        hint = f"Set {PREFIX}{number}_HANDLER or {PREFIX}{number}_SQL."
        problems.append(Problem(whole, None, "half an entry: it has no action", hint))
        return
    # A handler's name stays with its job when entries are renumbered, so history does too.
    name = entry.get("name", entry.get("handler", ("", "")))[1] or f"schedule-{number}"
    if name in jobs and "name" not in entry:
        name = f"{name}-{number}"
    if name in jobs:
        problems.append(Problem(whole, None, f'two entries are named "{name}"', f"Change {PREFIX}{number}_NAME."))
        return
    jobs[name] = {}
    config.places["jobs", name] = (whole, None)
    for key, (variable, text) in entry.items():
        if key != "name":
            config.places["jobs", name, key] = (variable, None)
            try:
                jobs[name][key] = field_value(key, parse_json(text) if OPTIONS[key].kind in ("json", "names") else text)
            except BadValue as bad:
                config.incomplete.add(name)
                problems.append(Problem(variable, None, f"{key} {bad.problem}", bad.hint))
