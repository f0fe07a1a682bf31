"""The commands install, upgrade and uninstall."""

from __future__ import annotations

from collections.abc import Sequence

import click

from pg_recurring.base.connection import connect, resolve_dsn, with_role
from pg_recurring.base.text import visible
from pg_recurring.cli.databases import Databases, Done, databases_options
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
@databases_options
@role_option
@print_option
@click.option("--plain", is_flag=True, help="Send plain SQL even if the server has the extension's files.")
@click.option("--cron", is_flag=True, help='Also add the schema "cron", with pg_cron\'s functions and views.')
@click.option("--yes", "-y", is_flag=True, help="With --all-databases: do not ask first.")
def install(
    dsns: Sequence[str], all_databases: bool, role: str | None, print_only: bool, plain: bool, cron: bool, yes: bool
) -> None:
    """Install pg_recurring in a database.

    It uses CREATE EXTENSION where the server has this version's files, and otherwise sends the same SQL directly, as
    managed servers need. Owning the database is enough. Running it again changes nothing.
    """
    _check_print(print_only, dsns, all_databases)
    if print_only:
        click.echo(install_sql(Scripts(), cron=cron).encode(), nl=False)
        return
    databases = Databases(dsns, all_databases)
    if all_databases and databases.reachable and not yes:
        question = f"Install pg_recurring in {', '.join(databases.reachable)}?"
        click.confirm(visible(question), abort=True, err=True)
    backup_roles: list[list[str]] = []  # for each new installation

    def work(dsn: str) -> Done:
        with connect(with_role(dsn, role)) as conn:
            if changed := database.install(conn, Scripts(), plain=plain, cron=cron):
                backup_roles.append(database.backup_roles_to_change(conn))
            outcome = f"{'Installed' if changed else 'Already installed:'} {database.require(conn)}."
            return Done([outcome + ' The schema "cron" is ready.' * cron])

    try:
        databases.run(work)
    finally:
        if backup_roles:
            roles = ", ".join(sorted({role for roles in backup_roles for role in roles}))
            click.echo(visible(BACKUP_NOTE + (f" That concerns these roles: {roles}." if roles else "")), err=True)


@click.command(
    epilog="""\b
Examples:
  pg-recurring upgrade --dsn 'host=db dbname=shop user=app'
  pg-recurring upgrade --dsn 'host=db user=admin' --all-databases
  pg-recurring upgrade --print > migrations/0057_pg_recurring.sql"""
)
@databases_options
@role_option
@print_option
def upgrade(dsns: Sequence[str], all_databases: bool, role: str | None, print_only: bool) -> None:
    """Bring a database's pg_recurring to this program's version.

    All steps run in one transaction, as the role that owns the installation. --print also connects, to find the
    version to start from.
    """
    _check_print(print_only, dsns, all_databases)
    if print_only:
        with connect(with_role(resolve_dsn(dsns[0] if dsns else None), role)) as conn:
            statement = database.upgrade_statement(database.require(conn), Scripts())
        click.echo((statement or "-- pg_recurring is up to date.\n").encode(), nl=False)
        return

    def work(dsn: str) -> Done:
        with connect(with_role(dsn, role)) as conn:
            changed = database.upgrade(conn, Scripts())
            return Done([f"{'Upgraded to' if changed else 'Up to date:'} {database.require(conn)}."])

    Databases(dsns, all_databases).run(work)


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
        click.echo(visible(f"Removed {found}."))


def _check_print(print_only: bool, dsns: Sequence[str], all_databases: bool) -> None:
    if print_only and (all_databases or len(dsns) > 1):
        raise click.UsageError("--print gives the SQL for one database.")
