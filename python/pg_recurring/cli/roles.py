"""grant-access, revoke-access and reassign."""

from __future__ import annotations

import click

from pg_recurring.base.text import counted
from pg_recurring.cli import terminal
from pg_recurring.cli.options import dsn_option, examples, json_option
from pg_recurring.cli.session import connected


@click.command(
    "grant-access", epilog=examples("pg-recurring grant-access app", "pg-recurring grant-access grafana --read-only")
)
@click.argument("role")
@click.option("--read-only", is_flag=True, help="The role sees every owner's jobs and runs, and changes nothing.")
@dsn_option
@json_option
def grant_access(role: str, read_only: bool, dsn: str | None, as_json: bool) -> None:
    """Let a role keep jobs of its own, or only watch.

    Connect as the role that installed pg_recurring.
    """
    with connected(dsn) as client:
        client.grant_access(role, read_only=read_only)
    if as_json:
        terminal.print_json({"role": role, "read_only": read_only})
    else:
        terminal.say(f'"{role}" may now {"see all jobs, and change nothing" if read_only else "keep jobs of its own"}.')


@click.command("revoke-access", epilog=examples("pg-recurring revoke-access grafana"))
@click.argument("role")
@dsn_option
@json_option
def revoke_access(role: str, dsn: str | None, as_json: bool) -> None:
    """Undo grant-access. The role's jobs stay."""
    with connected(dsn) as client:
        client.revoke_access(role)
    if as_json:
        terminal.print_json({"role": role})
    else:
        terminal.say(f'Revoked the access of "{role}".')


@click.command(epilog=examples("pg-recurring reassign old_app app"))
@click.argument("old_owner")
@click.argument("new_owner")
@dsn_option
@json_option
def reassign(old_owner: str, new_owner: str, dsn: str | None, as_json: bool) -> None:
    """Give all of a role's jobs and history to another."""
    with connected(dsn) as client:
        count = client.reassign(old_owner, new_owner)
    if as_json:
        terminal.print_json({"old_owner": old_owner, "new_owner": new_owner, "jobs": count})
    else:
        terminal.say(f'Gave {counted(count, "job")} of "{old_owner}" to "{new_owner}".')
