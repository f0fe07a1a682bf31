"""pg-recurring agent."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from pg_recurring.agent.settings import POLL, POLL_OF_ALL_DATABASES, Settings
from pg_recurring.cli import reloading
from pg_recurring.cli.apps import app_config
from pg_recurring.cli.options import seconds

Command = TypeVar("Command", bound=Callable[..., Any])


def _poll_or_default(ctx: click.Context, _: click.Parameter, given: float | None) -> float:
    default = POLL_OF_ALL_DATABASES if ctx.params.get("all_databases") else POLL
    return default if given is None else given


def agent_options(command: Command) -> Command:
    """The options that `systemd-unit` passes on."""
    options = [
        click.option(
            "--dsn",
            "dsns",
            metavar="DSN",
            multiple=True,
            help="A database to serve; repeat for several. Default: PG_RECURRING_DSN, then libpq's PG* variables.",
        ),
        click.option(
            "--all-databases",
            is_flag=True,
            is_eager=True,
            help="Serve each database of the server that has pg_recurring, as databases come and go.",
        ),
        click.option(
            "--role",
            "roles",
            metavar="NAME",
            multiple=True,
            help="The role whose jobs to run; repeat for several. Default: the one that logs in.",
        ),
        click.option(
            "--trust-roles",
            is_flag=True,
            help="Accept a login through which a job could switch to another role, unless that is a superuser.",
        ),
        click.option(
            "--config",
            "configs",
            metavar="FILE",
            multiple=True,
            type=click.Path(path_type=Path, readable=False),
            help="A file of handlers and jobs; repeat for several. Default: PG_RECURRING_CONFIG.",
        ),
        click.option("--app", "apps", metavar="MODULE:NAME", multiple=True, help="A Python App; repeat for several."),
        click.option("--queue", "queues", metavar="NAME", multiple=True, help="A queue to serve. Default: all."),
        click.option("--concurrency", default=8, show_default=True, help="Runs or shared workers at a time."),
        click.option(
            "--poll",
            type=seconds,
            callback=_poll_or_default,
            help="The longest sleep; at most 1m. Default: 5s, or 30s with --all-databases.",
        ),
        click.option(
            "--lease",
            type=seconds,
            default="2m",
            show_default=True,
            help="How long after this agent is lost its runs are recovered.",
        ),
        click.option(
            "--stop-timeout",
            type=seconds,
            default="20s",
            show_default=True,
            help="How long work may go on after SIGTERM.",
        ),
        click.option(
            "--worker-start-timeout",
            type=seconds,
            default="1m",
            show_default=True,
            help="How long a Python worker may take to import a function.",
        ),
        click.option(
            "--worker-memory",
            metavar="MB",
            default=512,
            show_default=True,
            help="A Python worker that is larger after an attempt is replaced.",
        ),
        click.option(
            "--worker-connections",
            default=5,
            show_default=True,
            help="Connections for the async attempts that share one worker.",
        ),
        click.option("--no-apply", is_flag=True, help="Take the handlers, and leave the database's jobs as they are."),
        click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True),
        click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True),
        click.option("--forward-output", is_flag=True, help="Also copy each run's output to the log."),
        click.option(
            "--liveness-file",
            metavar="FILE",
            type=click.Path(path_type=Path, readable=False),
            help="Touch this file every second, for a container's liveness probe.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    epilog="""\b
Examples:
  pg-recurring agent --dsn 'dbname=shop user=app'
  pg-recurring agent --config recurring.yml --queue reports --concurrency 2
  pg-recurring agent --app myapp.jobs:app --log-format json
  pg-recurring agent --once"""
)
@agent_options
@click.option("--once", is_flag=True, help="Work until nothing is left, then exit.")
@click.option("--reload", is_flag=True, help="For development: start again when a file of code or of jobs changes.")
def agent(
    dsns: tuple[str, ...],
    configs: tuple[Path, ...],
    apps: tuple[str, ...],
    no_apply: bool,
    reload: bool,
    log_format: str,
    log_level: str,
    liveness_file: Path | None,
    **given: Any,
) -> None:
    """Run the jobs that fall due.

    Any number of agents may run, on any hosts. SIGTERM stops one in good order; SIGHUP reloads its files.
    """
    from pg_recurring.agent.definitions import Definitions
    from pg_recurring.agent.host.daemon import run_daemon
    from pg_recurring.agent.log import Log, StandardError
    from pg_recurring.base.connection import resolve_dsn
    from pg_recurring.config import load_configs

    if reload and not reloading.is_child():
        if given["once"]:
            raise click.UsageError("Give --once or --reload, not both.")
        reloading.run_and_follow_changes(configs, given["stop_timeout"])
        return

    def load() -> Definitions:
        return Definitions([*load_configs(configs, os.environ), *map(app_config, apps)])

    lines = StandardError(as_json=log_format == "json", level=getattr(logging, log_level.upper()))
    try:
        settings = Settings(apply=not no_apply, **given)
        databases = [resolve_dsn(dsn) for dsn in dsns] or [resolve_dsn(None)]
        sys.exit(asyncio.run(run_daemon(databases, settings, load, Log(lines), liveness_file)))
    finally:
        lines.flush()
