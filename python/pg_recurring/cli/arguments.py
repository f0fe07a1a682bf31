"""Turning the command line's words into a job's settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from psycopg.types.json import Jsonb

from pg_recurring.client import Client
from pg_recurring.config.fields import CHOICES, JOB_FIELDS
from pg_recurring.config.values import BadValue, parse_json

Command = TypeVar("Command", bound=Callable[..., Any])

RUN_ID = click.IntRange(1, 2**63 - 1)

_HELP = {
    "sql": ("SQL", "The SQL to run."),
    "handler": ("NAME", "The handler to run, by its name in the agent's file."),
    "args": ("JSON", "A JSON value for the action."),
    "time_zone": ("ZONE", "The schedule's zone. Default: the one at its end, else UTC."),
    "start_at": ("TIME", "The first instant that may run."),
    "end_at": ("TIME", "The last instant that may run."),
    "max_runs": ("N", "Finish after this many scheduled runs."),
    "missed": (None, "Which of several due occurrences run. Default: latest."),
    "grace": ("INTERVAL", "How late a run may start under --missed skip. Default: 5 minutes."),
    "overlap": (None, "What happens while an earlier run is unfinished. Default: wait."),
    "queue": ("NAME", "Default: default."),
    "priority": ("N", "Lower starts first. Default: 100."),
    "max_attempts": ("N", "Failed attempts before the run fails. Default: 1."),
    "retry_delay": ("INTERVAL", "The wait between attempts. Default: it grows with each."),
    "timeout": ("INTERVAL", "Stop an attempt after this long."),
    "rerun_lost": (None, "Try again when the agent is lost. Default: yes."),
    "transactional": (None, "Run the SQL in one transaction. Default: decided from its text."),
    "jitter": ("INTERVAL", "Start later by a fixed share of this."),
    "except_calendar": ("NAME", "No occurrences on this calendar's dates."),
    "after": ("JOB", "In place of a schedule: run when that job succeeds."),
    "on_failure": ("JOB", "The job to run when a run fails for good."),
    "paused": (None, "Default: leave it as it is."),
    "comment": ("TEXT", "For people."),
}


def _json(text: str) -> Jsonb:
    try:
        return Jsonb(parse_json(text))
    except BadValue as bad:
        raise click.BadParameter(f"it {bad.problem}. {bad.hint}") from None


def _option(key: str) -> Callable[[Command], Command]:
    flag = key.replace("_", "-")
    metavar, text = _HELP[key]
    kind = JOB_FIELDS[key]
    if kind == "boolean":
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    if key in CHOICES:
        return click.option(f"--{flag}", type=click.Choice(CHOICES[key], case_sensitive=False), help=text)
    types: dict[str, Any] = {"json": _json, "integer": int}
    return click.option(f"--{flag}", type=types.get(kind, str), metavar=metavar, help=text)


def setting_options(*keys: str) -> Callable[[Command], Command]:
    """An option for each of these arguments of recurring.schedule. One that is not given is None."""

    def decorate(command: Command) -> Command:
        for key in reversed(keys):
            command = _option(key)(command)
        return command

    return decorate


sql_file_option = click.option(
    "--sql-file", type=click.Path(path_type=Path), metavar="FILE", help="Read the SQL from a file; - is standard input."
)


def file_path(path: Path) -> Path:
    return Path("/dev/stdin") if str(path) == "-" else path


def chosen_sql(ways: Mapping[str, str | Path | None]) -> str | None:
    """The SQL, from the one of these ways by which it was given."""
    from pg_recurring.config.yaml_reader import read_text

    given = {way: value for way, value in ways.items() if value is not None}
    if len(given) > 1:
        raise click.UsageError(f"Give the SQL once, not by both {' and '.join(given)}.")
    sql = next(iter(given.values()), None)
    return read_text(file_path(sql)) if isinstance(sql, Path) else sql


def read_durations(client: Client, settings: dict[str, Any]) -> None:
    """Read them as apply does, so that a number without a unit is refused here too."""
    for key, text in settings.items():
        if JOB_FIELDS.get(key) == "interval" and text is not None:
            [(settings[key],)] = client.conn.execute("SELECT recurring._read_duration(%s, %s)::text", (key, text))


def refuse_unquoted(extra: Sequence[str], example: str) -> None:
    if extra:
        raise click.UsageError(
            f"Too many arguments. Quote the schedule, or the shell splits it and expands each *: {example}"
        )
