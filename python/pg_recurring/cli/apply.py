"""apply: make the database agree with files, and show the difference."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import click

from pg_recurring.base.errors import ConfigError, Problem
from pg_recurring.base.text import counted
from pg_recurring.cli import terminal
from pg_recurring.cli.apps import app_config
from pg_recurring.cli.arguments import file_path
from pg_recurring.cli.difference import (
    Difference,
    calendar_differences,
    job_differences,
    queue_differences,
    queue_settings,
    render,
)
from pg_recurring.cli.options import dsn_option, examples, json_option, role_option
from pg_recurring.cli.session import connected
from pg_recurring.client import Client
from pg_recurring.config import Config
from pg_recurring.config.database import apply_configs
from pg_recurring.config.loading import CONFIG_VARIABLE, read_configs

files_argument = click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
app_option = click.option(
    "--app", "apps", metavar="MODULE:NAME", multiple=True, help="A Python App, as well as any files. Repeatable."
)
adopt_option = click.option(
    "--adopt", is_flag=True, help="Take over jobs of the same names that belong to another source, or to none."
)

_ADOPT = """
    UPDATE recurring.jobs SET source = %(source)s
    WHERE owner = current_user AND name = ANY (%(names)s) AND source IS DISTINCT FROM %(source)s
    RETURNING name
"""


def read_files(files: Sequence[Path], apps: Sequence[str]) -> tuple[list[Config], list[Problem]]:
    # What an application prints while it is imported is no part of the result.
    with redirect_stdout(sys.stderr):
        of_apps = [app_config(target) for target in dict.fromkeys(apps)]
    with terminal.progress("Reading"):
        configs, problems = read_configs([file_path(file) for file in files], os.environ, of_apps)
    if not configs and not problems:
        raise click.UsageError(f"Name a FILE or an --app, or set {CONFIG_VARIABLE}.")
    if configs and configs[0].jobs_from_environment and configs[0].origin != "environment":
        terminal.note(f"note: PG_RECURRING_SCHEDULE_* variables replace the jobs of {configs[0].origin}")
    return configs, problems


def adopt_jobs(client: Client, config: Config) -> set[str]:
    found = client.conn.execute(_ADOPT, {"source": config.source, "names": list(config.jobs or ())})
    return {name for (name,) in found}


@click.command(
    epilog=examples(
        "pg-recurring apply recurring.yml --dry-run",
        "pg-recurring apply recurring.yml",
        "pg-recurring apply --app myapp.jobs:app",
        "pg-recurring convert crontab.txt | pg-recurring apply -",
    )
)
@files_argument
@app_option
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@adopt_option
@role_option
@dsn_option
@json_option
def apply(
    files: Sequence[Path],
    apps: Sequence[str],
    dry_run: bool,
    adopt: bool,
    role: str | None,
    dsn: str | None,
    as_json: bool,
) -> None:
    """Make the database's jobs equal to a file's or an App's.

    Jobs of the file's source that it no longer lists are removed. All files are applied in one transaction: a mistake
    anywhere changes nothing. FILE defaults to PG_RECURRING_CONFIG; - is standard input.
    """
    configs, problems = read_files(files, apps)
    if problems:
        raise ConfigError(problems)
    total = counted(sum(len(config.jobs or ()) for config in configs), "job")
    with (
        connected(dsn, role=role) as client,
        terminal.progress(f"{'Comparing' if dry_run else 'Applying'} {total}"),
        client.conn.transaction(force_rollback=dry_run),
    ):
        adopted = {name for config in configs if adopt for name in adopt_jobs(client, config)}
        differences = _apply(client, configs, adopted)
    if as_json:
        terminal.print_json_list(differences)
    elif not any(config.has_definitions for config in configs):
        terminal.say("Nothing to apply: there are no jobs, calendars or queues.")
    else:
        terminal.page(render(differences, dry_run))


def _apply(client: Client, configs: Sequence[Config], adopted: set[str]) -> list[Difference]:
    """The definitions are read back from the database, so that "120 minutes" does not differ from "2 hours"."""
    calendars = [calendar_differences(client, config) for config in configs]
    has_queues = any(config.queues for config in configs)
    queues_before = queue_settings(client) if has_queues else {}
    # A job may be moving from one of the sources to another.
    sources = {config.source for config in configs if config.jobs is not None}
    before = {name: job for source in sources for name, job in client.export(source).items()}
    results = apply_configs(client.conn, configs)
    queues_after = queue_settings(client) if has_queues else {}
    differences = []
    for config, of_calendars, actions in zip(configs, calendars, results, strict=True):
        changed = any(action in ("created", "updated") for _, action in actions)
        after = client.export(config.source) if changed else before
        differences += of_calendars + queue_differences(config.queues, queues_before, queues_after)
        differences += job_differences(actions, before, after, adopted)
    return differences
