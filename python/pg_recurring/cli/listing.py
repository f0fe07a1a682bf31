"""jobs, runs and next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, get_args

import click

from pg_recurring.base.errors import InvalidValue, NotFound
from pg_recurring.base.times import duration, moment
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.arguments import refuse_unquoted
from pg_recurring.cli.completion import job_names
from pg_recurring.cli.options import dsn_option, examples, json_option
from pg_recurring.cli.session import connected
from pg_recurring.cli.tables import Column
from pg_recurring.client import Client
from pg_recurring.client.ranges import end_of
from pg_recurring.client.rows import Job, JobState, RunRecord, RunState

Fetch = Callable[..., Sequence[Any]]

BATCH = 2000
FAR_AHEAD = "100 years"
_COUNT = click.IntRange(0, 10**9)
_page_option = click.option("--page", type=click.IntRange(1, 10**9), default=1, metavar="N", help="Which page to show.")
owner_filter = click.option("--owner", metavar="ROLE", help="Only this role's. Default: all that you can see.")
_queue_filter = click.option("--queue", metavar="NAME", help="Only this queue's.")

OWNER_COLUMN = Column("OWNER", lambda row: row.owner, cut_to=12)
_JOB_COLUMNS = (
    Column("NAME", lambda job: job.name, cut_to=24),
    Column("SCHEDULE", lambda job: _timing(job), cut_to=16, drop=1),
    Column("STATE", lambda job: job.state, coloured=True),
    Column("NEXT RUN", lambda job: moment(job.next_run_at, job.time_zone) if job.state == "active" else None),
    Column("LAST", lambda job: job.last_state, drop=2, coloured=True),
    Column("LAST RUN", lambda job: moment(job.last_run_at, job.time_zone), drop=4),
    Column("ACTION", lambda job: job.handler or _one_line(job.sql), cut_to=16, drop=3),
    Column("SOURCE", lambda job: job.source, cut_to=10, drop=5),
)
RUN_COLUMNS = (
    Column("RUN", lambda run: run.run_id),
    Column("JOB", lambda run: run.job or f"({run.handler or _one_line(run.sql)})", cut_to=16),
    Column("SCHEDULED FOR", lambda run: moment(run.scheduled_for)),
    Column("STATE", lambda run: run.state, coloured=True),
    Column("TOOK", lambda run: None if run.duration is None else duration(run.duration), drop=2),
    Column("ATTEMPT", lambda run: run.attempt or None, drop=4),
    Column("ORIGIN", lambda run: run.origin, drop=3),
    Column("NOTE", lambda run: _remark(run), cut_to=14, drop=1),
)


def _one_line(text: str | None) -> str:
    return " ".join((text or "")[:500].split())


def _timing(job: Job) -> str | None:
    """Cron and intervals are shorter than their descriptions; a window's JSON and an RRULE are not."""
    return job.description if job.schedule is None or not set("{=").isdisjoint(job.schedule) else job.schedule


def _remark(run: RunRecord) -> str:
    return f"waiting for {run.waiting_for}" if run.waiting_for else (run.error or "").partition("\n")[0]


def _all_rows(fetch: Fetch) -> Iterator[Any]:
    """In batches, so that memory does not grow with the history."""
    batch = fetch(limit=BATCH)
    while batch:
        yield from batch
        batch = fetch(limit=BATCH, following=batch[-1]) if len(batch) == BATCH else ()


def _list(
    fetch: Fetch,
    columns: Sequence[Column],
    noun: str,
    limit: int,
    page: int,
    as_json: bool,
) -> None:
    """Print one page. A limit of 0 means all."""
    if page > 1 and not limit:
        raise click.UsageError("--page needs a --limit above 0.")
    if as_json and not limit:
        terminal.print_json_list(_all_rows(fetch))
        return
    with terminal.progress(f"Reading {noun}"):
        found = fetch(limit=limit + 1 if limit else None, offset=(page - 1) * limit)
    rows = found[:limit] if limit else found
    if as_json:
        terminal.print_json_list(rows)
    elif rows:
        several_owners = len({row.owner for row in rows}) > 1
        terminal.page(tables.table([columns[0], OWNER_COLUMN, *columns[1:]] if several_owners else columns, rows))
    else:
        terminal.note(f"No {noun}.")
    if len(found) > len(rows):
        terminal.note(f"There are more {noun}: add --page {page + 1}, or --limit 0 for all.")


@click.command(
    epilog=examples(
        "pg-recurring jobs",
        "pg-recurring jobs report --state paused",
        "pg-recurring jobs --failed --json | jq -r '.[].name'",
    )
)
@click.argument("text", required=False)
@click.option("--state", type=click.Choice(get_args(JobState)), help="Only jobs in this state.")
@click.option("--failed", is_flag=True, help="Only jobs with a failure that status reports.")
@click.option("--source", metavar="NAME", help="Only this source's.")
@_queue_filter
@owner_filter
@click.option("--limit", type=_COUNT, metavar="N", help="Jobs on a page; 0 for all. Default: 100, or all with --json.")
@_page_option
@dsn_option
@json_option
def jobs(
    text: str | None, failed: bool, limit: int | None, page: int, dsn: str | None, as_json: bool, **filters: Any
) -> None:
    """List jobs, or those with TEXT in their name."""
    if limit is None:
        limit = 0 if as_json and page == 1 else 100
    filters |= {"containing": text, "problem": "failed" if failed else None}
    with connected(dsn) as client:
        _list(partial(client.jobs, **filters), _JOB_COLUMNS, "jobs", limit, page, as_json)


@click.command(
    epilog=examples(
        "pg-recurring runs --state running",
        "pg-recurring runs nightly-backup --state failed --since 2027-01-01",
        "pg-recurring runs --limit 1000 --json",
    )
)
@click.argument("job", required=False, shell_complete=job_names)
@click.option(
    "--state", "states", type=click.Choice(get_args(RunState)), multiple=True, help="Only these states. Repeatable."
)
@click.option("--since", metavar="TIME", help="Scheduled for this time or later.")
@click.option("--until", metavar="TIME", help="Scheduled for this time or earlier.")
@_queue_filter
@owner_filter
@click.option("--limit", type=_COUNT, default=50, metavar="N", help="Runs on a page; 0 for all. Default: 50.")
@_page_option
@dsn_option
@json_option
def runs(
    job: str | None,
    states: Sequence[RunState],
    since: str | None,
    until: str | None,
    queue: str | None,
    owner: str | None,
    limit: int,
    page: int,
    dsn: str | None,
    as_json: bool,
) -> None:
    """List runs, or one job's, newest first.

    A time with no offset is in the job's zone, or in UTC when no job is named.
    """
    with connected(dsn) as client:
        zone = None if job is None else _zone_of(client, job, owner)
        first = None if since is None else client.instant(since, zone)
        last = None if until is None else end_of(client, until, zone)
        fetch = partial(client.runs, job, states=states or None, queue=queue, since=first, until=last, owner=owner)
        _list(fetch, RUN_COLUMNS, "runs", limit, page, as_json)


def _zone_of(client: Client, job: str, owner: str | None) -> str | None:
    """None for a job that is gone, or is another role's, but has runs. A name with neither is a mistake."""
    try:
        return client.job(job, owner=owner).time_zone
    except NotFound:
        if client.runs(job, owner=owner, limit=1):
            return None
        raise


@click.command(
    "next",
    context_settings={"allow_extra_args": True},
    epilog=examples(
        "pg-recurring next '0 7 * * mon-fri' --time-zone Europe/Berlin",
        "pg-recurring next '30 2 * * * America/New_York' --after 2027-03-12 -n 4",
        "pg-recurring next --job payroll",
        "pg-recurring next",
    ),
)
@click.argument("schedule", required=False)
@click.option("--job", metavar="NAME", shell_complete=job_names, help="A stored job, with its calendar and limits.")
@click.option("-n", "--count", type=click.IntRange(min=1), default=10, metavar="N", help="How many. Default: 10.")
@click.option("--time-zone", metavar="ZONE", help="SCHEDULE's zone. Default: the one at its end, else UTC.")
@click.option("--after", metavar="TIME", help="Look at SCHEDULE after this time. Default: now.")
@click.option("--start-at", metavar="TIME", help="Where an interval is counted from.")
@click.option("--name", metavar="NAME", help="The job's name, from which ~ picks its value.")
@click.option("--owner", metavar="ROLE", help="The role that owns --job, if it is not you.")
@dsn_option
@json_option
@click.pass_context
def next_(
    ctx: click.Context,
    /,
    schedule: str | None,
    job: str | None,
    count: int,
    owner: str | None,
    dsn: str | None,
    as_json: bool,
    **preview: str | None,
) -> None:
    """Show when a schedule, or a job, fires next.

    With neither, show what comes next among all jobs.
    """
    refuse_unquoted(ctx.args, "pg-recurring next '*/5 * * * *'")
    if schedule is not None and job is not None:
        raise click.UsageError("Give a SCHEDULE or --job, not both.")
    if schedule is None and any(preview.values()):
        raise click.UsageError("--time-zone, --after, --start-at and --name go with a SCHEDULE.")
    with connected(dsn) as client:
        if schedule is not None:
            try:
                _preview(client, schedule, count, as_json, **preview)
            except InvalidValue as error:
                if any(stored.name == schedule for stored in client.jobs(containing=schedule, limit=100)):
                    error.hint = "For the job of that name, put --job in front of it."
                raise
        elif job is not None:
            stored = client.job(job, owner=owner)
            coming = [row.scheduled_for for row in client.upcoming(FAR_AHEAD, count, name=job, owner=owner)]
            state = "" if stored.state == "active" else f" ({stored.state})"
            _print_instants(f"{stored.description}{state}", coming, stored.time_zone, as_json)
        else:
            _upcoming(client, count, as_json)


def _preview(
    client: Client,
    schedule: str,
    count: int,
    as_json: bool,
    time_zone: str | None,
    after: str | None,
    start_at: str | None,
    name: str | None,
) -> None:
    zone = time_zone or client.schedule_zone(schedule) or "UTC"
    with terminal.progress("Working out occurrences"):
        since, anchor = (None if text is None else client.instant(text, zone) for text in (after, start_at))
        instants = client.occurrences(schedule, since, count, time_zone=time_zone, start_at=anchor, name=name)
    _print_instants(client.describe(schedule, time_zone=time_zone, name=name), instants, zone, as_json)


def _print_instants(description: str, instants: Sequence[datetime], zone: str, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"description": description, "time_zone": zone, "occurrences": instants})
    else:
        lines = [f"  {moment(instant, zone, weekday=True)}" for instant in instants] or ["  Nothing is to come."]
        terminal.page([*tables.wrapped(description), *lines])


def _upcoming(client: Client, count: int, as_json: bool) -> None:
    with terminal.progress("Working out occurrences"):
        coming = client.upcoming(FAR_AHEAD, count)
    if as_json:
        terminal.print_json_list(coming)
    elif coming:
        when = Column("WHEN", lambda row: moment(row.scheduled_for, weekday=True))
        terminal.page(tables.table([when, Column("JOB", lambda row: row.job, cut_to=10)], coming))
    else:
        terminal.note("Nothing is to come.")
