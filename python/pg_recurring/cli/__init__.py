"""The pg-recurring command. Each command's module is imported on use, so that the agent stays small."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from typing import Any

import click

from pg_recurring.cli.failures import reported
from pg_recurring.cli.options import examples, refuse_repeats

# Section of --help -> command name -> "module:attribute", in this package.
COMMANDS = {
    "Schedules as code": {
        "apply": "apply:apply",
        "check": "check:check",
        "export": "export:export",
    },
    "Looking": {
        "status": "status:status",
        "jobs": "listing:jobs",
        "runs": "listing:runs",
        "queues": "queues:queues",
        "show": "show:show",
        "logs": "logs:logs",
        "next": "listing:next_",
    },
    "Changing jobs": {
        "schedule": "jobs:schedule",
        "unschedule": "jobs:unschedule",
        "pause": "pausing:pause",
        "resume": "pausing:resume",
        "set-queue": "queues:set_queue",
    },
    "Starting and stopping runs": {
        "run": "runs:run",
        "enqueue": "runs:enqueue",
        "backfill": "runs:backfill",
        "cancel": "runs:cancel",
        "retry": "runs:retry",
    },
    "Running": {
        "agent": "agent:agent",
        "web": "web:web",
        "systemd-unit": "systemd_unit:systemd_unit",
    },
    "Installing": {
        "install": "install:install",
        "upgrade": "install:upgrade",
        "uninstall": "install:uninstall",
        "completion": "completion:completion",
    },
    "Roles": {
        "grant-access": "roles:grant_access",
        "revoke-access": "roles:revoke_access",
        "reassign": "roles:reassign",
    },
    "Moving from other tools": {
        "convert": "convert:convert",
        "import": "convert:import_",
    },
}
_TARGETS = {name: target for section in COMMANDS.values() for name, target in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _TARGETS:
            return None
        module, attribute = _TARGETS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _TARGETS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = "".join(f" Did you mean {name}?" for name in get_close_matches(args[0], _TARGETS, n=1))
            ctx.fail(f"No such command {args[0]!r}.{close}")
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(command, click.Context(command, ctx, name, **command.context_settings), words)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, _TARGETS))
        for title, names in COMMANDS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            room = formatter.width - longest - 4
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(longest), command.get_short_help_str(room)) for name, command in commands.items()]
                )

    def invoke(self, ctx: click.Context) -> Any:
        with reported():
            return super().invoke(ctx)


@click.group(
    cls=_LazyGroup,
    epilog=examples(
        "pg-recurring install --dsn 'dbname=shop user=app'",
        "export PG_RECURRING_DSN='dbname=shop user=app'",
        "pg-recurring schedule nightly-vacuum '0 3 * * *' 'VACUUM ANALYZE events'",
        "pg-recurring agent",
    ),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="pg-recurring", message="%(prog)s %(version)s")
def cli() -> None:
    """Recurring jobs that live in PostgreSQL."""


def main() -> None:
    # In a locale that lacks a name's letters, show escapes instead of failing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="pg-recurring")
