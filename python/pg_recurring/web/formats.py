"""Numbers, durations, instants and programs' output as people read them."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime, timedelta

from markupsafe import Markup

from pg_recurring.base.text import counted, visible
from pg_recurring.base.times import duration, moment, setting_text

# The database keeps the last 64 KiB of a text, less the part of a character that the cut would split.
_SHORTEST_CUT = 64 * 1024 - 3
# A terminal's colours and cursor moves, its titles and links, and its choice of character set.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~]|[78=>])")
_INSTANT = r"(?P<instant>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?Z"
# In the database's sentences, users' own text is a name in quotes, or an error at the end. It is passed over.
_SENTENCE_PARTS = re.compile(rf'"(?:[^"\\]|\\.)*"|failed: .*|\b{_INSTANT}', re.DOTALL)


def relative(instant: datetime, now: datetime) -> str:
    if instant.year == datetime.max.year:  # also what 'infinity' is loaded as
        return "never"
    seconds = round(abs(instant - now).total_seconds())
    if not seconds:
        return "now"
    distance = duration(timedelta(seconds=seconds), units=2 if 3600 <= seconds < 3 * 86400 else 1)
    return f"in {distance}" if instant > now else f"{distance} ago"


def absolute(instant: datetime, style: str, now: datetime) -> str:
    """An instant in UTC. times.js has styles of the same names, and writes it again in the reader's zone."""
    if style == "hour":
        return f"{instant:%H:%M}"
    year = f" {instant.year}" if style == "full" or instant.year != now.year else ""
    seconds = f":{instant:%S}" if style == "full" or instant.second else ""
    return f"{instant:%a} {instant.day} {instant:%b}{year}, {instant:%H:%M}{seconds}"


def iso(instant: datetime) -> str:
    return instant.isoformat(timespec="seconds")


def time_tag(instant: datetime, now: datetime, style: str = "short") -> Markup:
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        iso(instant), style, absolute(instant, style, now)
    )


def with_times(text: str, now: datetime) -> Markup:
    """One of the database's own sentences, escaped, with the instants that it names shown like any other."""
    parts: list[str] = []
    position = 0
    for found in _SENTENCE_PARTS.finditer(text):
        try:
            instant = datetime.fromisoformat(f"{found['instant']}+00:00")
        except ValueError:  # a part that is passed over, or no real date
            continue
        parts += [text[position : found.start()], time_tag(instant, now)]
        position = found.end()
    return Markup().join([*parts, text[position:]])


def plain(output: str) -> str:
    """What a terminal would leave on the screen, without colours. Of a progress bar, only its last state stays."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _ESCAPES.sub("", output).split("\n"))
    return visible("\n".join(lines), multiline=True)


def was_cut(output: str) -> bool:
    return len(output.encode()) >= _SHORTEST_CUT


def shortened(name: str, most: int) -> str:
    """Long names tend to differ at the end, so the middle goes."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def words(identifier: str) -> str:
    return identifier.replace("_", " ")


def sentence(text: str) -> str:
    return text if text.startswith("pg_") else text[:1].upper() + text[1:]


FILTERS: dict[str, Callable[..., object]] = {
    "number": "{:,}".format,
    **{f.__name__: f for f in (duration, relative, absolute, iso, time_tag, with_times, moment, setting_text)},
    **{f.__name__: f for f in (plain, was_cut, shortened, counted, words, sentence)},
}
