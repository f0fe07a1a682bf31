"""run, enqueue, backfill, cancel and retry."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from pg_recurring.base.options import RunOptions
from pg_recurring.base.text import counted, visible
from pg_recurring.base.times import duration, moment
from pg_recurring.cli import terminal
from pg_recurring.cli.arguments import (
    RUN_ID,
    check_durations,
    chosen_sql,
    run_with_key,
    setting_options,
    sql_file_option,
)
from pg_recurring.cli.completion import job_names
from pg_recurring.cli.failures import complain
from pg_recurring.cli.options import dsn_option, examples, json_option, owner_option, seconds
from pg_recurring.cli.session import connected
from pg_recurring.client import Client
from pg_recurring.client.ranges import end_of
from pg_recurring.client.rows import RunRecord

STILL_UNFINISHED = 3
_LONGEST_POLL = 1.0
_PATIENCE = 3.0
_AFTER_CANCEL = {"running": "is running: its agent will stop it", "failed": "is dismissed: status no longer reports it"}

wait_option = click.option(
    "--wait", is_flag=True, help="Wait for the run and print its output. Exit code 1 unless it succeeds."
)
wait_timeout_option = click.option(
    "--wait-timeout",
    type=seconds,
    metavar="DURATION",
    help=f"As --wait, but give up after this long, with exit code {STILL_UNFINISHED}. The run goes on.",
)


def standing(run: RunRecord) -> str:
    verb = "has" if run.state in ("succeeded", "failed") else "is"
    return f"Run {run.run_id} {verb} {run.state}" + (f", waiting for {run.waiting_for}" if run.waiting_for else "")


def _wait_for(client: Client, run: RunRecord, longest: float | None) -> RunRecord:
    # Finishing a run sends no NOTIFY, so this polls.
    began = time.monotonic()
    told = None
    with terminal.progress(standing(run)) as show:
        while not run.finished:
            waited = time.monotonic() - began
            if longest is not None and waited >= longest:
                break
            if waited > _PATIENCE and run.waiting_for != told and not terminal.shows_progress():
                terminal.note(f"{standing(run)}.")
                told = run.waiting_for
            time.sleep(min(_LONGEST_POLL, 0.02 + waited / 10))
            run = client.run(run.run_id)
            show(standing(run))
    return run


def _report(client: Client, run_id: int, wait: bool, wait_timeout: float | None, as_json: bool) -> None:
    run = client.run(run_id)
    wait = wait or wait_timeout is not None
    if wait:
        try:
            run = _wait_for(client, run, wait_timeout)
        except KeyboardInterrupt:
            terminal.note(f"Run {run_id} goes on. To stop it: pg-recurring cancel {run_id}")
            raise
    if as_json:
        terminal.print_json(run)
    elif wait:
        _print_outcome(run)
    elif run.finished:
        terminal.say(f"Run {run_id} is already on record: {run.state}.")
    else:
        terminal.say(f"Run {run_id} is {run.state}, for {moment(run.scheduled_for)}.")
    if wait and run.state != "succeeded":
        raise click.exceptions.Exit(1 if run.finished else STILL_UNFINISHED)


def _print_outcome(run: RunRecord) -> None:
    if run.output:
        click.echo(visible(run.output, multiline=True).rstrip("\n"))
    if run.result is not None:
        terminal.note(f"Result: {terminal.json_text(run.result)}")
    if run.state == "succeeded":
        terminal.note(f"Run {run.run_id} succeeded in {duration(run.duration or timedelta())}.")
    elif run.state == "failed":
        complain(f"run {run.run_id} failed: {run.error}", f"pg-recurring show --run {run.run_id}", multiline=True)
    else:
        complain(f"run {run.run_id} was cancelled" if run.finished else f"gave up waiting. {standing(run)}")


@click.command(
    epilog=examples("pg-recurring run nightly-backup", """pg-recurring run report --args '{"region": "us"}' --wait""")
)
@click.argument("name", shell_complete=job_names)
@setting_options("args")
@wait_option
@wait_timeout_option
@owner_option
@dsn_option
@json_option
def run(
    name: str, args: Any, wait: bool, wait_timeout: float | None, owner: str | None, dsn: str | None, as_json: bool
) -> None:
    """Start one extra run of a job.

    An agent runs it when its turn comes, also if the job is paused. The schedule is untouched.
    """
    with connected(dsn) as client:
        job = client.job(name, owner=owner)
        _report(client, client.run_now(job.name, args, owner=owner), wait, wait_timeout, as_json)


@click.command(
    epilog=examples(
        "pg-recurring enqueue 'REFRESH MATERIALIZED VIEW sales' --wait",
        "pg-recurring enqueue --handler remind --args 42 --key remind-42 \\",
        "    --run-at '2027-03-01 09:00' --time-zone Europe/Berlin",
    )
)
@click.argument("statement", metavar="[SQL]", required=False)
@sql_file_option
@setting_options("sql", "handler", "args")
@click.option("--run-at", metavar="TIME", help="When to run. Default: now.")
@click.option("--time-zone", metavar="ZONE", help="The zone of a --run-at that has no offset. Default: UTC.")
@click.option("--key", metavar="TEXT", help="If a run with this key is on record, give that run and add none.")
@click.option(
    "--on-conflict",
    type=click.Choice(["keep", "replace"]),
    help="With replace, a run with that key that still waits gets the new time and action. Default: keep.",
)
@setting_options(*RunOptions.__annotations__)
@wait_option
@wait_timeout_option
@owner_option
@dsn_option
@json_option
def enqueue(
    statement: str | None,
    sql_file: Path | None,
    run_at: str | None,
    time_zone: str | None,
    wait: bool,
    wait_timeout: float | None,
    dsn: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Add one run that belongs to no job."""
    settings["sql"] = chosen_sql({"SQL": statement, "--sql": settings["sql"], "--sql-file": sql_file})
    with connected(dsn) as client:
        check_durations(client, settings)
        instant = None if run_at is None else client.instant(run_at, time_zone)
        _report(client, client.enqueue(run_at=instant, **settings), wait, wait_timeout, as_json)


@click.command(
    epilog=examples(
        "pg-recurring backfill report 2027-01-01 2027-01-31",
        "pg-recurring backfill report '2027-01-04 07:00' 2027-01-05 --rerun",
    )
)
@click.argument("name", shell_complete=job_names)
@click.argument("since")
@click.argument("until")
@click.option("--rerun", is_flag=True, help="Also occurrences that have a live or succeeded run.")
@click.option("--dry-run", is_flag=True, help="Count the runs, and add none.")
@owner_option
@dsn_option
@json_option
def backfill(
    name: str, since: str, until: str, rerun: bool, dry_run: bool, owner: str | None, dsn: str | None, as_json: bool
) -> None:
    """Run a job for its occurrences in a past range.

    Both ends count. A time with no offset is in the job's zone, and a bare date as UNTIL means the whole of that day.
    """
    with connected(dsn) as client, terminal.progress("Enqueuing"), client.conn.transaction(force_rollback=dry_run):
        zone = client.job(name, owner=owner).time_zone
        first, last = client.instant(since, zone), end_of(client, until, zone)
        count = client.backfill(name, first, last, rerun=rerun, owner=owner)
    if as_json:
        terminal.print_json({"job": name, "since": first, "until": last, "enqueued": count, "dry_run": dry_run})
    else:
        verb = "Would enqueue" if dry_run else "Enqueued"
        terminal.say(f'{verb} {counted(count, "run")} of "{name}", from {moment(first, zone)} to {moment(last, zone)}.')


@click.command(epilog=examples("pg-recurring cancel 1042 1043", "pg-recurring cancel --key remind-42"))
@click.argument("run_ids", metavar="[RUN_ID]...", nargs=-1, type=RUN_ID)
@click.option("--key", "keys", metavar="TEXT", multiple=True, help="The run that was enqueued with it. Repeatable.")
@click.option("--owner", metavar="ROLE", help="The role that owns --key, if it is not you.")
@dsn_option
@json_option
def cancel(run_ids: Sequence[int], keys: Sequence[str], owner: str | None, dsn: str | None, as_json: bool) -> None:
    """Cancel waiting runs, and stop running ones.

    A failed run that you name by its id is dismissed, so that status no longer reports it. Exit code 1 if it was too
    late for one.
    """
    if not run_ids and not keys:
        raise click.UsageError("Give a RUN_ID, or --key.")
    with connected(dsn) as client, client.conn.transaction():
        chosen = {client.run(run_id).run_id for run_id in run_ids} | {run_with_key(client, key, owner) for key in keys}
        accepted = {run_id: client.cancel(run_id, dismiss=run_id in run_ids) for run_id in sorted(chosen)}
        runs = [client.run(run_id) for run_id in accepted]
    too_late = [run for run in runs if not accepted[run.run_id] and run.state != "cancelled"]
    if as_json:
        terminal.print_json_list(runs)
    for run in runs:
        if run in too_late:
            complain(f"run {run.run_id} has already {run.state}")
        elif not as_json:
            terminal.say(f"Run {run.run_id} {_AFTER_CANCEL.get(run.state, 'is cancelled')}.")
    if too_late:
        raise click.exceptions.Exit(1)


@click.command(epilog=examples("pg-recurring runs --state failed", "pg-recurring retry 1042 --wait"))
@click.argument("run_id", type=RUN_ID)
@wait_option
@wait_timeout_option
@dsn_option
@json_option
def retry(run_id: int, wait: bool, wait_timeout: float | None, dsn: str | None, as_json: bool) -> None:
    """Start a new run for a failed or cancelled one.

    It has the same scheduled_for. Asking again gives the same run.
    """
    with connected(dsn) as client:
        _report(client, client.retry(run_id), wait, wait_timeout, as_json)
