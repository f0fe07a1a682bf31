"""Whether the agent may work in a database."""

from __future__ import annotations

from pg_recurring.agent.db.control import Control
from pg_recurring.agent.db.target import POOLER_ROLE_HINT
from pg_recurring.base.errors import RecurringError
from pg_recurring.install import check_version, not_installed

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
    (SELECT d.oid || '/' || us.oid FROM pg_database d, us
     WHERE d.datname = current_database()
       AND EXISTS (SELECT FROM pg_proc WHERE pronamespace = us.oid AND proname = 'version')),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM us),
    current_user,
    session_user,
    (SELECT format('role "%s" %s', rolname, how) FROM trusted JOIN pg_roles r ON r.oid = role
     WHERE NOT rolsuper AND EXISTS (SELECT FROM pg_roles WHERE rolsuper AND rolname IN (current_user, session_user))
     ORDER BY how DESC, rolname LIMIT 1)
"""
# A job can switch to the login, and to any role that the login is a member of. The login itself gives nothing if it has
# no attribute that the owner lacks, and no right of its own here beyond connecting.
_GAIN = """
SELECT r.rolname, r.rolsuper, r.rolname = session_user
FROM pg_roles r, pg_roles owner
WHERE owner.rolname = current_user
  AND EXISTS (SELECT FROM unnest(CASE WHEN current_setting('server_version_num')::int >= 160000
                                      THEN '{MEMBER,SET}'::text[] ELSE '{MEMBER}' END) AS way
              WHERE pg_has_role(session_user, r.oid, way) AND NOT pg_has_role(owner.oid, r.oid, way))
  AND (r.rolname <> session_user OR r.rolsuper
       OR r.rolcreaterole > owner.rolcreaterole OR r.rolcreatedb > owner.rolcreatedb
       OR r.rolreplication > owner.rolreplication OR r.rolbypassrls > owner.rolbypassrls
       OR has_database_privilege(r.oid, current_database(), 'CREATE')
          > has_database_privilege(owner.oid, current_database(), 'CREATE')
       OR EXISTS (SELECT FROM pg_auth_members m WHERE m.member = r.oid AND m.admin_option)
       OR EXISTS (SELECT FROM pg_shdepend d, pg_database here
                  WHERE (d.refclassid, d.refobjid) = ('pg_authid'::regclass, r.oid)
                    AND here.datname = current_database() AND d.dbid IN (0, here.oid)
                    AND (d.classid <> 'pg_database'::regclass OR d.deptype = 'o')))
ORDER BY r.rolsuper DESC, r.rolname = session_user DESC, r.rolname LIMIT 1
"""


class NotLetIn(RecurringError):
    """The database has pg_recurring, but this role may not use it."""


async def admit(control: Control, wanted_role: str | None, *, trust_roles: bool) -> tuple[str, str]:
    """The role that the agent works as, and what tells this installation from a later one in the same place.

    Raises RecurringError unless the database is safe and new enough to work in.
    """
    [[installation, allowed, role, login, untrusted]] = await control.rows(_SURVEY)
    if wanted_role not in (None, role):
        raise RecurringError(f'the session works as the role "{role}", not as "{wanted_role}"', POOLER_ROLE_HINT)
    if not installation:
        raise not_installed()
    if role != login and (gain := await control.rows(_GAIN)):
        _refuse_gain(role, login, *gain[0], trust_roles=trust_roles)
    if untrusted:
        raise RecurringError(
            f"refusing to work as a superuser here: {untrusted}, and could run code with this agent's rights",
            "Run the agent as an ordinary role.",
        )
    if allowed != "t":
        quoted = "'" + role.replace("'", "''") + "'"
        raise NotLetIn(
            f'role "{role}" has not been let in to pg_recurring',
            f"As the role that installed it, run: SELECT recurring.grant_access({quoted})",
        )
    [[version]] = await control.rows("SELECT recurring.version()")
    check_version(version)
    return role, installation


def _refuse_gain(role: str, login: str, gained: str, is_superuser: str, is_login: str, *, trust_roles: bool) -> None:
    refusal = f'refusing to work as "{role}" through the login "{login}": a job could'
    remedy = f'Log in as "{role}", or through a login that is a member of that role alone and has no rights of its own.'
    if is_superuser == "t":
        raise RecurringError(f'{refusal} become the superuser "{gained}"', remedy)
    if not trust_roles:
        gain = "use that login's own rights or attributes" if is_login == "t" else f'switch to the role "{gained}"'
        raise RecurringError(f"{refusal} {gain}", f"{remedy} If these roles trust each other, give --trust-roles.")
