"""What a configuration holds once it has been read and checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pg_recurring.base.errors import Problem

ANY_HANDLER = "*"
PLACEHOLDERS = ("job_id", "run_id", "scheduled_for")


@dataclass(frozen=True)
class Handler:
    """A program (`command`) or a "module:function" (`python`): exactly one of the two."""

    command: tuple[str, ...] | None = None
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    """Absolute. For a handler from a file it is never None: the default is the file's folder."""
    database: bool = False
    ok_exit: tuple[int, ...] = (0,)
    import_path: tuple[str, ...] = ()
    """Folders to put in front of sys.path before `python` is imported."""
    reuse: bool = True
    """False: each attempt of a `python` handler gets a new process."""
    concurrency: int = 1
    """How many attempts of an async `python` handler may share one worker."""
    around: str | None = None
    """The "module:function" of the hook that surrounds each attempt of a `python` handler."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The `transactional` and `timeout` of those of its runs that set none, as JSON values."""

    @property
    def may_reuse(self) -> bool:
        """With `database`, connections are named for the attempt, and one that a module keeps would keep that name."""
        return self.reuse and not self.database


Place = tuple[str, int | None]
"""A file and a line, or an environment variable and None."""


@dataclass
class Config:
    handlers: dict[str, Handler] = field(default_factory=dict)
    source: str | None = None
    """None with jobs: the file says `source: null`, for jobs that belong to no file. None of those is ever removed."""
    jobs: dict[str, dict[str, Any]] | None = None
    """Arguments of recurring.schedule by job name, defaults merged. None: touch no job. Fractions are Decimals."""
    calendars: dict[str, list[str]] = field(default_factory=dict)
    """ISO dates by calendar name."""
    queues: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Arguments of recurring.set_queue by queue name. Without "paused", a queue stays paused or not as it is."""
    origin: str = "configuration"
    jobs_from_environment: bool = False
    places: dict[tuple[str, ...], Place] = field(default_factory=dict, compare=False, repr=False)
    """Where each part was written, by its path, such as ("jobs", "nightly", "schedule")."""
    incomplete: set[str] = field(default_factory=set, compare=False, repr=False)
    """Jobs of which a key could not be read. Only `check` sees such a Config."""

    @property
    def has_definitions(self) -> bool:
        """Whether there is anything to apply."""
        return self.jobs is not None or bool(self.calendars or self.queues)

    def problem(self, path: tuple[str, ...], message: str, hint: str | None = None) -> Problem:
        """A problem at that path, or at the nearest enclosing part whose place is known."""
        while path and path not in self.places:
            path = path[:-1]
        origin, line = self.places.get(path, (self.origin, None))
        return Problem(origin, line, message, hint)
