"""pause and resume."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from datetime import datetime

import click
from psycopg.errors import Diagnostic

from pg_recurring.base.times import moment
from pg_recurring.cli.completion import job_names
from pg_recurring.cli.databases import Databases, Done, databases_options
from pg_recurring.cli.failures import complain
from pg_recurring.cli.jobs import outlook
from pg_recurring.cli.options import examples, json_option, owner_option
from pg_recurring.cli.session import connected
from pg_recurring.client import Client
from pg_recurring.client.rows import Job, Skipped

_OWNERS = """
    SELECT owner FROM recurring.jobs UNION SELECT owner FROM recurring.agents
    UNION SELECT owner FROM recurring.runs WHERE state IN ('queued', 'retrying', 'running')
    UNION SELECT owner FROM recurring.health WHERE problem = 'paused_all'
"""
_PAUSED_OWNERS = "SELECT owner FROM recurring.problems('paused_all') ORDER BY owner"
_WILL_BE_UNDONE = "01RU0"

_names_argument = click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=job_names)
_all_owners_option = click.option("--all-owners", is_flag=True, help="As --all, for each owner that you can see.")


def _check_choice(names: Sequence[str], everything: bool, all_owners: bool, owner: str | None, several: bool) -> None:
    if bool(names) == (everything or all_owners):
        raise click.UsageError("Give the names of jobs, or --all, but not both.")
    if all_owners and owner is not None:
        raise click.UsageError("Give --owner or --all-owners, not both.")
    if names and several:
        raise click.UsageError("Jobs are named in one database. --all-databases and a second --dsn go with --all.")


def _owners(client: Client, owner: str | None, all_owners: bool) -> tuple[list[str], list[str]]:
    """The owners that --all acts on, and the others that are in sight."""
    in_sight = {name for (name,) in client.conn.execute(_OWNERS)}
    chosen = in_sight if all_owners and in_sight else {owner or client.role()}
    return sorted(chosen), sorted(in_sight - chosen)


def _listed(owners: Sequence[str]) -> str:
    return ", ".join(f'"{owner}"' for owner in owners)


def _note_left_out(verb: str, owners: Sequence[str], client: Client, databases: Databases) -> None:
    if owners:
        place = f" in {client.conn.info.dbname}" if databases.several else ""
        hint = f"To {verb} them too, use --all-owners."
        complain(f"this did not {verb} the jobs of {_listed(owners)}{place}", hint, "note")


@click.command(
    epilog=examples(
        "pg-recurring pause nightly-vacuum",
        "pg-recurring pause report --until '2027-01-04 06:00'",
        "pg-recurring pause --all",
        "pg-recurring pause --all --until 2027-01-04T06:00+01:00",
        "pg-recurring pause --all --all-databases",
    )
)
@_names_argument
@click.option("--until", metavar="TIME", help="Resume at this time. With no offset: in the job's zone, else UTC.")
@click.option("--all", "everything", is_flag=True, help="One switch for all of one owner's jobs and runs.")
@_all_owners_option
@owner_option
@databases_options
@json_option
def pause(
    names: Sequence[str],
    until: str | None,
    everything: bool,
    all_owners: bool,
    owner: str | None,
    dsns: Sequence[str],
    all_databases: bool,
    as_json: bool,
) -> None:
    """Stop starting a job's runs, or all of an owner's.

    What is running goes on; cancel stops it.
    """
    _check_choice(names, everything, all_owners, owner, several=all_databases or len(dsns) > 1)
    databases = Databases(dsns, all_databases)

    def work(dsn: str) -> Done:
        with connected(dsn) as client, client.conn.transaction():
            owners, others = ([], []) if names else _owners(client, owner, all_owners)
            end = None if until is None or names else client.instant(until, "UTC")
            for one in owners:
                client.pause_all(owner=one, until=end)
            for name in names:
                zone = client.job(name, owner=owner).time_zone
                client.pause(name, owner=owner, until=None if until is None else client.instant(until, zone))
            lines = [_paused(client.job(name, owner=owner)) for name in names]
            _note_left_out("pause", others, client, databases)
        if owners:
            lines = [f"Paused everything of {_listed(owners)}{_until(end, 'UTC')}. What is running goes on."]
        if owners and not databases.several:
            undo = "--all-owners" if all_owners else "--all" if owner is None else f"--all --owner {shlex.quote(owner)}"
            lines.append(
                f"{'To end that sooner' if end else 'Nothing of theirs starts until'}: pg-recurring resume {undo}"
            )
        return Done(lines, {"paused": names, "all": not names, "owners": owners, "other_owners": others, "until": end})

    databases.run(work, as_json=as_json)


def _until(end: datetime | None, zone: str) -> str:
    return f" until {moment(end, zone, weekday=True)}" if end else ""


def _paused(job: Job) -> str:
    return f'Paused "{job.name}"{_until(job.paused_until, job.time_zone)}.'


@click.command(
    epilog=examples(
        "pg-recurring resume nightly-vacuum", "pg-recurring resume --catch-up report", "pg-recurring resume --all"
    )
)
@_names_argument
@click.option("--all", "everything", is_flag=True, help="Undo pause --all. Jobs that were paused by name stay paused.")
@_all_owners_option
@click.option(
    "--catch-up/--no-catch-up",
    default=None,
    help="Run what fell due meanwhile. Default: only for one-off jobs and those with missed: all.",
)
@owner_option
@databases_options
@json_option
def resume(
    names: Sequence[str],
    everything: bool,
    all_owners: bool,
    catch_up: bool | None,
    owner: str | None,
    dsns: Sequence[str],
    all_databases: bool,
    as_json: bool,
) -> None:
    """End a pause."""
    _check_choice(names, everything, all_owners, owner, several=all_databases or len(dsns) > 1)
    if not names and catch_up is not None:
        raise click.UsageError("After resume --all each job's own missed setting applies: leave out --catch-up.")
    databases = Databases(dsns, all_databases)

    def work(dsn: str) -> Done:
        with connected(dsn, notices=False) as client, client.conn.transaction():
            client.conn.add_notice_handler(_show_if_undone)
            owners = [] if names else _owners(client, owner, all_owners)[0]
            for one in owners:
                client.resume_all(owner=one)
            if owners:
                _note_left_out("resume", [name for (name,) in client.conn.execute(_PAUSED_OWNERS)], client, databases)
            skipped = {
                name: client.resume(client.job(name, owner=owner).name, catch_up=catch_up, owner=owner)
                for name in dict.fromkeys(names)
            }
            jobs = [client.job(name, owner=owner) for name in skipped]
        lines = [f"Resumed everything of {_listed(owners)}, except jobs that were paused by name."] if owners else []
        for job in jobs:
            lines.append(f'Resumed "{job.name}". {outlook(job)}'.rstrip())
            if occurrences := skipped[job.name]:
                lines += _how_to_run(job, occurrences, owner)
        passed_over = {name: one for name, one in skipped.items() if one}
        return Done(lines, {"resumed": names, "all": not names, "owners": owners, "skipped": passed_over})

    databases.run(work, as_json=as_json)


def _show_if_undone(notice: Diagnostic) -> None:
    """The database's other notice, of what was skipped, would give the remedy in SQL."""
    if notice.sqlstate == _WILL_BE_UNDONE:
        complain(notice.message_primary or "", notice.message_hint, label="note")


def _how_to_run(job: Job, skipped: Skipped, owner: str | None) -> list[str]:
    first, last = (moment(instant, job.time_zone) for instant in (skipped.first, skipped.last))
    which, them = (f"occurrence of {first}", "it") if first == last else (f"occurrences from {first} to {last}", "them")
    options = [*([] if owner is None else ["--owner", owner]), *(["--"] if job.name.startswith("-") else [])]
    command = ["pg-recurring", "backfill", *options, job.name, skipped.first.isoformat(), skipped.last.isoformat()]
    return [f"Skipped the {which}. To run {them}:", f"  {shlex.join(command)}"]
