"""The databases of one server, for --all-databases."""

from __future__ import annotations

import os

from psycopg.conninfo import make_conninfo

from pg_recurring.base.connection import parse_dsn

# A connection limit of -2 marks a database as invalid, after an interrupted DROP DATABASE. One of 0 refuses all but
# superusers. The login counts, and not a role that it works as, since the login is what connects.
USABLE_DATABASES = """
    SELECT d.datname FROM pg_catalog.pg_database d, pg_catalog.pg_roles r
    WHERE r.rolname = session_user AND d.datallowconn AND NOT d.datistemplate
      AND d.datconnlimit <> -2 AND (d.datconnlimit <> 0 OR r.rolsuper)
      AND pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT')
    ORDER BY d.datname"""
"""The names of the databases that the login may use, without the templates."""


def dsn_for(dsn: str, database: str) -> str:
    """A connection string for another database of the same server, with the same login and options."""
    return make_conninfo("", **{**parse_dsn(dsn), "dbname": database})


def maintenance_dsn(dsn: str) -> str:
    """Where to ask for the list: the database that is named, or else "postgres", as for vacuumdb --all."""
    named = parse_dsn(dsn).keys() & {"dbname", "service"} or os.environ.keys() & {"PGDATABASE", "PGSERVICE"}
    return dsn if named else dsn_for(dsn, "postgres")
