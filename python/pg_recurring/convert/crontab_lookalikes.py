"""Lines of other tools that look like a crontab's, and that cron would run as the wrong command."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from pg_recurring.convert.crontab_lines import Line

_WEEKDAY = r"(?i:sun|mon|tue|wed|thu|fri|sat)"
# Where the command should start: a weekday, or a year.
_SIXTH_FIELD = re.compile(rf"(?:[*?]|[0-9]+L?|{_WEEKDAY})(?:[-,/#](?:[0-9]+L?|{_WEEKDAY}))*[ \t]+\S")
_TASK = r"[A-Za-z_][\w:/-]*"
_TASK_WITH_OPTIONS = re.compile(rf"{_TASK}[ \t]+(?:\?[A-Za-z]+=|\{{[ \t]*(?:[\"']?\w+[\"']?[ \t]*:.*)?\}}[ \t]*$)")

_SUPERCRONIC = (
    "it has more than five fields, as supercronic and others allow. They disagree on whether the extra one is the "
    "second or the year; write the line with five, or add the job by hand"
)
_GRAPHILE = "it names a task of graphile-worker, not a command; make a SQL job that calls graphile_worker.add_job"


def lookalikes(lines: Sequence[Line], path: Path) -> dict[Line, str]:
    """The lines that are another tool's, each with the reason for leaving it out."""
    rests = {line: timed[1] for line in lines if (timed := line.timed())}
    found = {line: _SUPERCRONIC for line, rest in rests.items() if _SIXTH_FIELD.match(rest) and line.text[0] != "@"}
    tasks = {line for line, rest in rests.items() if _TASK_WITH_OPTIONS.match(rest)}
    # A task with no options looks like a program's name, so the rest of the file decides, or the folder beside it.
    bare = {line: rest.strip() for line, rest in rests.items() if re.fullmatch(_TASK, rest.strip())}
    if tasks or any(any((path.parent / "tasks").glob(f"{name[:200]}.*")) for name in bare.values()):
        tasks |= bare.keys()
    return found | dict.fromkeys(tasks, _GRAPHILE)
