"""Defining jobs, calendars and settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

from pg_recurring.base import jsontext
from pg_recurring.client.calls import Calls, Interval, as_json, schedule_text
from pg_recurring.client.rows import Applied, JobError, Missed, Overlap

Jobs = Mapping[str, Mapping[str, Any]]


class JobCalls(Calls):
    def schedule(
        self,
        name: str,
        schedule: str | Mapping[str, Any] | None = None,
        sql: str | None = None,
        *,
        handler: str | None = None,
        args: Any = None,
        time_zone: str | None = None,
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        max_runs: int | None = None,
        missed: Missed | None = None,
        grace: Interval | None = None,
        overlap: Overlap | None = None,
        queue: str | None = None,
        priority: int | None = None,
        max_attempts: int | None = None,
        retry_delay: Interval | None = None,
        timeout: Interval | None = None,
        rerun_lost: bool | None = None,
        transactional: bool | None = None,
        jitter: Interval | None = None,
        except_calendar: str | None = None,
        after: str | None = None,
        on_failure: str | None = None,
        paused: bool | None = None,
        comment: str | None = None,
        owner: str | None = None,
    ) -> int:
        """Create a job, or replace its whole definition; returns its id. The same call again changes nothing."""
        job_id: int = self._value(
            "schedule",
            name=name,
            schedule=schedule_text(schedule),
            sql=sql,
            handler=handler,
            args=as_json("args", args),
            time_zone=time_zone,
            start_at=start_at,
            end_at=end_at,
            max_runs=max_runs,
            missed=missed,
            grace=grace,
            overlap=overlap,
            queue=queue,
            priority=priority,
            max_attempts=max_attempts,
            retry_delay=retry_delay,
            timeout=timeout,
            rerun_lost=rerun_lost,
            transactional=transactional,
            jitter=jitter,
            except_calendar=except_calendar,
            after=after,
            on_failure=on_failure,
            paused=paused,
            comment=comment,
            owner=owner,
        )
        return job_id

    def unschedule(self, job: str | int, *, owner: str | None = None) -> bool:
        """Remove a job, by name or id, and cancel its waiting runs. False if there was none."""
        if isinstance(job, int):
            return bool(self._value("unschedule", job_id=job))
        return bool(self._value("unschedule", name=job, owner=owner))

    def pause(self, name: str, *, owner: str | None = None) -> None:
        """Start nothing scheduled for this job, retries included."""
        self._value("pause", name=name, owner=owner)

    def resume(self, name: str, *, catch_up: bool | None = None, owner: str | None = None) -> None:
        """End a pause. By default only one-off jobs and those with missed="all" catch up."""
        self._value("resume", name=name, catch_up=catch_up, owner=owner)

    def pause_all(self, *, owner: str | None = None) -> None:
        """Enqueue and claim nothing for this owner."""
        self._value("pause_all", owner=owner)

    def resume_all(self, *, owner: str | None = None) -> None:
        """End pause_all."""
        self._value("resume_all", owner=owner)

    def apply(self, source: str | None, jobs: Jobs, *, dry_run: bool = False) -> list[Applied]:
        """Make this source's jobs equal to {name: arguments}, all or nothing."""
        return self._select(Applied, "recurring.apply(%s, %s, %s)", (source, as_json("jobs", jobs), dry_run))

    def check_jobs(self, source: str | None, jobs: Jobs) -> list[JobError]:
        """Every error that apply would meet. Changes nothing."""
        return self._select(JobError, "recurring.check_jobs(%s, %s)", (source, as_json("jobs", jobs)))

    def export(self, source: str | None = None) -> dict[str, dict[str, Any]]:
        """One source's jobs, or all of this role's, as apply takes them. Fractions are Decimals, to stay exact."""
        with self._cursor(jsontext.loads) as cursor:
            [(jobs,)] = cursor.execute("SELECT recurring.export(%s)", (source,))
        return dict(jobs)

    def set_calendar(self, name: str, dates: Iterable[date | str], *, owner: str | None = None) -> None:
        """Create or replace a named set of dates, for except_calendar."""
        self._value("set_calendar", name=name, dates=[str(day) for day in dates], owner=owner)

    def drop_calendar(self, name: str, *, owner: str | None = None) -> bool:
        """Remove a calendar that no job uses. False if there was none."""
        return bool(self._value("drop_calendar", name=name, owner=owner))

    def configure(self, setting: str, value: str, *, owner: str | None = None) -> None:
        """Set "keep_history" or "test_clock"."""
        self._value("configure", setting=setting, value=value, owner=owner)

    def grant_access(self, role: str) -> None:
        """Let a role schedule and run its own jobs."""
        self._value("grant_access", role=role)

    def revoke_access(self, role: str) -> None:
        """Undo grant_access."""
        self._value("revoke_access", role=role)
