"""check: every mistake in a file at once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click
import psycopg

from pg_recurring.base.connection import DSN_VARIABLE
from pg_recurring.base.errors import Problem, RecurringError, in_order
from pg_recurring.base.text import counted
from pg_recurring.cli import terminal
from pg_recurring.cli.apply import adopt_jobs, adopt_option, app_option, files_argument, read_files
from pg_recurring.cli.failures import complain
from pg_recurring.cli.options import dsn_option, examples, json_option, role_option
from pg_recurring.cli.session import connected
from pg_recurring.config import Config, handler_checks
from pg_recurring.config.database import database_problems
from pg_recurring.config.offline import UNCHECKED, offline_problems

INCOMPLETE = 3
_NAMING_A_DATABASE = (DSN_VARIABLE, "PGHOST", "PGHOSTADDR", "PGDATABASE", "PGSERVICE")


@click.command(epilog=examples("pg-recurring check recurring.yml", "pg-recurring check --offline --no-handlers *.yml"))
@files_argument
@app_option
@click.option("--offline", is_flag=True, help="Do not connect: make the checks that need no database.")
@click.option("--no-handlers", is_flag=True, help="Do not look for handlers: they live elsewhere.")
@adopt_option
@role_option
@dsn_option
@json_option
def check(
    files: Sequence[Path],
    apps: Sequence[str],
    offline: bool,
    no_handlers: bool,
    adopt: bool,
    role: str | None,
    dsn: str | None,
    as_json: bool,
) -> None:
    """Report every mistake in a file or an App, and change nothing.

    Python handlers are imported, in a child process. Schedules, zones and intervals are judged by the database;
    without one, the rest is checked and the output says what was left.

    Exit codes: 0 no error, 1 an error, 3 no error so far, but the database that you named could not be asked.
    """
    configs, errors = read_files(files, apps)
    warnings: list[Problem] = []
    unchecked: list[str] = []
    if no_handlers:
        unchecked.append("handlers (--no-handlers)")
    else:
        with terminal.progress("Checking handlers"):
            errors += handler_checks.missing_handlers(configs)
            errors += (problem for config in configs for problem in handler_checks.import_failures(config))
            warnings += (problem for config in configs for problem in handler_checks.absent_paths(config))

    obstacle = "--offline" if offline else None
    if any(config.has_definitions for config in configs):
        try:
            errors += [] if offline else _ask_database(role, dsn, configs, adopt, warnings)
        except RecurringError as error:
            obstacle = error.message
        except psycopg.Error as error:  # a standby, or a connection that was lost
            obstacle = error.diag.message_primary or " ".join(str(error).split())
        if obstacle:
            errors += (problem for config in configs for problem in offline_problems(config))
            unchecked.append(f"{UNCHECKED} ({obstacle})")

    _report(configs, in_order(errors), in_order(warnings), unchecked, as_json)
    named = dsn is not None or any(os.environ.get(variable) for variable in _NAMING_A_DATABASE)
    raise click.exceptions.Exit(1 if errors else INCOMPLETE if obstacle and named and not offline else 0)


def _ask_database(
    role: str | None, dsn: str | None, configs: Sequence[Config], adopt: bool, warnings: list[Problem]
) -> list[Problem]:
    """Returns the errors, and adds to `warnings` what the database says of a job in passing."""

    def hear(notice: psycopg.errors.Diagnostic) -> None:
        for config in configs:
            if notice.severity_nonlocalized == "WARNING" and (job := notice.table_name or "") in (config.jobs or ()):
                warning = config.problem(("jobs", job), notice.message_primary or "", notice.message_hint)
                if warning not in warnings:
                    warnings.append(warning)

    with (
        connected(dsn, role=role, notices=False) as client,
        terminal.progress("Checking jobs"),
        client.conn.transaction(force_rollback=True),
    ):
        client.conn.add_notice_handler(hear)
        for config in configs if adopt else ():
            adopt_jobs(client, config)
        return database_problems(client.conn, configs)


def _report(
    configs: Sequence[Config], errors: list[Problem], warnings: list[Problem], unchecked: list[str], as_json: bool
) -> None:
    if as_json:
        terminal.print_json({"errors": errors, "warnings": warnings, "unchecked": unchecked})
        return
    for label, problems in (("error", errors), ("warning", warnings)):
        for problem in problems:
            complain(str(problem), problem.hint, label)
    for part in unchecked:
        complain(part, label="not checked")
    if errors:
        terminal.say(f"{counted(len(errors), 'error')}.")
    else:
        jobs = counted(sum(len(config.jobs or ()) for config in configs), "job")
        handlers = counted(sum(len(config.handlers) for config in configs), "handler")
        calendars = counted(sum(len(config.calendars) for config in configs), "calendar")
        queues = sum(len(config.queues) for config in configs)
        parts = [jobs, handlers, calendars, *([counted(queues, "queue")] if queues else [])]
        terminal.say(f"No errors{' in what was checked' if unchecked else ''}: {', '.join(parts)}.")
