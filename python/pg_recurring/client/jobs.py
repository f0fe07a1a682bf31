"""Defining jobs, calendars and settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from pg_recurring.base import jsontext
from pg_recurring.base.options import JobOptions, Schedule, Zone, check_names, normalized
from pg_recurring.client.calls import call
from pg_recurring.client.rows import Applied, JobError, Skipped, SourceApplied, SourceError
from pg_recurring.client.statements import NULL, Source, Statement, function
from pg_recurring.client.values import as_text

if TYPE_CHECKING:
    from typing_extensions import Unpack

Jobs = Mapping[str, Mapping[str, Any]]


def _document(source: str | None, jobs: Jobs) -> dict[str, object]:
    # What is not a mapping goes to the database as it is, to be refused there.
    if isinstance(jobs, Mapping):
        jobs = {name: normalized(job) if isinstance(job, Mapping) else job for name, job in jobs.items()}
    return {"source": NULL if source is None else source, "jobs": jobs}


def _sources(sources: Mapping[str, Jobs]) -> dict[str, object]:
    return {source: _document(source, jobs)["jobs"] for source, jobs in sources.items()}


class JobCalls:
    @call
    def schedule(
        self,
        name: str,
        schedule: Schedule | None = None,
        sql: str | None = None,
        *,
        handler: str | None = None,
        owner: str | None = None,
        default_time_zone: Zone | None = None,
        **options: Unpack[JobOptions],
    ) -> Statement[int]:
        """Create a job, or replace its whole definition; returns its id. The same call again changes nothing.

        `default_time_zone` applies unless `time_zone` or the schedule itself names a zone.
        """
        check_names(options, JobOptions)
        job = normalized({"schedule": schedule, "sql": sql, "handler": handler, **options})
        if default_time_zone and job.get("time_zone") is None:
            named = function("schedule_zone", schedule=NULL if schedule is None else schedule)
            otherwise = [*named.parameters, as_text("time_zone", default_time_zone, "text")]
            job["time_zone"] = Source(f"CASE WHEN {named.sql} IS NULL THEN %s::text END", otherwise)
        return function("schedule", name=name, **job, owner=owner).value(int)

    @call
    def unschedule(self, job: str | int, *, owner: str | None = None, purge: bool | None = None) -> Statement[bool]:
        """Remove a job, by name or id, and cancel its waiting runs. False if there was none.

        `purge` also erases its runs, their output and its old definitions.
        """
        which = {"job_id": job} if isinstance(job, int) else {"name": job, "owner": owner}
        return function("unschedule", **which, purge=purge).value(bool)

    @call
    def pause(self, name: str, *, owner: str | None = None, until: datetime | None = None) -> Statement[None]:
        """Start nothing scheduled for this job, retries included. At `until` it resumes by itself."""
        return function("pause", name=name, owner=owner, until=until).nothing()

    @call
    def resume(self, name: str, *, catch_up: bool | None = None, owner: str | None = None) -> Statement[Skipped | None]:
        """End a pause; returns what it skipped. By default only one-off jobs and those with missed="all" catch up."""
        resumed = function("resume", name=name, catch_up=catch_up, owner=owner)
        bounds = f"(SELECT lower(r) AS first, upper(r) AS last FROM {resumed.sql} r WHERE r IS NOT NULL) skipped"
        return Source(bounds, resumed.parameters).rows(Skipped).then(lambda found: found[0] if found else None)

    @call
    def pause_all(self, *, owner: str | None = None, until: datetime | None = None) -> Statement[None]:
        """Enqueue and claim nothing for this owner. At `until` that ends by itself."""
        return function("pause_all", owner=owner, until=until).nothing()

    @call
    def resume_all(self, *, owner: str | None = None) -> Statement[None]:
        """End pause_all."""
        return function("resume_all", owner=owner).nothing()

    @call
    def apply(self, source: str | None, jobs: Jobs, *, dry_run: bool = False) -> Statement[list[Applied]]:
        """Make this source's jobs equal to {name: arguments}, all or nothing."""
        return function("apply", **_document(source, jobs), dry_run=bool(dry_run)).rows(Applied)

    @call
    def check_jobs(self, source: str | None, jobs: Jobs) -> Statement[list[JobError]]:
        """Every error that apply would meet. Changes nothing."""
        return function("check_jobs", **_document(source, jobs)).rows(JobError)

    @call
    def apply_sources(self, sources: Mapping[str, Jobs], *, dry_run: bool = False) -> Statement[list[SourceApplied]]:
        """`apply` for {source: jobs} as one change, so that jobs may move between the sources."""
        return function("apply_sources", sources=_sources(sources), dry_run=bool(dry_run)).rows(SourceApplied)

    @call
    def check_sources(self, sources: Mapping[str, Jobs]) -> Statement[list[SourceError]]:
        """Every error that apply_sources would meet. Changes nothing."""
        return function("check_sources", sources=_sources(sources)).rows(SourceError)

    @call
    def apply_queue_pauses(self, source: str, pauses: Mapping[str, bool]) -> Statement[None]:
        """Pause and resume queues as a source declares. Its pause ends when the queue is no longer listed."""
        return function("apply_queue_pauses", source=source, pauses=pauses).nothing()

    @call
    def install_cron(self, time_zone: Zone | None = None, *, match_dom_and_dow: bool | None = None) -> Statement[bool]:
        """Add the schema "cron", with pg_cron's functions and views. False if it was there already."""
        return function("install_cron", time_zone=time_zone, match_dom_and_dow=match_dom_and_dow).value(bool)

    @call
    def export(self, source: str | None = None) -> Statement[dict[str, dict[str, Any]]]:
        """One source's jobs, or all of this role's, as apply takes them. Fractions are Decimals, to stay exact."""
        return function("export", source=source).value(str).then(jsontext.loads)

    @call
    def set_calendar(self, name: str, dates: Iterable[date | str], *, owner: str | None = None) -> Statement[None]:
        """Create or replace a named set of dates, for except_calendar."""
        return function("set_calendar", name=name, dates=map(str, dates), owner=owner).nothing()

    @call
    def drop_calendar(self, name: str, *, owner: str | None = None) -> Statement[bool]:
        """Remove a calendar that no job uses. False if there was none."""
        return function("drop_calendar", name=name, owner=owner).value(bool)

    @call
    def configure(self, setting: str, value: str | None, *, owner: str | None = None) -> Statement[None]:
        """Set "keep_history", "test_clock" or "on_problem". None turns the last one off."""
        return function("configure", setting=setting, value=NULL if value is None else value, owner=owner).nothing()

    @call
    def grant_access(self, role: str, read_only: bool | None = None) -> Statement[None]:
        """Let a role schedule and run its own jobs; or, with `read_only`, see every owner's and change nothing."""
        return function("grant_access", role=role, read_only=read_only).nothing()

    @call
    def revoke_access(self, role: str) -> Statement[None]:
        """Undo grant_access."""
        return function("revoke_access", role=role).nothing()

    @call
    def reassign(self, old_owner: str, new_owner: str) -> Statement[int]:
        """Give all of an owner's jobs, runs, history and calendars to another role; returns the number of jobs."""
        return function("reassign", old_owner=old_owner, new_owner=new_owner).value(int)

    @call
    def reset_test_data(self) -> Statement[None]:
        """Remove all of this role's jobs, runs and settings. The test clock must be on."""
        return function("reset_test_data").nothing()
