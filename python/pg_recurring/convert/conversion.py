"""What the readers fill in: jobs, handlers, and a note for everything that did not come over as it was."""

from __future__ import annotations

import datetime
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.options import OPTIONS
from pg_recurring.base.text import counted, visible
from pg_recurring.config import dump

LONGEST_NAME = 500
# Of `sql` and of `args`.
LARGEST_VALUE = 2**20
# As under cron: nothing is made up for, repeated or held back.
LIKE_CRON = {"missed": "skip", "overlap": "allow", "rerun_lost": False}
# These go to `defaults` when every job has one.
_SHARED_KEYS = ("time_zone", "missed", "overlap", "rerun_lost")

Note = Callable[[str], None]


class Remark(str):
    """A note about an entry that still does what it did. Any other note is a warning, and fails --strict."""


class LeftOut(Exception):
    """This entry cannot be carried over, for the reason given. The others go on."""


def quote(text: str) -> str:
    return f'"{text}"' if len(text) <= 120 else f'"{text[:117]}..."'


def fingerprint(*parts: str) -> str:
    """Tells like-named jobs apart in a way that does not depend on their order."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:6]


@dataclass
class Conversion:
    time_zone: str | None = None
    """The zone of schedules that name none."""
    paused: bool = False
    now: datetime.datetime = field(default_factory=lambda: datetime.datetime.now(datetime.timezone.utc))
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)
    handlers: dict[str, dict[str, Any]] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What was left out or differs, each with its place."""
    remarks: list[str] = field(default_factory=list)
    """What may surprise a reader, though it is as it was."""
    advice: list[str] = field(default_factory=list)
    """What remains to be done, for the top of the file."""
    left_out: int = 0
    _repeats: Counter[str] = field(default_factory=Counter)

    def warn(self, place: str, message: str) -> None:
        (self.remarks if isinstance(message, Remark) else self.warnings).append(f"{place}: {message}")

    def leave_out(self, place: str, reason: str) -> None:
        self.left_out += 1
        self.warn(place, f"left out: {reason}")

    @contextmanager
    def entry(self, place: str) -> Iterator[Note]:
        """Convert one entry: gives the function that adds a note about it, and records a LeftOut."""
        try:
            yield lambda message: self.warn(place, message)
        except LeftOut as reason:
            self.leave_out(place, str(reason))

    def zone(self, needed_by: str) -> str:
        if self.time_zone is None:
            raise RecurringError(
                f"{needed_by}: the time zone is left open",
                "Name the zone in which the old scheduler ran, such as --time-zone UTC or --time-zone Europe/Berlin.",
            )
        return self.time_zone

    def later(self, seconds: int) -> str:
        instant = self.now.astimezone(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)
        return instant.strftime("%Y-%m-%dT%H:%M:%SZ")

    def interval(self, seconds: int) -> dict[str, Any]:
        """Elapsed time, first due one interval from now: without start_at, ours would run at once."""
        unit, size = next(pair for pair in (("hour", 3600), ("minute", 60), ("second", 1)) if not seconds % pair[1])
        return {"schedule": counted(seconds // size, unit).replace(",", ""), "start_at": self.later(seconds)}

    def add(self, name: str, job: dict[str, Any], note: Note, handler: dict[str, Any] | None = None) -> None:
        """Add a job under that name, or the next free one. Its handler, unless named, takes the job's name."""
        _check_fit(name, job)
        free = name
        while free in self.jobs:
            self._repeats[name] += 1
            free = f"{name[: LONGEST_NAME - 10]}-{self._repeats[name] + 1}"
        if free != name:
            note(f"an earlier job has the same name, so this one is {quote(free)}; both will run")
        if handler:
            job = job | {"handler": job.get("handler", free)}
            self.handlers[job["handler"]] = handler
        self.jobs[free] = {key: job[key] for key in OPTIONS if key in job}

    def document(self, source: str | None = None) -> dict[str, Any]:
        defaults = self._defaults()
        jobs = {
            name: {key: value for key, value in job.items() if key not in defaults or defaults[key] != value}
            for name, job in self.jobs.items()
        }
        if self.paused:
            # Jobs that were off already keep a line of their own, so the cut-over changes only this one.
            defaults["paused"] = True
        parts = {"source": source or self._source(), "defaults": defaults, "jobs": jobs, "handlers": self.handlers}
        return {key: part for key, part in parts.items() if part}

    def text(self, source: str | None = None) -> str:
        """The file, with the advice and the notes as comments, so that they outlive the terminal."""
        advice = (
            self.advice + ["To start the jobs, set `paused: false` under `defaults` and apply again."] * self.paused
        )
        comments = [
            *dict.fromkeys(advice),
            *(f"note: {remark}" for remark in self.remarks),
            *(f"warning: {warning}" for warning in self.warnings),
        ]
        return "".join(f"# {_comment(comment)}\n" for comment in comments) + dump(self.document(source))

    def _defaults(self) -> dict[str, Any]:
        shared = [key for key in _SHARED_KEYS if self.jobs and all(key in job for job in self.jobs.values())]
        return {key: Counter(job[key] for job in self.jobs.values()).most_common(1)[0][0] for key in shared}

    def _source(self) -> str:
        sources = sorted(set(self.sources))
        joined = "+".join(sources)
        return joined if len(joined) <= 100 else f"{sources[0][:100]}+{fingerprint(*sources)}"


def _comment(text: str) -> str:
    return visible(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def _check_fit(name: str, job: dict[str, Any]) -> None:
    """The database would refuse the whole file for one such job."""
    for label, text in (("name", name), ("handler", job.get("handler")), ("queue", job.get("queue"))):
        if text is not None and not (text.strip() and len(text) <= LONGEST_NAME and len(text.encode()) <= 1000):
            raise LeftOut(f"its {label} must have 1 to {LONGEST_NAME} characters, in at most 1,000 bytes")
    if "sql" in job and not re.sub(r"(?s)--[^\n]*|/\*.*?(\*/|\Z)|;", "", job["sql"]).strip():
        raise LeftOut("its command holds no statement")
    if max(len(job.get("sql", "").encode()), len(jsontext.dumps(job.get("args")).encode())) > LARGEST_VALUE:
        raise LeftOut("its command or its arguments are larger than 1 MiB")
    if holds([name, job], "\0"):
        raise LeftOut("it holds a NUL character, which PostgreSQL cannot store")


def holds(value: object, part: str) -> bool:
    """Whether some text inside a JSON-like value contains `part`."""
    if isinstance(value, dict):
        return holds([*value, *value.values()], part)
    if isinstance(value, list):
        return any(holds(member, part) for member in value)
    return isinstance(value, str) and part in value
