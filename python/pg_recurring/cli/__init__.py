"""The pg-recurring command. Each command's module is imported on use, so that the agent stays small."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from pg_recurring.cli.failures import reported

# Section of --help -> command name -> "module:attribute", in this package.
COMMANDS = {
    "Running": {
        "agent": "agent:agent",
        "web": "web:web",
        "systemd-unit": "systemd_unit:systemd_unit",
    },
    "Installing": {
        "install": "install:install",
        "upgrade": "install:upgrade",
        "uninstall": "install:uninstall",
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

    def invoke(self, ctx: click.Context) -> Any:
        with reported():
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="pg-recurring", message="%(prog)s %(version)s")
def cli() -> None:
    """Recurring jobs that live in PostgreSQL."""


def main() -> None:
    cli(prog_name="pg-recurring")
