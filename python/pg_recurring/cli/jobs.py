"""schedule and unschedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pg_recurring.base.errors import NotFound
from pg_recurring.base.options import OPTIONS, jobs_named
from pg_recurring.base.times import moment
from pg_recurring.cli import terminal
from pg_recurring.cli.arguments import check_durations, chosen_sql, refuse_unquoted, setting_options, sql_file_option
from pg_recurring.cli.completion import job_names
from pg_recurring.cli.failures import complain
from pg_recurring.cli.options import dsn_option, examples, json_option, owner_option
from pg_recurring.cli.session import connected
from pg_recurring.client.rows import Job


def outlook(job: Job) -> str:
    if job.paused_until:
        return f"It is paused until {moment(job.paused_until, job.time_zone, weekday=True)}."
    if job.state != "active":
        return f"It is {job.state}."
    return f"Next run: {moment(job.next_run_at, job.time_zone, weekday=True)}." if job.next_run_at else ""


def _warn_of_source(job: Job, consequence: str) -> None:
    if job.source is not None:
        complain(f'"{job.name}" belongs to the source "{job.source}", whose next apply {consequence}', label="note")


@click.command(
    context_settings={"allow_extra_args": True},
    epilog=examples(
        "pg-recurring schedule nightly-vacuum '0 3 * * *' 'VACUUM ANALYZE events'",
        "pg-recurring schedule report '0 7 * * 1-5 Asia/Tokyo' --handler report",
        "pg-recurring schedule load --after extract --sql-file load.sql",
    ),
)
@click.argument("name", shell_complete=job_names)
@click.argument("when", metavar="[SCHEDULE]", required=False)
@click.argument("statement", metavar="[SQL]", required=False)
@sql_file_option
@setting_options(*(key for key in OPTIONS if key != "schedule"))
@owner_option
@dsn_option
@json_option
@click.pass_context
def schedule(
    ctx: click.Context,
    /,
    name: str,
    when: str | None,
    statement: str | None,
    sql_file: Path | None,
    dsn: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Create a job, or replace its whole definition.

    With no SCHEDULE and no --after, the job runs once: at --start-at, or now.
    A time with no offset is in the job's zone.
    """
    refuse_unquoted(ctx.args, "pg-recurring schedule NAME '*/5 * * * *' 'SELECT 1'")
    settings["sql"] = chosen_sql({"SQL": statement, "--sql": settings["sql"], "--sql-file": sql_file})
    with connected(dsn) as client, client.conn.transaction():
        for key, option in OPTIONS.items():
            if option.kind == "instant" and settings[key] is not None:
                settings[key] = client.instant(settings[key], settings["time_zone"] or client.schedule_zone(when))
        check_durations(client, settings)
        client.schedule(name, when, **settings)
        job = client.job(name, owner=settings["owner"])
    _warn_of_source(job, "will undo this change")
    if as_json:
        terminal.print_json(job)
    else:
        terminal.say(f'Scheduled "{job.name}": {job.description}. {outlook(job)}'.rstrip())


@click.command(epilog=examples("pg-recurring unschedule nightly-vacuum", "pg-recurring unschedule --if-exists a b"))
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=job_names)
@click.option("--if-exists", is_flag=True, help="A name with no job is not an error.")
@click.option("--purge", is_flag=True, help="Also erase its runs, output and old definitions, for good.")
@owner_option
@dsn_option
@json_option
def unschedule(
    names: Sequence[str], if_exists: bool, purge: bool, owner: str | None, dsn: str | None, as_json: bool
) -> None:
    """Remove jobs, and cancel their waiting runs.

    History stays, unless you add --purge. Either all the jobs are removed or none is.
    """
    jobs, removed = [], []
    with connected(dsn) as client, client.conn.transaction():
        for name in dict.fromkeys(names):
            try:
                jobs.append(client.job(name, owner=owner))
                removed.append(name)
            except NotFound:
                # A job that was removed earlier may have left its history.
                if purge and client.unschedule(name, owner=owner, purge=True):
                    removed.append(name)
                elif not if_exists:
                    raise
        for job in _followers_first(jobs):
            client.unschedule(job.name, owner=job.owner, purge=purge)
    for job in jobs:
        _warn_of_source(job, "will bring it back")
    if as_json:
        terminal.print_json({"removed": removed})
    else:
        for line in [f'{"Purged" if purge else "Removed"} "{name}".' for name in removed] or ["Nothing to remove."]:
            terminal.say(line)


def _followers_first(jobs: Sequence[Job]) -> list[Job]:
    """A job cannot go while another still names it."""
    from graphlib import CycleError, TopologicalSorter

    by_name = {job.name: job for job in jobs}
    named = {job.name: jobs_named(asdict(job)) - {job.name} for job in jobs}
    try:
        return [by_name[name] for name in TopologicalSorter(named).static_order() if name in by_name][::-1]
    except CycleError:
        return list(jobs)
