"""Printing for people and for scripts. Users' text is never read as markup, and its control characters are shown."""

from __future__ import annotations

import dataclasses
import datetime
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from pg_recurring.base import jsontext
from pg_recurring.base.text import visible

# JSON escapes C0 by itself; these too would be obeyed by a terminal.
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def say(text: str) -> None:
    click.echo(visible(text))


def note(text: str) -> None:
    """A remark that is not part of the result, so it goes to standard error."""
    click.echo(visible(text), err=True)


def width() -> int | None:
    """The terminal's width; None for a pipe or a file, where nothing is cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def page(lines: Sequence[str]) -> None:
    """Print lines that are already safe; through the pager if they do not fit on the screen."""
    if sys.stdout.isatty() and len(lines) >= shutil.get_terminal_size().lines:
        # As git does: keep colours, and leave the text on the screen afterwards.
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager("\n".join(lines))
    elif lines:
        click.echo("\n".join(lines))


def _plain(value: object) -> object:
    if isinstance(value, datetime.datetime):
        return (value.astimezone(datetime.timezone.utc) if value.tzinfo else value).isoformat()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return str(value)


def json_text(value: object) -> str:
    return _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", jsontext.dumps(value, _plain))


def print_json(value: object) -> None:
    click.echo(json_text(value).encode())


def print_json_list(items: Iterable[object]) -> None:
    """An array with an item on each line, written as the items come."""
    lead = "[\n"
    for item in items:
        click.echo(f"{lead}  {json_text(item)}".encode(), nl=False)
        lead = ",\n"
    click.echo("[]" if lead == "[\n" else "\n]")


def shows_progress() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """A spinner and the time so far, on a terminal's standard error. Yields a function that changes the text."""
    if not shows_progress():
        yield lambda activity: None
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(visible(activity))
        yield lambda activity: display.update(task, description=visible(activity))
