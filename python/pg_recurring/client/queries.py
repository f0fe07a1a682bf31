"""Previews, and the views."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from pg_recurring.base.errors import NotFound
from pg_recurring.client import rows
from pg_recurring.client.calls import Calls, Interval, schedule_text

_OF_OWNER = "owner = coalesce(%s, current_user)"


class Queries(Calls):
    def version(self) -> str:
        """The version that is installed in the database."""
        return str(self._value("version"))

    def role(self) -> str:
        """The role that owns what is created on this connection."""
        with self._cursor() as cursor:
            [(role,)] = cursor.execute("SELECT current_user")
        return str(role)

    def describe(
        self, schedule: str | Mapping[str, Any], *, time_zone: str | None = None, name: str | None = None
    ) -> str:
        """A schedule in English."""
        return str(self._value("describe", schedule=schedule_text(schedule), time_zone=time_zone, name=name))

    def instant(self, value: str, time_zone: str | None = None) -> datetime:
        """Read a time. With no offset it is in `time_zone`, or in UTC."""
        with self._cursor() as cursor:
            [(instant,)] = cursor.execute("SELECT recurring.instant(%s, %s)", (value, time_zone))
        result: datetime = instant
        return result

    def duration(self, value: str, field: str | None = None) -> timedelta:
        """Read a duration, which must have a unit. An error calls it `field`."""
        length: timedelta = self._value("duration", value=value, field=field)
        return length

    def schedule_zone(self, schedule: str | Mapping[str, Any] | None) -> str | None:
        """The zone that the schedule itself names, if it names one."""
        return None if schedule is None else self._value("schedule_zone", schedule=schedule_text(schedule))

    def occurrences(
        self,
        schedule: str | Mapping[str, Any],
        after: datetime | None = None,
        max_count: int | None = None,
        *,
        time_zone: str | None = None,
        start_at: datetime | None = None,
        name: str | None = None,
    ) -> list[datetime]:
        """The instants that a schedule names, strictly after `after`; by default the next ten."""
        return self._values(
            "occurrences",
            schedule=schedule_text(schedule),
            after=after,
            max_count=max_count,
            time_zone=time_zone,
            start_at=start_at,
            name=name,
        )

    def next_occurrence(
        self,
        schedule: str | Mapping[str, Any],
        after: datetime | None = None,
        *,
        time_zone: str | None = None,
        start_at: datetime | None = None,
        name: str | None = None,
    ) -> datetime | None:
        """The first of `occurrences`."""
        text = schedule_text(schedule)
        instant: datetime | None = self._value(
            "next_occurrence", schedule=text, after=after, time_zone=time_zone, start_at=start_at, name=name
        )
        return instant

    def upcoming(
        self,
        within: Interval | None = None,
        max_count: int | None = None,
        *,
        name: str | None = None,
        owner: str | None = None,
    ) -> list[rows.Occurrence]:
        """Stored jobs' next occurrences, in order; by default for a day."""
        return self._rows(rows.Occurrence, "upcoming", within=within, max_count=max_count, name=name, owner=owner)

    def pending(self, as_of: datetime | None = None) -> list[rows.Occurrence]:
        """What ticks would enqueue at that instant."""
        return self._rows(rows.Occurrence, "pending", as_of=as_of)

    def job(self, name: str, *, owner: str | None = None) -> rows.Job:
        """The job of that name, of this role or of `owner`. Raises NotFound."""
        for job in self._select(rows.Job, f"recurring.jobs WHERE name = %s AND {_OF_OWNER}", (name, owner)):
            return job
        raise NotFound(f'there is no job named "{name}"', "pg-recurring jobs lists the names and their owners.")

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
    ) -> list[rows.Job]:
        """The jobs that this role can see, by name. `containing` is a part of the name, in any case.

        To go through many, pass the last row of one call as `following` to the next.
        """
        conditions = {
            'strpos(lower(name COLLATE "default"), lower(%s)) > 0': containing,
            "state = %s": state,
            "last_state = %s": last_state,
            "(name, owner) > (%s, %s)": following and (following.name, following.owner),
            "source = %s": source,
            "queue = %s": queue,
            "owner = %s": owner,
        }
        return self._view(rows.Job, "jobs", conditions, "name, owner", limit, offset)

    def run(self, run_id: int) -> rows.RunRecord:
        """One run. Raises NotFound."""
        for run in self._view(rows.RunRecord, "runs", {"run_id = %s": run_id}, "run_id"):
            return run
        raise NotFound(f"there is no run {run_id}", "It may have been pruned, or belong to another role.")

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
    ) -> list[rows.RunRecord]:
        """Runs, the last enqueued first. `since` and `until` bound scheduled_for; `following` is as in jobs."""
        conditions = {
            "job = %s": job,
            "state = ANY (%s)": None if states is None else list(states),
            "queue = %s": queue,
            "run_id < %s": following and following.run_id,
            "scheduled_for >= %s": since,
            "scheduled_for <= %s": until,
            "owner = %s": owner,
        }
        return self._view(rows.RunRecord, "runs", conditions, "run_id DESC", limit, offset)

    def attempts(self, run_id: int) -> list[rows.Attempt]:
        """A run's attempts, in order."""
        return self._view(rows.Attempt, "attempts", {"run_id = %s": run_id}, "attempt")

    def skips(self, job: str | None = None, *, owner: str | None = None, limit: int | None = 100) -> list[rows.Skip]:
        """Skipped ranges, newest first."""
        return self._view(rows.Skip, "skips", {"job = %s": job, "owner = %s": owner}, "last_occurrence DESC", limit)

    def changes(
        self, job: str | None = None, *, owner: str | None = None, limit: int | None = 100
    ) -> list[rows.Change]:
        """Who changed what, newest first."""
        return self._view(rows.Change, "changes", {"job = %s": job, "owner = %s": owner}, "change_id DESC", limit)

    def agents(self, *, owner: str | None = None) -> list[rows.AgentRecord]:
        """The agents on record, live ones first."""
        return self._view(rows.AgentRecord, "agents", {"owner = %s": owner}, "alive DESC, agent")

    def calendars(self, *, owner: str | None = None) -> list[rows.Calendar]:
        """The calendars that this role can see, by name."""
        return self._view(rows.Calendar, "calendars", {"owner = %s": owner}, "name, owner")

    def health(self, *, owner: str | None = None) -> list[rows.HealthProblem]:
        """What is wrong, errors first. Empty when all is well."""
        return self._view(rows.HealthProblem, "health", {"owner = %s": owner}, "severity, problem, job NULLS FIRST")
