"""The options of a job and of a queue, each declared once: its name, its type, and what it means.

Type checkers read the classes, as the keyword arguments of `Client.schedule` and `App.job`. Everything else reads
`OPTIONS`, which is made from them: the file's keys and its JSON schema, the command line, export, `show` and the job's
page. Defaults are listed here only to be shown; SQL applies them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal, TypedDict, get_args, get_type_hints

from pg_recurring.base import jsontext
from pg_recurring.base.times import duration_in_full

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["wait", "skip", "allow", "replace"]
Schedule = str | Mapping[str, Any] | timedelta
"""Text, a window as a mapping, or the elapsed time between two occurrences."""
Interval = timedelta | str
"""A timedelta, or text such as "2 hours"."""
Zone = str | tzinfo
"""An IANA name, an offset such as "+05:30", a ZoneInfo, or a fixed `datetime.timezone`."""

Kind = Literal["text", "schedule", "json", "integer", "boolean", "interval", "instant", "names"]
_METAVARS: dict[Kind, str] = {"json": "JSON", "integer": "N", "interval": "INTERVAL", "instant": "TIME"}


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    default: str | int | bool | None = None
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    noun: str = "NAME"
    """What a text names, in capitals. "JOB" also tells export and unschedule that one job depends on another."""

    @property
    def metavar(self) -> str:
        """The placeholder for its value in --help."""
        return _METAVARS.get(self.kind, self.noun)


class _Action(TypedDict, total=False):
    schedule: Annotated[
        Schedule | None, Option("schedule", "When the job runs. Without it, it runs once: at start_at, or now.")
    ]
    sql: Annotated[str | None, Option("text", "The SQL to run.", noun="SQL")]
    handler: Annotated[str | None, Option("text", "In place of sql: the name of the handler to run.")]


class _Occurrences(TypedDict, total=False):
    args: Annotated[Any, Option("json", "Any JSON value, handed to the SQL or the handler.")]
    time_zone: Annotated[
        Zone | None, Option("text", "An IANA name or an offset. By default the schedule's own, else UTC.", noun="ZONE")
    ]
    start_at: Annotated[datetime | str | None, Option("instant", "The first instant that may run.")]
    end_at: Annotated[datetime | str | None, Option("instant", "The last instant that may run.")]
    max_runs: Annotated[int | None, Option("integer", "The job finishes after this many scheduled runs.", minimum=1)]
    missed: Annotated[
        Missed | None, Option("text", "Which of several due occurrences run.", "latest", get_args(Missed))
    ]
    grace: Annotated[Interval | None, Option("interval", "How late a run may start when missed is skip.", "5 minutes")]
    overlap: Annotated[
        Overlap | None, Option("text", "What happens while an earlier run is unfinished.", "wait", get_args(Overlap))
    ]


class RunOptions(TypedDict, total=False):
    """The options that an enqueued run has too."""

    queue: Annotated[str | None, Option("text", "The queue that its runs wait in.", "default")]
    priority: Annotated[int | None, Option("integer", "Lower starts first.", 100)]
    max_attempts: Annotated[int | None, Option("integer", "Failed attempts before the run fails.", 1, minimum=1)]
    retry_delay: Annotated[
        Interval | None, Option("interval", "The wait between attempts. By default it grows with each.")
    ]
    timeout: Annotated[Interval | None, Option("interval", "An attempt is stopped after this long, and fails.")]
    rerun_lost: Annotated[
        bool | None,
        Option(
            "boolean", "Run again when the agent is lost. By default only transactional work, or work with retries."
        ),
    ]
    transactional: Annotated[
        bool | None,
        Option("boolean", "Commit the work together with its success. For SQL, by default its text decides."),
    ]
    start_within: Annotated[
        Interval | None, Option("interval", "No attempt starts later than this after the run's scheduled time.")
    ]


class JobOptions(_Occurrences, RunOptions, total=False):
    """The arguments of recurring.schedule, apart from the job's name, schedule, action and owner."""

    jitter: Annotated[Interval | None, Option("interval", "Start later by a fixed share of this.")]
    except_calendar: Annotated[str | None, Option("text", "No occurrences on the dates of this calendar.")]
    after: Annotated[
        str | Sequence[str] | None,
        Option("text", "In place of a schedule: run when that job succeeds. Several mean after_all.", noun="JOB"),
    ]
    after_all: Annotated[
        Sequence[str] | None, Option("names", "In place of a schedule: run once all these have succeeded.", noun="JOB")
    ]
    on_failure: Annotated[str | None, Option("text", "The job to run when a run fails for good.", noun="JOB")]
    pause_on_failure: Annotated[bool | None, Option("boolean", "A run that fails for good pauses the job.", False)]
    keep_history: Annotated[
        Interval | None, Option("interval", "How long its runs are kept. By default as long as the owner's others.")
    ]
    succeed_within: Annotated[
        Interval | None, Option("interval", "Health reports an error once it has had no success for this long.")
    ]
    paused: Annotated[bool | None, Option("boolean", "Pause or resume the job. By default it stays as it is.")]
    comment: Annotated[str | None, Option("text", "A note for people.", noun="TEXT")]


class QueueOptions(TypedDict, total=False):
    """The arguments of recurring.set_queue, apart from the queue's name and owner."""

    max_running: Annotated[
        int | None, Option("integer", "How many of its runs may be running at once, among all agents.", minimum=1)
    ]
    max_rate: Annotated[
        int | None, Option("integer", "How many attempts may start in any one period, among all agents.", minimum=1)
    ]
    per: Annotated[Interval | None, Option("interval", "The length of that period.", "1 second")]
    paused: Annotated[bool | None, Option("boolean", "Start none of its runs. By default it stays as it is.")]


def _options_of(*groups: type) -> dict[str, Option]:
    hints = (get_type_hints(group, include_extras=True) for group in groups)
    return {name: hint.__metadata__[0] for group in hints for name, hint in group.items()}


OPTIONS = _options_of(_Action, JobOptions)
QUEUE_OPTIONS = _options_of(QueueOptions)
QUEUE_LIMITS = tuple(name for name, option in QUEUE_OPTIONS.items() if option.kind == "integer")
"""The options that NULL removes. The others stay as they are when they are NULL."""


def check_names(given: Mapping[str, object], allowed: type) -> None:
    """Raise the TypeError that Python would, if the keys of the TypedDict `allowed` were a function's parameters."""
    for name in given.keys() - allowed.__annotations__.keys():
        from difflib import get_close_matches

        close = "".join(f"; did you mean {one!r}?" for one in get_close_matches(name, allowed.__annotations__, n=1))
        raise TypeError(f"unexpected keyword argument {name!r}{close}")


def schedule_text(schedule: Schedule | None) -> str | None:
    """A timedelta is elapsed time, so it is written without days, which would follow the wall clock."""
    if isinstance(schedule, timedelta):
        return duration_in_full(schedule, days=False)
    return jsontext.dumps(schedule, jsontext.plain) if isinstance(schedule, Mapping) else schedule


def normalized(job: Mapping[str, Any]) -> dict[str, Any]:
    """The job with each option under the name, and in the form, that SQL knows."""
    job = dict(job)
    if isinstance(job.get("schedule"), timedelta):
        job["schedule"] = schedule_text(job["schedule"])
    # With after_all given too, the list stays where it is, and is refused.
    if isinstance(job.get("after"), list | tuple) and job.get("after_all") is None:
        names = list(job.pop("after"))
        job |= {"after": names[0]} if len(names) == 1 else {"after_all": names}
    return job


def as_arguments(job: Mapping[str, Any]) -> dict[str, Any]:
    """Options that were given in Python, as JSON values for recurring.apply. Raises TypeError or ValueError."""
    return dict(jsontext.loads(jsontext.dumps(normalized(job), jsontext.plain)))


def names_under(job: Mapping[str, Any], *keys: str) -> list[str]:
    """The names that the job gives under these keys, each of which holds one name or a list."""
    values = (job.get(key) or () for key in keys)
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]


def jobs_named(job: Mapping[str, Any]) -> set[str]:
    """The jobs that must exist for this one to be defined."""
    return set(names_under(job, *(key for key, option in OPTIONS.items() if option.noun == "JOB")))
