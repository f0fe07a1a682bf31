"""show: everything about one job or one run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from pg_recurring.base.options import OPTIONS
from pg_recurring.base.times import duration, moment, setting_text
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.arguments import RUN_ID, run_with_key
from pg_recurring.cli.completion import job_names
from pg_recurring.cli.listing import FAR_AHEAD, RUN_COLUMNS
from pg_recurring.cli.options import dsn_option, examples, json_option, owner_option
from pg_recurring.cli.session import connected
from pg_recurring.cli.tables import Column
from pg_recurring.client import Client
from pg_recurring.client.rows import Attempt, Change, Job, RunRecord

_RECENT = 5


@click.command(epilog=examples("pg-recurring show nightly-backup", "pg-recurring show --run 1042"))
@click.argument("name", required=False, shell_complete=job_names)
@click.option("--run", "run_id", type=RUN_ID, metavar="ID", help="Show this run, with its attempts and output.")
@click.option("--key", metavar="TEXT", help="Show the run that was enqueued with this key.")
@owner_option
@dsn_option
@json_option
def show(
    name: str | None, run_id: int | None, key: str | None, owner: str | None, dsn: str | None, as_json: bool
) -> None:
    """Show one job, or one run, in full.

    A job comes with its next occurrences and its latest runs, skips and changes.
    """
    if [name, run_id, key].count(None) != 2:
        raise click.UsageError("Give a job's NAME, or --run ID, or --key TEXT.")
    with connected(dsn) as client:
        if key is not None:
            run_id = run_with_key(client, key, owner)
        if name is not None:
            _show_job(client, client.job(name, owner=owner), as_json)
        elif run_id is not None:
            _show_run(client.run(run_id), client.attempts(run_id), as_json)


def _json(value: object) -> str | None:
    return None if value is None else terminal.json_text(value)


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", click.style(title, bold=True, underline=True), *lines]


def _show_job(client: Client, job: Job, as_json: bool) -> None:
    upcoming = [row.scheduled_for for row in client.upcoming(FAR_AHEAD, 3, name=job.name, owner=job.owner)]
    runs = client.runs(job.name, owner=job.owner, limit=_RECENT)
    skips = client.skips(job.name, owner=job.owner, limit=_RECENT)
    changes = client.changes(job.name, owner=job.owner, limit=_RECENT)
    joins = client.joins(job.name, owner=job.owner, limit=_RECENT) if job.after_all else []
    problems = client.problems(name=job.name, owner=job.owner)
    if as_json:
        history = {"runs": runs, "skips": skips, "changes": changes}
        terminal.print_json(asdict(job) | {"upcoming": upcoming, **history, "joins": joins, "problems": problems})
        return
    zone = job.time_zone
    skip_columns = (
        Column("FIRST", lambda skip: moment(skip.first_occurrence, zone)),
        Column("LAST", lambda skip: moment(skip.last_occurrence, zone)),
        Column("REASON", lambda skip: skip.reason),
    )
    join_columns = (
        Column("SCHEDULED FOR", lambda join: moment(join.scheduled_for, zone)),
        Column("STATE", lambda join: join.state),
        Column("MISSING", lambda join: ", ".join(join.missing), cut_to=10),
    )
    change_columns = (
        Column("WHEN", lambda change: moment(change.changed_at, zone)),
        Column("BY", lambda change: change.changed_by, cut_to=10),
        Column("ACTION", lambda change: change.action),
        Column("WHAT", _changed_keys, cut_to=10, drop=1),
    )
    run_columns = [
        Column(column.title, lambda run: moment(run.scheduled_for, zone)) if column.title == "SCHEDULED FOR" else column
        for column in RUN_COLUMNS
        if column.title != "JOB"
    ]
    lines = tables.fields(_job_fields(job, "\n".join(f"{moment(at, zone, weekday=True)}" for at in upcoming)))
    for problem in problems:
        lines += ["", *tables.wrapped(f"{problem.severity}: {problem.detail}"), *tables.wrapped(problem.hint, "  ")]
    sections: Sequence[tuple[str, Sequence[Column], Sequence[Any]]] = (
        ("Waiting for earlier steps", join_columns, joins),
        ("Latest runs", run_columns, runs),
        ("Latest skips", skip_columns, skips),
        ("Latest changes", change_columns, changes),
    )
    for title, columns, rows in sections:
        if rows:
            lines += _section(title, tables.table(columns, rows))
    terminal.page(lines)


def _changed_keys(change: Change) -> str:
    return (
        ", ".join(change.old_value | change.new_value)
        if change.old_value is not None and change.new_value is not None
        else ""
    )


def _job_fields(job: Job, upcoming: str) -> list[tuple[str, object]]:
    # The state already says whether the job is paused.
    options = {name: getattr(job, name) for name in OPTIONS if name != "paused"}
    return [
        ("name", job.name),
        ("state", job.state),
        ("paused_until", moment(job.paused_until, job.time_zone)),
        ("paused_by_run", job.paused_by_run),
        ("description", job.description),
        ("next", upcoming),
        *(
            (name, _json(value) if OPTIONS[name].kind == "json" else setting_text(value, job.time_zone))
            for name, value in options.items()
            if value is not None
        ),
        ("followers", ", ".join(job.followers or ())),
        ("run_count", job.run_count),
        ("source", job.source),
        ("owner", job.owner),
        ("job_id", job.job_id),
    ]


def _show_run(run: RunRecord, attempts: Sequence[Attempt], as_json: bool) -> None:
    if as_json:
        terminal.print_json(asdict(run) | {"attempts": attempts})
        return
    lines = tables.fields(
        [
            ("run_id", run.run_id),
            ("job", run.job),
            ("state", run.state),
            ("waiting_for", run.waiting_for),
            ("scheduled_for", moment(run.scheduled_for)),
            ("next_attempt_at", moment(run.next_attempt_at)),
            ("origin", run.origin),
            ("retry_of", run.retry_of),
            ("retried_as", run.retried_as),
            ("dismissed", "true" if run.dismissed else None),
            ("key", run.key),
            ("sql", run.sql),
            ("handler", run.handler),
            ("args", _json(run.args)),
            ("queue", run.queue),
            ("priority", run.priority),
            ("owner", run.owner),
            ("enqueued_by", run.enqueued_by),
            ("enqueued_at", moment(run.enqueued_at)),
            ("finished_at", moment(run.finished_at)),
            ("result", _json(run.result)),
            ("error", None if any(attempt.error == run.error for attempt in attempts) else run.error),
        ]
    )
    for attempt in attempts:
        lines += _section(f"Attempt {attempt.attempt}", tables.fields(_attempt_fields(attempt)))
    terminal.page(lines)


def _attempt_fields(attempt: Attempt) -> list[tuple[str, object]]:
    return [
        ("state", attempt.outcome or "running"),
        ("agent", attempt.agent),
        ("started_at", moment(attempt.started_at)),
        ("took", duration(attempt.finished_at - attempt.started_at) if attempt.finished_at else None),
        ("error", attempt.error),
        ("output", attempt.output),
    ]
