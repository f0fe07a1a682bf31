"""grant-access, revoke-access and reassign."""

from __future__ import annotations

import click

from pg_recurring.base.text import counted
from pg_recurring.cli import terminal
from pg_recurring.cli.options import dsn_option, examples, json_option, role_option
from pg_recurring.cli.session import connected


@click.command(
    "grant-access", epilog=examples("pg-recurring grant-access app", "pg-recurring grant-access grafana --read-only")
)
@click.argument("grantee", metavar="ROLE")
@click.option("--read-only", is_flag=True, help="The role sees every owner's jobs and runs, and changes nothing.")
@role_option
@dsn_option
@json_option
def grant_access(grantee: str, read_only: bool, role: str | None, dsn: str | None, as_json: bool) -> None:
    """Let a role keep jobs of its own, or only watch.

    This is for the role that installed pg_recurring.
    """
    with connected(dsn, role=role) as client:
        client.grant_access(grantee, read_only=read_only)
    if as_json:
        terminal.print_json({"role": grantee, "read_only": read_only})
    else:
        right = "see all jobs, and change nothing" if read_only else "keep jobs of its own"
        terminal.say(f'"{grantee}" may now {right}.')


@click.command("revoke-access", epilog=examples("pg-recurring revoke-access grafana"))
@click.argument("grantee", metavar="ROLE")
@role_option
@dsn_option
@json_option
def revoke_access(grantee: str, role: str | None, dsn: str | None, as_json: bool) -> None:
    """Undo grant-access. The role's jobs stay."""
    with connected(dsn, role=role) as client:
        client.revoke_access(grantee)
    if as_json:
        terminal.print_json({"role": grantee})
    else:
        terminal.say(f'Revoked the access of "{grantee}".')


@click.command(epilog=examples("pg-recurring reassign old_app app"))
@click.argument("old_owner")
@click.argument("new_owner")
@role_option
@dsn_option
@json_option
def reassign(old_owner: str, new_owner: str, role: str | None, dsn: str | None, as_json: bool) -> None:
    """Give all of a role's jobs and history to another."""
    with connected(dsn, role=role) as client:
        count = client.reassign(old_owner, new_owner)
    if as_json:
        terminal.print_json({"old_owner": old_owner, "new_owner": new_owner, "jobs": count})
    else:
        terminal.say(f'Gave {counted(count, "job")} of "{old_owner}" to "{new_owner}".')
