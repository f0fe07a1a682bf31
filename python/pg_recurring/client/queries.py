"""Previews, and the views."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from pg_recurring.base.errors import NotFound
from pg_recurring.base.options import Interval, Schedule, Zone
from pg_recurring.client import rows
from pg_recurring.client.calls import call
from pg_recurring.client.statements import NULL, Source, Statement, function, view

Row = TypeVar("Row")

_OWNER = "owner = %s::name"


def _only(found: Sequence[Row], message: str, hint: str) -> Row:
    if not found:
        raise NotFound(message, hint)
    return found[0]


class Queries:
    @call
    def version(self) -> Statement[str]:
        """The version that is installed in the database."""
        return function("version").value(str)

    @call
    def role(self) -> Statement[str]:
        """The role that owns what is created on this connection."""
        return Source("current_user").value(str)

    @call
    def describe(self, schedule: Schedule, *, time_zone: Zone | None = None, name: str | None = None) -> Statement[str]:
        """A schedule in English."""
        return function("describe", schedule=schedule, time_zone=time_zone, name=name).value(str)

    @call
    def instant(self, value: str, time_zone: Zone | None = None) -> Statement[datetime]:
        """Read a time. With no offset it is in `time_zone`, or in UTC."""
        return function("instant", value=value, time_zone=time_zone).value(datetime)

    @call
    def duration(self, value: str, field: str | None = None) -> Statement[timedelta]:
        """Read a duration, which must have a unit. An error calls it `field`."""
        return function("duration", value=value, field=field).value(timedelta)

    @call
    def schedule_zone(self, schedule: Schedule | None) -> Statement[str | None]:
        """The zone that the schedule itself names, if it names one."""
        return function("schedule_zone", schedule=NULL if schedule is None else schedule).optional(str)

    @call
    def occurrences(
        self,
        schedule: Schedule,
        after: datetime | None = None,
        max_count: int | None = None,
        *,
        time_zone: Zone | None = None,
        start_at: datetime | None = None,
        name: str | None = None,
    ) -> Statement[list[datetime]]:
        """The instants that a schedule names, strictly after `after`; by default the next ten."""
        return function(
            "occurrences",
            schedule=schedule,
            after=after,
            max_count=max_count,
            time_zone=time_zone,
            start_at=start_at,
            name=name,
        ).values(datetime)

    @call
    def next_occurrence(
        self,
        schedule: Schedule,
        after: datetime | None = None,
        *,
        time_zone: Zone | None = None,
        start_at: datetime | None = None,
        name: str | None = None,
    ) -> Statement[datetime | None]:
        """The first of `occurrences`."""
        return function(
            "next_occurrence", schedule=schedule, after=after, time_zone=time_zone, start_at=start_at, name=name
        ).optional(datetime)

    @call
    def upcoming(
        self,
        within: Interval | None = None,
        max_count: int | None = None,
        *,
        name: str | None = None,
        owner: str | None = None,
    ) -> Statement[list[rows.Occurrence]]:
        """Stored jobs' next occurrences, in order; by default for a day."""
        return function("upcoming", within=within, max_count=max_count, name=name, owner=owner).rows(rows.Occurrence)

    @call
    def forecast(
        self, name: str, within: Interval | None = None, max_count: int | None = None, *, owner: str | None = None
    ) -> Statement[list[rows.ExpectedStart]]:
        """When a job's work is expected to start, with its jitter, retries and earlier steps taken into account."""
        return function("forecast", name=name, within=within, max_count=max_count, owner=owner).rows(rows.ExpectedStart)

    @call
    def pending(self, as_of: datetime | None = None) -> Statement[list[rows.Occurrence]]:
        """What ticks would enqueue at that instant."""
        return function("pending", as_of=as_of).rows(rows.Occurrence)

    @call
    def job(self, name: str, *, owner: str | None = None) -> Statement[rows.Job]:
        """The job of that name, of this role or of `owner`. Raises NotFound."""
        whose: dict[str, object] = {"owner = current_user": ()} if owner is None else {_OWNER: owner}
        absent = f'there is no job named "{name}"', "pg-recurring jobs lists the names and their owners."
        return view("jobs", {"name = %s": name, **whose}, None).rows(rows.Job).then(lambda found: _only(found, *absent))

    @call
    def jobs(
        self,
        *,
        containing: str | None = None,
        state: rows.JobState | None = None,
        last_state: rows.RunState | None = None,
        source: str | None = None,
        queue: str | None = None,
        owner: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        following: rows.Job | None = None,
        problem: str | None = None,
    ) -> Statement[list[rows.Job]]:
        """The jobs that this role can see, by name. `containing` is a part of the name, in any case.

        `problem`, such as "failed", keeps those for which health reports it. To go through many, pass the last
        row of one call as `following` to the next.
        """
        conditions = {
            'strpos(lower(name COLLATE "default"), lower(%s)) > 0': containing,
            "state = %s": state,
            "last_state = %s": last_state,
            "(name, owner) > (%s, %s::name)": following and (following.name, following.owner),
            "(name, owner) IN (SELECT job, owner FROM recurring.problems(%s, max_jobs => NULL))": problem,
            "source = %s": source,
            "queue = %s": queue,
            _OWNER: owner,
        }
        return view("jobs", conditions, "name, owner", limit, offset).rows(rows.Job)

    @call
    def run(self, run_id: int) -> Statement[rows.RunRecord]:
        """One run. Raises NotFound."""
        absent = f"there is no run {run_id}", "It may have been pruned, or belong to another role."
        return (
            view("runs", {"run_id = %s::bigint": run_id}, None)
            .rows(rows.RunRecord)
            .then(lambda found: _only(found, *absent))
        )

    @call
    def runs(
        self,
        job: str | None = None,
        *,
        states: Iterable[rows.RunState] | None = None,
        queue: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        owner: str | None = None,
        limit: int | None = 100,
        offset: int = 0,
        following: rows.RunRecord | None = None,
    ) -> Statement[list[rows.RunRecord]]:
        """Runs, the last enqueued first. `since` and `until` bound scheduled_for; `following` is as in jobs."""
        conditions = {
            "job = %s": job,
            "state = ANY (%s::text[])": None if states is None else list(states),
            "queue = %s": queue,
            "run_id < %s::bigint": following and following.run_id,
            "scheduled_for >= %s::timestamptz": since,
            "scheduled_for <= %s::timestamptz": until,
            _OWNER: owner,
        }
        return view("runs", conditions, "run_id DESC", limit, offset).rows(rows.RunRecord)

    @call
    def attempts(self, run_id: int) -> Statement[list[rows.Attempt]]:
        """A run's attempts, in order."""
        return view("attempts", {"run_id = %s::bigint": run_id}, "attempt").rows(rows.Attempt)

    @call
    def skips(
        self, job: str | None = None, *, owner: str | None = None, limit: int | None = 100
    ) -> Statement[list[rows.Skip]]:
        """Skipped ranges, newest first."""
        return view("skips", {"job = %s": job, _OWNER: owner}, "last_occurrence DESC", limit).rows(rows.Skip)

    @call
    def joins(
        self, job: str | None = None, *, owner: str | None = None, limit: int | None = 100
    ) -> Statement[list[rows.Join]]:
        """The occurrences for which a job with after_all still waits for some of its steps, oldest first."""
        return view("joins", {"job = %s": job, _OWNER: owner}, "scheduled_for, job", limit).rows(rows.Join)

    @call
    def changes(
        self, job: str | None = None, *, owner: str | None = None, limit: int | None = 100
    ) -> Statement[list[rows.Change]]:
        """Who changed what, newest first."""
        return view("changes", {"job = %s": job, _OWNER: owner}, "change_id DESC", limit).rows(rows.Change)

    @call
    def agents(self, *, owner: str | None = None) -> Statement[list[rows.AgentRecord]]:
        """The agents on record, live ones first."""
        return view("agents", {_OWNER: owner}, "alive DESC, agent").rows(rows.AgentRecord)

    @call
    def versions(self, *, owner: str | None = None) -> Statement[list[rows.Version]]:
        """The versions of each source that agents have offered, the newest first."""
        return view("versions", {_OWNER: owner}, "source, owner, version DESC").rows(rows.Version)

    @call
    def queues(self, *, owner: str | None = None) -> Statement[list[rows.Queue]]:
        """The queues that have a limit, are paused, or hold ready or running runs, by name."""
        return view("queues", {_OWNER: owner}, "name, owner").rows(rows.Queue)

    @call
    def calendars(self, *, owner: str | None = None) -> Statement[list[rows.Calendar]]:
        """The calendars that this role can see, by name."""
        return view("calendars", {_OWNER: owner}, "name, owner").rows(rows.Calendar)

    @call
    def health(self, *, owner: str | None = None) -> Statement[list[rows.HealthProblem]]:
        """What is wrong, the worst first. Empty when all is well."""
        return view("health", {_OWNER: owner}, None).rows(rows.HealthProblem)

    @call
    def problems(
        self,
        problem: str | None = None,
        name: str | None = None,
        *,
        max_jobs: int | None = None,
        owner: str | None = None,
    ) -> Statement[list[rows.HealthProblem]]:
        """The rows of health for one problem, job or owner, with up to `max_jobs` jobs for each problem."""
        return function("problems", problem=problem, name=name, max_jobs=max_jobs, owner=owner).rows(rows.HealthProblem)
