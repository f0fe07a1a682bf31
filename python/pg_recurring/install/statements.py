"""The SQL that installs, upgrades and removes pg_recurring where the server lacks the extension's files.

Each is a single DO statement, so it is all or nothing whether or not a migration tool puts a transaction around it.
"""

from __future__ import annotations

import re

from pg_recurring.install.scripts import Scripts

BACKUP_NOTE = (
    "Its tables have row-level security. A backup by any role but a superuser or the installer now needs BYPASSRLS, "
    "or pg_read_all_data and pg_dump --enable-row-security."
)

# The settings are those that CREATE EXTENSION gives a script.
_RUN_SCRIPT = """\
-- {title}
DO $pg_recurring$
DECLARE
    path constant text := pg_catalog.current_setting('search_path');
    strings constant text := pg_catalog.current_setting('standard_conforming_strings');
    checks constant text := pg_catalog.current_setting('check_function_bodies');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL standard_conforming_strings = on;
    SET LOCAL check_function_bodies = off;
    EXECUTE $pg_recurring_script$
{script}
$pg_recurring_script$;
    PERFORM set_config('search_path', path, true), set_config('standard_conforming_strings', strings, true),
        set_config('check_function_bodies', checks, true);
END $pg_recurring$;
"""

# The version is read from the catalog, because calling recurring.version() would run its owner's code.
PLAIN_VERSION = """
    SELECT pg_catalog.split_part(pg_catalog.pg_get_function_sqlbody(p.oid), '''', 2)
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = 'recurring' AND p.proname = 'version' AND p.pronargs = 0"""

# A row if the schema "cron" is ours, and not pg_cron's. It is read from the catalog for the same reason.
CRON_SCHEMA = """
    SELECT FROM pg_catalog.pg_rewrite r, pg_catalog.pg_identify_object(r.tableoid, r.oid, 0) AS o
    WHERE r.rulename = 'recurring_insert' AND o.identity = 'recurring_insert on cron.job'"""

_REQUIRE_VERSION = """\
DO $$
BEGIN
    IF ({query}) IS DISTINCT FROM '{version}' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'this script upgrades pg_recurring {version} only',
            HINT = 'Run "pg-recurring upgrade --print" against this database.';
    END IF;
END $$;
"""

# DROP EXTENSION refuses when something of the user's depends on it. DROP SCHEMA ... CASCADE needs to be told to.
_UNINSTALL = """\
DO $$
DECLARE
    dependents text;
BEGIN
    IF EXISTS ({cron}) THEN
        DROP FUNCTION cron.schedule(text, text), cron.schedule(text, text, text), cron.unschedule(bigint),
            cron.unschedule(text), cron.schedule_in_database(text, text, text, text, text, boolean),
            cron.alter_job(bigint, text, text, text, text, boolean);
        DROP VIEW cron.job, cron.job_run_details;
        DROP SCHEMA cron;
    END IF;
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_recurring') THEN
        DROP EXTENSION pg_recurring;
        RETURN;
    ELSIF ({version}) IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'pg_recurring is not installed in this database';
    END IF;
    WITH RECURSIVE ours (classid, objid) AS (
        SELECT 'pg_namespace'::regclass::oid, 'recurring'::regnamespace::oid
        UNION
        SELECT d.classid, d.objid
        FROM ours JOIN pg_depend d ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid)
        WHERE d.deptype <> 'n' OR d.refclassid = 'pg_namespace'::regclass
            AND substring((pg_identify_object(d.classid, d.objid, 0)).identity FROM '^recurring[.]"?([a-z0-9_]+)')
                = ANY ('{{{names}}}')
    )
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, objsubid), ', ') INTO dependents
    FROM pg_depend
    WHERE (refclassid, refobjid) IN (TABLE ours) AND (classid, objid) NOT IN (TABLE ours);
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = 'cannot drop pg_recurring because other objects depend on it', DETAIL = dependents;
    END IF;
    SET LOCAL client_min_messages = warning;
    DROP SCHEMA recurring CASCADE;
END $$;
"""


def install_sql(scripts: Scripts, *, cron: bool = False) -> str:
    title = f"Installs pg_recurring {scripts.version}. {BACKUP_NOTE}"
    return _RUN_SCRIPT.format(title=title, script=scripts.install() + "SELECT recurring.install_cron();\n" * cron)


def upgrade_sql(scripts: Scripts, installed: str) -> str:
    steps = scripts.upgrade(installed)
    return _RUN_SCRIPT.format(
        title=f"Upgrades pg_recurring from {installed} to {scripts.version}.",
        script=_REQUIRE_VERSION.format(query=PLAIN_VERSION, version=installed) + steps,
    )


def uninstall_sql(scripts: Scripts) -> str:
    """Anything in the schema that our scripts never name is the user's."""
    names = sorted(set(re.findall(r"\brecurring\.(\w+)", scripts.everything())))
    script = _UNINSTALL.format(names=",".join(names), version=PLAIN_VERSION, cron=CRON_SCHEMA)
    return _RUN_SCRIPT.format(title="Removes pg_recurring, with all its jobs and history.", script=script)
