"""What an apply changes, for people and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from difflib import unified_diff
from typing import Any, Literal

import click

from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS
from pg_recurring.base.text import visible
from pg_recurring.base.times import duration_in_full
from pg_recurring.cli import terminal
from pg_recurring.client import Client
from pg_recurring.config import Config
from pg_recurring.config.exported import as_written
from pg_recurring.config.yaml_writer import inline

Definition = Mapping[str, Any]

_MARKS = {
    "created": ("+", "green"),
    **dict.fromkeys(("updated", "adopted", "moved", "kept"), ("~", "yellow")),
    "removed": ("-", "red"),
}
_REMARKS = {"adopted": "adopted", "moved": "moved to another source", "kept": "kept, since it is still named"}
_WHEN = ("schedule", "after", "after_all", "start_at")
_SIDE_BY_SIDE = 76
_PIPED_WIDTH = 160
_DATES_SHOWN = 12
# Comparing lines takes quadratic time.
_LINES_COMPARED = 2000


@dataclass(frozen=True)
class Difference:
    """`old` and `new` hold the arguments that differ. One that is absent has its default."""

    kind: Literal["job", "calendar", "queue"]
    name: str
    action: str
    old: Definition
    new: Definition


def calendar_differences(client: Client, config: Config) -> list[Difference]:
    """To be called before the calendars are set."""
    if not config.calendars:
        return []
    stored = {calendar.name: set(map(str, calendar.dates)) for calendar in client.calendars(owner=client.role())}
    differences = []
    for name, dates in config.calendars.items():
        old, new = stored.get(name, set()), set(dates)
        action = "created" if name not in stored else "unchanged" if old == new else "updated"
        gone, added = ({"dates": sorted(days)} if days else {} for days in (old - new, new - old))
        differences.append(Difference("calendar", name, action, gone, added))
    return differences


def queue_settings(client: Client) -> dict[str, dict[str, Any]]:
    """This role's queues that have a limit or are paused, as the file gives them."""
    queues = client.queues(owner=client.role())
    settings = {
        queue.name: {
            key: duration_in_full(value) if isinstance(value, timedelta) else value
            for key in QUEUE_OPTIONS
            if (value := getattr(queue, key))
        }
        for queue in queues
    }
    return {name: said for name, said in settings.items() if said}


def queue_differences(
    names: Iterable[str], before: Mapping[str, Definition], after: Mapping[str, Definition]
) -> list[Difference]:
    """Every queue exists from the start, so none is ever "created"."""
    differences = []
    for name in names:
        old, new = _differing(before.get(name, {}), after.get(name, {}))
        differences.append(Difference("queue", name, "updated" if old or new else "unchanged", old, new))
    return differences


def _differing(old: Definition, new: Definition) -> tuple[Definition, Definition]:
    # By their text: in Python, 1 equals true.
    same = {key for key in old.keys() & new.keys() if inline(old[key]) == inline(new[key])}
    old, new = ({key: value for key, value in side.items() if key not in same} for side in (old, new))
    return old, new


def job_differences(
    actions: Sequence[tuple[str, str]],
    before: Mapping[str, Definition],
    after: Mapping[str, Definition],
    adopted: set[str],
) -> list[Difference]:
    differences = []
    for name, action in sorted(actions):
        old = {} if action == "unchanged" else as_written(before.get(name, {}))
        new = {} if action in ("unchanged", "removed") else as_written(after.get(name, {}))
        differences.append(Difference("job", name, "adopted" if name in adopted else action, *_differing(old, new)))
    return differences


def render(differences: Sequence[Difference], dry_run: bool) -> list[str]:
    lines = []
    room = terminal.width() or _PIPED_WIDTH
    for difference in differences:
        if difference.action != "unchanged":
            mark, colour = _MARKS[difference.action]
            title = f"{mark} {'' if difference.kind == 'job' else f'{difference.kind} '}{visible(difference.name)}"
            lines.append(click.style(title, fg=colour) + _cut(_brief(difference), max(room - len(title), 1)))
            lines += (f"    {line}" for line in _details(difference))
    return [*lines, *([""] if lines else []), _summary(differences, dry_run)]


def _brief(difference: Difference) -> str:
    if difference.action in _REMARKS:
        return f"  ({_REMARKS[difference.action]})"
    if difference.kind == "calendar" or difference.action == "updated":
        return ""
    job = difference.new or difference.old
    parts = (f"{key}: {inline(job[key])}" for key in (*_WHEN, "handler", "sql") if key in job)
    once = "" if job.keys() & _WHEN or not difference.new else "  (runs once, now)"
    return once + "  " + "  ".join(parts)


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 1] + "…"


def _details(difference: Difference) -> Iterator[str]:
    if difference.kind == "calendar":
        for mark, side in (("-", difference.old), ("+", difference.new)):
            if dates := side.get("dates"):
                more = f" and {len(dates) - _DATES_SHOWN:,} more" if len(dates) > _DATES_SHOWN else ""
                yield _marked(f"{mark} {', '.join(dates[:_DATES_SHOWN])}{more}")
    elif difference.action in ("updated", "adopted"):
        for key in OPTIONS if difference.kind == "job" else QUEUE_OPTIONS:
            if key in difference.old or key in difference.new:
                yield from _change(key, difference.old, difference.new)


def _change(key: str, old: Definition, new: Definition) -> Iterator[str]:
    was, now = (inline(side[key]) if key in side else "(default)" for side in (old, new))
    if len(line := f"{key}: {was} -> {now}") <= _SIDE_BY_SIDE and "\\n" not in line:
        yield line
        return
    yield f"{key}:"
    before, after = (_lines(side, key) for side in (old, new))
    if len(before) + len(after) <= _LINES_COMPARED:
        changes = list(unified_diff(before, after, lineterm="", n=2))[3:]
    else:
        changes = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    for change in changes:
        yield "  " + _marked(
            "  ..." if change.startswith("@@") else f"{change[0]} {visible(change[1:], multiline=True)}"
        )


def _lines(side: Definition, key: str) -> list[str]:
    if key not in side:
        return []
    return str(side[key]).split("\n") if key != "args" and isinstance(side[key], str) else [inline(side[key])]


def _marked(line: str) -> str:
    return click.style(line, fg="green" if line[0] == "+" else "red") if line[0] in "+-" else line


def _summary(differences: Sequence[Difference], dry_run: bool) -> str:
    counts = Counter((difference.kind, difference.action) for difference in differences)
    sentences = []
    for kind in ("job", "calendar", "queue"):
        parts = [f"{counts[kind, action]:,} {action}" for action in (*_MARKS, "unchanged") if counts[kind, action]]
        if parts:
            sentences.append(f"{kind.capitalize()}s: {', '.join(parts)}.")
    return " ".join([*(sentences or ["No jobs."]), *(["Dry run: nothing was changed."] if dry_run else [])])
