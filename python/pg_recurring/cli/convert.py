"""`convert` and `import`: another tool's schedules, printed as our file."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pg_recurring.base.connection import connect
from pg_recurring.base.errors import RecurringError
from pg_recurring.base.text import counted
from pg_recurring.cli.failures import complain
from pg_recurring.cli.options import dsn_option
from pg_recurring.convert import KINDS
from pg_recurring.convert.conversion import Conversion
from pg_recurring.convert.zones import find_zone


def _zone(_context: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if zone := find_zone(text.strip()):
        return zone
    raise click.BadParameter(f"{text!r} is neither an IANA name, such as Europe/Berlin, nor an offset, such as +05:30.")


def _kind(_context: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    """A kind's beginning will do, as people say que for que-scheduler."""
    if text is None:
        return None
    meant = [kind for kind in KINDS if kind.startswith(text.lower().replace("_", "-"))]
    if len(meant) == 1:
        return meant[0]
    raise click.BadParameter(f"{text!r} is not one of {', '.join(KINDS)}.")


def _words(_context: click.Context, _parameter: click.Parameter, text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
    if not words:
        raise click.BadParameter("it is empty.")
    return words


def _shared_options(zone_help: str) -> Callable[[Callable[..., None]], Any]:
    options = (
        click.option("--time-zone", metavar="ZONE", callback=_zone, help=zone_help),
        click.option("--paused", is_flag=True, help="Pause every job, so that the old scheduler can be stopped first."),
        click.option("--source", metavar="NAME", help="The name of this set of jobs, for apply."),
        click.option("--strict", is_flag=True, help="Print nothing and fail if an entry is left out or differs."),
    )

    def decorate(command: Callable[..., None]) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _print(conversion: Conversion, source: str | None, strict: bool) -> None:
    for remark in conversion.remarks:
        complain(remark, label="note")
    for warning in conversion.warnings:
        complain(warning, label="warning")
    if not conversion.jobs:
        # An empty file would, when applied, remove the jobs of an earlier conversion.
        raise RecurringError("nothing could be converted" if conversion.left_out else "there are no jobs to convert")
    summary = f"{counted(len(conversion.jobs), 'job')} converted, {conversion.left_out:,} left out"
    if strict and conversion.warnings:
        warned = counted(len(conversion.warnings), "warning")
        raise RecurringError(f"{summary}, {warned}", "Without --strict, the converted jobs are printed.")
    click.echo(conversion.text(source).encode(), nl=False)
    if conversion.left_out:
        click.echo(summary, err=True)


@click.command(short_help="Print another tool's schedule file as ours.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--from", "kind", callback=_kind, metavar="KIND", help=f"One of: {', '.join(KINDS)}.")
@click.option("--to", type=click.Choice(["que"]), help="Make SQL jobs that insert into que_jobs, for Que's workers.")
@click.option("--que-version", type=click.IntRange(1, 2), metavar="1|2", help="Default: as in Gemfile.lock, or 2.")
@click.option(
    "--active-job/--no-active-job",
    default=None,
    help="Whether the classes are ActiveJob's or Que::Job's, where the app's source does not show it.",
)
@click.option("--env", "environment", metavar="NAME", help="The Rails environment, where the file depends on one.")
@click.option("--user", metavar="NAME", help="Take only this user's lines of a system crontab.")
@click.option("--shared", is_flag=True, help="Leave this host's name out of a crontab's jobs: any one host runs each.")
@_shared_options("The zone of schedules that name none. Only a crontab has a default: this host's.")
def convert(
    files: tuple[Path, ...],
    kind: str | None,
    to: str | None,
    que_version: int | None,
    active_job: bool | None,
    environment: str | None,
    user: str | None,
    shared: bool,
    time_zone: str | None,
    paused: bool,
    source: str | None,
    strict: bool,
) -> None:
    """Print a crontab, or another scheduler's file, as our file.

    The kind is recognised; see --from. What cannot be carried over is named on standard error and at the top of
    the file. No database is needed.

    \b
    Examples:
      crontab -l | pg-recurring convert - > recurring.yml
      pg-recurring convert /etc/crontab /etc/cron.d/* --user root
      pg-recurring convert config/que_schedule.yml --to que --que-version 2 --time-zone UTC
      pg-recurring convert config/resque_schedule.yml --env production --time-zone America/New_York
    """
    from pg_recurring.convert.files import FileOptions, convert_files
    from pg_recurring.convert.ruby import RubyOptions

    if to is None and (que_version, active_job) != (None, None):
        raise click.UsageError("--que-version and --active-job go with --to que.")
    conversion = Conversion(time_zone, paused)
    ruby = RubyOptions(environment, to == "que", que_version, active_job)
    convert_files(files, FileOptions(kind, ruby, user, shared), conversion)
    _print(conversion, source, strict)


@click.group("import", short_help="Print the jobs of pg_cron or pg_jobs as our file.")
def import_() -> None:
    """Print the jobs in another tool's table as our file. Nothing in the database is changed.

    \b
    Examples:
      pg-recurring import pg_cron --dsn dbname=postgres --database shop --role app --paused
      pg-recurring import pg_jobs --worker 'php /srv/jobs/job.worker.php'
    """


@import_.command("pg_cron", short_help="Print the jobs in cron.job.")
@dsn_option
@click.option("--database", metavar="NAME", help="Take the jobs that run in this database. Default: the connection's.")
@click.option("--role", metavar="NAME", help="Take the jobs that run as this role. Default: the connection's.")
@_shared_options("The jobs' zone. Default: cron.timezone.")
def pg_cron(
    dsn: str | None,
    database: str | None,
    role: str | None,
    time_zone: str | None,
    paused: bool,
    source: str | None,
    strict: bool,
) -> None:
    """Print pg_cron's jobs of one database and role as our file, and list the rest.

    \b
    Example:
      pg-recurring import pg_cron --dsn dbname=postgres --database shop --role app --paused > recurring.yml
    """
    from pg_recurring.convert.pg_cron import import_pg_cron

    conversion = Conversion(time_zone, paused)
    with connect(dsn) as conn:
        import_pg_cron(conn, database, role, conversion)
    _print(conversion, source, strict)


@import_.command("pg_jobs", short_help="Print the jobs in jobs.job_schedule.")
@dsn_option
@click.option(
    "--worker",
    metavar="COMMAND",
    default="php job.worker.php",
    show_default=True,
    callback=_words,
    help="The existing worker. It gets the job's old id as its last argument.",
)
@_shared_options("The jobs' zone. Default: the connection's.")
def pg_jobs(
    dsn: str | None, worker: list[str], time_zone: str | None, paused: bool, source: str | None, strict: bool
) -> None:
    """Print pg_jobs' jobs as our file, with handlers that start its worker as before.

    \b
    Example:
      pg-recurring import pg_jobs --worker 'php /srv/jobs/job.worker.php' > recurring.yml
    """
    from pg_recurring.convert.pg_jobs import import_pg_jobs

    conversion = Conversion(time_zone, paused)
    with connect(dsn) as conn:
        import_pg_jobs(conn, worker, conversion)
    _print(conversion, source, strict)
