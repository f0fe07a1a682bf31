"""Turning the command line's words into a job's settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from psycopg.types.json import Jsonb

from pg_recurring.base.errors import NotFound
from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS, Option
from pg_recurring.client import Client
from pg_recurring.config.values import BadValue, parse_json

Command = TypeVar("Command", bound=Callable[..., Any])

RUN_ID = click.IntRange(1, 2**63 - 1)


def _json(text: str) -> Jsonb:
    try:
        return Jsonb(parse_json(text))
    except BadValue as bad:
        raise click.BadParameter(f"it {bad.problem}. {bad.hint}") from None


def _list_or_none(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str] | None:
    return list(values) or None


def _option(key: str, option: Option) -> Callable[[Command], Command]:
    flag = key.replace("_", "-")
    text = option.help if option.default is None else f"{option.help} Default: {str(option.default).lower()}."
    if option.kind == "boolean":
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    if option.choices:
        return click.option(f"--{flag}", type=click.Choice(option.choices, case_sensitive=False), help=text)
    if option.kind == "names" or key == "after":
        return click.option(
            f"--{flag}", multiple=True, callback=_list_or_none, metavar=option.metavar, help=f"{text} Repeatable."
        )
    types: dict[str, Any] = {"json": _json, "integer": int}
    return click.option(f"--{flag}", type=types.get(option.kind, str), metavar=option.metavar, help=text)


def setting_options(*keys: str, of: Mapping[str, Option] = OPTIONS) -> Callable[[Command], Command]:
    """An option for each of these options of a job or a queue. One that is not given is None."""

    def decorate(command: Command) -> Command:
        for key in reversed(keys):
            command = _option(key, of[key])(command)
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


def check_durations(client: Client, settings: Mapping[str, Any]) -> None:
    """Refuse a number without a unit, as apply does."""
    for key, option in (OPTIONS | QUEUE_OPTIONS).items():
        if option.kind == "interval" and settings.get(key) is not None:
            client.duration(settings[key], key)


def run_with_key(client: Client, key: str, owner: str | None) -> int:
    run_id = client.find_run(key, owner=owner)
    if run_id is None:
        raise NotFound(f'no run has the key "{key}"', "A run gives up its key when it is cancelled or pruned.")
    return run_id


def refuse_unquoted(extra: Sequence[str], example: str) -> None:
    if extra:
        raise click.UsageError(
            f"Too many arguments. Quote the schedule, or the shell splits it and expands each *: {example}"
        )
