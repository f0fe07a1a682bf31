"""Finding, installing, upgrading and removing pg_recurring over a connection."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from pg_recurring.base.errors import NotAllowed, RecurringError
from pg_recurring.install import check_version, is_older, not_installed
from pg_recurring.install.scripts import Scripts
from pg_recurring.install.statements import CRON_SCHEMA, PLAIN_VERSION, install_sql, uninstall_sql, upgrade_sql

Connection = psycopg.Connection[Any]


@dataclass(frozen=True)
class Installation:
    version: str
    owner: str
    is_extension: bool

    def __str__(self) -> str:
        form = "an extension" if self.is_extension else "plain SQL"
        return f"pg_recurring {self.version} ({form}, owned by {self.owner})"


def find(conn: Connection) -> Installation | None:
    if conn.info.server_version < 150000:
        raise RecurringError(
            f"pg_recurring needs PostgreSQL 15 or newer, not {conn.info.parameter_status('server_version')}",
            "Upgrade the server.",
        )
    with _exclusively(conn):
        found = conn.execute(f"""
            SELECT coalesce(extversion, ({PLAIN_VERSION})), pg_get_userbyid(nspowner), extversion IS NOT NULL
            FROM pg_namespace LEFT JOIN pg_extension ON extname = 'pg_recurring'
            WHERE nspname = 'recurring'""").fetchone()
    return Installation(*found) if found and found[0] else None


def require(conn: Connection) -> Installation:
    if found := find(conn):
        return found
    raise not_installed()


def install(conn: Connection, scripts: Scripts, *, plain: bool = False, cron: bool = False) -> bool:
    """Install unless this version, or a newer one, is there already. Returns whether it did.

    With `cron`, the schema "cron" is added in either case.
    """
    with _exclusively(conn):
        if found := find(conn):
            check_version(found.version, scripts)
        else:
            _create(conn, scripts, plain)
        if cron:
            _install_cron(conn)
        return found is None


def _create(conn: Connection, scripts: Scripts, plain: bool) -> None:
    try:
        if not plain and _server_has_files(conn, scripts.version):
            conn.execute(sql.SQL("CREATE EXTENSION pg_recurring VERSION {}").format(scripts.version))
        else:
            conn.execute(install_sql(scripts))
    except psycopg.errors.InsufficientPrivilege as error:
        if error.diag.message_hint:
            raise
        # It would otherwise get the hint to call grant_access, which is not there yet.
        hint = "Install as the database's owner, or as a role with CREATE on the database."
        raise NotAllowed(error.diag.message_primary or str(error), hint) from error


def _install_cron(conn: Connection) -> None:
    # The function is its owner's to replace, so no other role calls it.
    owner = require(conn).owner
    if conn.execute("SELECT current_user").fetchone() == (owner,):
        conn.execute("SELECT recurring.install_cron()")
    elif conn.execute(CRON_SCHEMA).fetchone() is None:
        raise RecurringError(
            f'only the owner of pg_recurring, {owner}, can add the schema "cron"', "Give it as --role."
        )


def upgrade_statement(found: Installation, scripts: Scripts) -> str | None:
    """None if the database has this version or a newer one."""
    if not is_older(found.version, scripts.version):
        return None
    if found.is_extension:
        return f"ALTER EXTENSION pg_recurring UPDATE TO '{scripts.version}';\n"
    return upgrade_sql(scripts, found.version)


def upgrade(conn: Connection, scripts: Scripts) -> bool:
    """Bring the installation to this version. Returns whether anything changed."""
    with _exclusively(conn):
        found = require(conn)
        statement = upgrade_statement(found, scripts)
        if statement is None:
            return False
        if found.is_extension and not _server_has_files(conn, scripts.version):
            raise RecurringError(
                f"the server lacks the files of pg_recurring {scripts.version}",
                "Run make install on the server, in a checkout of that version.",
            )
        conn.execute(statement)
        return True


def install_or_upgrade(conn: Connection, scripts: Scripts, role: str | None) -> bool:
    """The role is set for the transaction only, which also holds through a pooler."""
    with _exclusively(conn):
        if role is not None:
            conn.execute(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(role)))
        return upgrade(conn, scripts) if find(conn) else install(conn, scripts)


def uninstall(conn: Connection, scripts: Scripts) -> None:
    try:
        with _exclusively(conn):
            conn.execute(uninstall_sql(scripts))
    except psycopg.errors.DependentObjectsStillExist as error:
        dependents = "; ".join((error.diag.message_detail or "").splitlines())
        raise RecurringError(
            f"other objects depend on pg_recurring: {dependents}", "Drop or change them first. Nothing was removed."
        ) from error


def backup_roles_to_change(conn: Connection) -> list[str]:
    """The roles that could dump the database if it had no row-level security, and now need a flag or BYPASSRLS."""
    query = """
        SELECT rolname FROM pg_catalog.pg_roles
        WHERE rolcanlogin AND NOT rolsuper AND NOT rolbypassrls
          AND pg_catalog.pg_has_role(oid, 'pg_read_all_data', 'USAGE')
          AND NOT pg_catalog.pg_has_role(oid, (SELECT nspowner FROM pg_catalog.pg_namespace
                                               WHERE nspname = 'recurring'), 'USAGE')
        ORDER BY rolname"""
    return [name for (name,) in conn.execute(query)]


def _server_has_files(conn: Connection, version: str) -> bool:
    query = "SELECT 1 FROM pg_available_extension_versions WHERE name = 'pg_recurring' AND version = %s"
    return conn.execute(query, [version]).fetchone() is not None


@contextmanager
def _exclusively(conn: Connection) -> Iterator[None]:
    """A transaction that waits for other installers, such as the replicas of one deployment, and sees their work."""
    with conn.transaction():
        conn.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        conn.execute("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on")
        conn.execute("SELECT pg_advisory_xact_lock(hashtextextended('pg_recurring install', 0))")
        yield
