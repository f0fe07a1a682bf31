"""Tables and lists of fields that fit the terminal: one line to a row, the least useful columns dropped first."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from pg_recurring.base.text import visible
from pg_recurring.cli import terminal

_GAP = 2
_LONGEST_CELL = 2000
_COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    "paused": "yellow",
    "retrying": "yellow",
    "warning": "yellow",
    "lost": "red",
    "failed": "red",
    "timed_out": "red",
    "error": "red",
}


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Any], object]
    cut_to: int | None = None
    """The narrowest that it may be cut; None: never cut."""
    drop: int = 0
    """On a narrow terminal the highest goes first; 0 always stays."""
    coloured: bool = False


def coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS[state]) if state in _COLOURS else state


def table(columns: Sequence[Column], rows: Iterable[Any]) -> list[str]:
    from rich.cells import cell_len, set_cell_size

    rows = list(rows)
    cells = {column: [_cell(column.cell(row)) for row in rows] for column in columns}
    needed = {
        column: max(map(cell_len, [column.title, *texts]))
        for column, texts in cells.items()
        if any(texts) or not column.drop
    }
    widths = fitted(needed, terminal.width())

    def padded(text: str, column: Column) -> str:
        room = widths[column]
        if cell_len(text) > room:
            text = set_cell_size(text, room - 1) + "…"
        return (coloured(text) if column.coloured else text) + " " * (room - cell_len(text) + _GAP)

    header = "".join(padded(column.title, column) for column in widths).rstrip()
    body = ("".join(padded(cells[column][index] or "-", column) for column in widths) for index in range(len(rows)))
    return [click.style(header, bold=True), *(line.rstrip() for line in body)]


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    return visible(text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…")


def fitted(needed: dict[Column, int], room: int | None) -> dict[Column, int]:
    """The columns that stay, and their widths."""
    if room is None:
        return needed
    widths = {column: min(size, column.cut_to or size) for column, size in needed.items()}

    def room_left() -> int:
        return room - sum(widths.values()) - _GAP * (len(widths) - 1)

    for column in sorted((column for column in widths if column.drop), key=lambda column: -column.drop):
        if room_left() < 0:
            del widths[column]
    # What is left goes first to the columns that matter most, such as the name.
    for column in sorted(widths, key=lambda column: column.drop):
        widths[column] = min(needed[column], widths[column] + max(room_left(), 0))
    return widths


def fields(pairs: Iterable[tuple[str, object]]) -> list[str]:
    """Labels and whole values, side by side. Empty values are left out."""
    present = [(label, str(value)) for label, value in pairs if value not in (None, "")]
    indent = max(len(label) for label, _ in present) + _GAP
    lines = []
    for label, value in present:
        first, *rest = visible(value, multiline=True).rstrip("\n").split("\n")
        lines.append(click.style(label.ljust(indent), bold=True) + (coloured(first) if "state" in label else first))
        lines += [" " * indent + line for line in rest]
    return lines


def wrapped(text: str, indent: str = "") -> list[str]:
    """Prose, folded to the terminal."""
    room = terminal.width()
    if room is None:
        return [indent + visible(text)]
    return textwrap.wrap(
        visible(text),
        room,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
