"""Lint every function of the extension with plpgsql_check, and fail if it finds anything."""

import sys

import psycopg

from tools.cluster import Cluster

# A trigger function is checked against each table that it fires on. Without one, plpgsql_check raises an error.
FINDINGS = """
    SELECT DISTINCT format('%s line %s: %s: %s', p.oid::regprocedure, lineno, level, concat_ws('. ', message, detail))
    FROM pg_proc p
    LEFT JOIN pg_trigger t ON t.tgfoid = p.oid
    CROSS JOIN public.plpgsql_check_function_tb(
        p.oid::regprocedure, coalesce(t.tgrelid, 0), fatal_errors => false, other_warnings => true,
        extra_warnings => true, oldtable => t.tgoldtable, newtable => t.tgnewtable)
    WHERE p.pronamespace = 'recurring'::regnamespace
        AND p.prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
    ORDER BY 1
"""
QUOTED_SQL_FUNCTIONS = """
    SELECT oid::regprocedure::text, pg_get_functiondef(oid) FROM pg_proc
    WHERE pronamespace = 'recurring'::regnamespace AND prosqlbody IS NULL
        AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql')
"""


def findings(conn: psycopg.Connection) -> list[str]:
    conn.execute("CREATE EXTENSION plpgsql_check SCHEMA public")
    conn.execute("SET search_path = pg_catalog, pg_temp")
    found = [finding for (finding,) in conn.execute(FINDINGS)]
    # CREATE EXTENSION does not look inside the quoted body of a SQL function. Creating it again does.
    for name, definition in conn.execute(QUOTED_SQL_FUNCTIONS).fetchall():
        try:
            conn.execute(definition)
        except psycopg.Error as error:
            found.append(f"{name}: error: {error.diag.message_primary}")
    return found


def main() -> int:
    with Cluster({"fsync": "off"}) as cluster, psycopg.connect(cluster.dsn(), autocommit=True) as conn:
        conn.execute("CREATE EXTENSION pg_recurring; SELECT recurring.install_cron()")
        found = findings(conn)
    print("\n".join(found) or "plpgsql_check found nothing")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
