"""pg-recurring agent."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pg_recurring.agent.settings import Settings
from pg_recurring.base.errors import RecurringError
from pg_recurring.cli.options import seconds

if TYPE_CHECKING:
    from pg_recurring.config.model import Config

Command = TypeVar("Command", bound=Callable[..., Any])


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
            "--config",
            "configs",
            metavar="FILE",
            multiple=True,
            type=click.Path(path_type=Path, readable=False),
            help="A file of handlers and jobs; repeat for several. Default: PG_RECURRING_CONFIG.",
        ),
        click.option("--app", "apps", metavar="MODULE:NAME", multiple=True, help="A Python App; repeat for several."),
        click.option("--queue", "queues", metavar="NAME", multiple=True, help="A queue to serve. Default: all."),
        click.option("--concurrency", default=8, show_default=True, help="Runs at a time, for each database."),
        click.option("--poll", type=seconds, default="5s", show_default=True, help="The longest sleep; at most 1m."),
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
            default="30s",
            show_default=True,
            help="How long work may go on after SIGTERM.",
        ),
        click.option("--no-apply", is_flag=True, help="Take the handlers, and leave the database's jobs as they are."),
        click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True),
        click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True),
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
def agent(
    dsns: tuple[str, ...],
    configs: tuple[Path, ...],
    apps: tuple[str, ...],
    no_apply: bool,
    log_format: str,
    log_level: str,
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

    def load() -> Definitions:
        return Definitions([*load_configs(configs, os.environ), *map(_app_config, apps)])

    lines = StandardError(as_json=log_format == "json", level=getattr(logging, log_level.upper()))
    try:
        targets = [resolve_dsn(dsn) for dsn in dsns] or [resolve_dsn(None)]
        sys.exit(asyncio.run(run_daemon(targets, Settings(apply=not no_apply, **given), load, Log(lines))))
    finally:
        lines.flush()


def _app_config(target: str) -> Config:
    from pg_recurring.app import App
    from pg_recurring.base.targets import resolve

    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        app = resolve(target if ":" in target else f"{target}:app")
    except RecurringError:
        raise
    except Exception as error:
        hint = "Give module:name, such as myapp.jobs:app. Modules are also looked for in the current folder."
        raise RecurringError(f"cannot load --app {target}: {type(error).__name__}: {error}", hint) from error
    if not isinstance(app, App):
        raise RecurringError(f"--app {target} is a {type(app).__name__}, not a pg_recurring.App")
    return app.config()
