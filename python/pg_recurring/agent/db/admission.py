"""Whether the agent may work in a database."""

from __future__ import annotations

from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.target import POOLER_ROLE_HINT
from pg_recurring.base.errors import RecurringError
from pg_recurring.install import check_version

# Catalogs only: until this has passed, any function of the schema may be someone's trap for a superuser.
_SURVEY = """
WITH us AS (SELECT oid, nspowner FROM pg_namespace WHERE nspname = 'recurring'),
trusted (role, how) AS (
    SELECT nspowner, 'owns the schema "recurring"' FROM us
    UNION SELECT extowner, 'owns the extension' FROM pg_extension WHERE extname = 'pg_recurring'
    UNION SELECT relowner, 'owns objects in the schema "recurring"' FROM pg_class, us WHERE relnamespace = us.oid
    UNION SELECT proowner, 'owns objects in the schema "recurring"' FROM pg_proc, us WHERE pronamespace = us.oid
    UNION SELECT typowner, 'owns objects in the schema "recurring"' FROM pg_type, us WHERE typnamespace = us.oid
    UNION SELECT r.oid, 'may create objects in the schema "recurring"'
        FROM pg_roles r, us WHERE has_schema_privilege(r.oid, us.oid, 'CREATE')
    UNION SELECT r.oid, 'has BYPASSRLS and may write to the schema "recurring"'
        FROM pg_roles r, pg_class c, us
        WHERE r.rolbypassrls AND c.relnamespace = us.oid AND c.relkind = 'r'
          AND has_any_column_privilege(r.oid, c.oid, 'INSERT, UPDATE')
)
SELECT
    EXISTS (SELECT FROM pg_proc, us WHERE pronamespace = us.oid AND proname = 'version'),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM us),
    current_user,
    (SELECT format('role "%s" %s', rolname, how) FROM trusted JOIN pg_roles r ON r.oid = role
     WHERE NOT rolsuper AND EXISTS (SELECT FROM pg_roles WHERE rolsuper AND rolname IN (current_user, session_user))
     ORDER BY how DESC, rolname LIMIT 1)
"""


async def admit(control: Control, wanted_role: str | None) -> str:
    """The role that the agent works as. Raises RecurringError unless the database is safe and new enough to work in."""
    [[installed, allowed, role, untrusted]] = await control.rows(_SURVEY)
    if wanted_role not in (None, role):
        raise RecurringError(f'the session works as the role "{role}", not as "{wanted_role}"', POOLER_ROLE_HINT)
    if installed != "t":
        check_version(None)
    if untrusted:
        raise RecurringError(
            f"refusing to work as a superuser here: {untrusted}, and could run code with this agent's rights",
            "Run the agent as an ordinary role.",
        )
    if allowed != "t":
        quoted = "'" + role.replace("'", "''") + "'"
        raise RecurringError(
            f'role "{role}" has not been let in to pg_recurring',
            f"As the role that installed it, run: SELECT recurring.grant_access({quoted})",
        )
    [[version]] = await control.rows("SELECT recurring.version()")
    check_version(version)
    return role
