"""The commands install, upgrade and uninstall."""

from __future__ import annotations

import click

from pg_recurring.base.connection import connect, resolve_dsn, with_role
from pg_recurring.base.text import visible
from pg_recurring.cli.options import dsn_option, role_option
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from pg_recurring.install.statements import BACKUP_NOTE, install_sql, uninstall_sql

print_option = click.option(
    "--print", "print_only", is_flag=True, help="Print the SQL, for a migration tool, and change nothing."
)


@click.command(
    epilog="""\b
Examples:
  pg-recurring install --dsn 'host=db dbname=shop user=app'
  pg-recurring install --print > migrations/0042_pg_recurring.sql"""
)
@dsn_option
@role_option
@print_option
@click.option("--plain", is_flag=True, help="Send plain SQL even if the server has the extension's files.")
def install(dsn: str | None, role: str | None, print_only: bool, plain: bool) -> None:
    """Install pg_recurring in a database.

    It uses CREATE EXTENSION where the server has this version's files, and otherwise sends the same SQL directly, as
    managed servers need. Owning the database is enough. Running it again changes nothing.
    """
    if print_only:
        click.echo(install_sql(Scripts()).encode(), nl=False)
        return
    with connect(with_role(resolve_dsn(dsn), role)) as conn:
        changed = database.install(conn, Scripts(), plain=plain)
        _report("Installed" if changed else "Already installed:", database.require(conn))
        if changed:
            roles = ", ".join(database.backup_roles_to_change(conn))
            click.echo(visible(BACKUP_NOTE + (f" That concerns these roles: {roles}." if roles else "")), err=True)


@click.command(
    epilog="""\b
Examples:
  pg-recurring upgrade --dsn 'host=db dbname=shop user=app'
  pg-recurring upgrade --print > migrations/0057_pg_recurring.sql"""
)
@dsn_option
@role_option
@print_option
def upgrade(dsn: str | None, role: str | None, print_only: bool) -> None:
    """Bring a database's pg_recurring to this program's version.

    All steps run in one transaction, as the role that owns the installation. --print also connects, to find the
    version to start from.
    """
    with connect(with_role(resolve_dsn(dsn), role)) as conn:
        if print_only:
            statement = database.upgrade_statement(database.require(conn), Scripts())
            click.echo((statement or "-- pg_recurring is up to date.\n").encode(), nl=False)
        else:
            changed = database.upgrade(conn, Scripts())
            _report("Upgraded to" if changed else "Up to date:", database.require(conn))


@click.command(
    epilog="""\b
Examples:
  pg-recurring uninstall --dsn 'host=db dbname=shop user=app'
  pg-recurring uninstall --yes"""
)
@dsn_option
@role_option
@print_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def uninstall(dsn: str | None, role: str | None, print_only: bool, yes: bool) -> None:
    """Remove pg_recurring, with every role's jobs and history.

    It asks first, and refuses while views or other objects of yours depend on it.
    """
    if print_only:
        click.echo(uninstall_sql(Scripts()).encode(), nl=False)
        return
    with connect(with_role(resolve_dsn(dsn), role)) as conn:
        found = database.find(conn)
        if found is None:
            click.echo("pg_recurring is not installed in this database.")
            return
        if not yes:
            question = f"Remove {found} from the database {conn.info.dbname}, with all jobs and history?"
            click.confirm(visible(question), abort=True)
        database.uninstall(conn, Scripts())
        _report("Removed", found)


def _report(outcome: str, installation: database.Installation) -> None:
    click.echo(visible(f"{outcome} {installation}."))
