"""A dict and a list that remember where their members were written, and how."""

from __future__ import annotations

from typing import Any


class Map(dict[str, Any]):
    """Keys are always text, as written. `lines` has each key's line; `written` the text of each unquoted value that
    was read as a number, a boolean or null, so that `1.10` or `007` can still be taken as text."""

    __slots__ = ("line", "lines", "written")

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        self.written: dict[str, str] = {}


class Seq(list[Any]):
    """As Map, by index."""

    __slots__ = ("line", "lines", "written")

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[int, int] = {}
        self.written: dict[int, str] = {}
