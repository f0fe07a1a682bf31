"""Lines of other tools that look like a crontab's, and that cron would run as the wrong command."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from pg_recurring.convert.conversion import Note, quote
from pg_recurring.convert.crontab_command import DEFAULT_VARIABLES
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
_FEED = "make a SQL job that calls graphile_worker.add_job"
_GRAPHILE = f"it names a task of graphile-worker, not a command; {_FEED}"


def lookalikes(lines: Sequence[Line]) -> dict[Line, str]:
    """The lines that are another tool's, each with the reason for leaving it out."""
    rests = {line: timed[1] for line in lines if (timed := line.timed())}
    found = {line: _SUPERCRONIC for line, rest in rests.items() if _SIXTH_FIELD.match(rest) and line.text[0] != "@"}
    tasks = {line for line, rest in rests.items() if _TASK_WITH_OPTIONS.match(rest)}
    # A task with no options looks like a program's name, so the rest of the file decides.
    if tasks:
        tasks |= {line for line, rest in rests.items() if re.fullmatch(_TASK, rest.strip())}
    return found | dict.fromkeys(tasks, _GRAPHILE)


def check_bare_word(command: str, variables: Mapping[str, str], note: Note) -> None:
    """In a file of nothing but bare tasks, the only sign is that cron would find no such programs."""
    if re.fullmatch(_TASK, command):
        home = variables.get("HOME") or os.path.expanduser("~")
        program = os.path.join(home, command) if "/" in command else command
        if not shutil.which(program, path=variables.get("PATH", DEFAULT_VARIABLES["PATH"])):
            note(f"this host has no program {quote(command)} for cron; if it is a task of graphile-worker, {_FEED}")
