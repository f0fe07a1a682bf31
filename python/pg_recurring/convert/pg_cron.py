"""pg_cron's table, cron.job."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import class_row

from pg_recurring.base.errors import RecurringError
from pg_recurring.convert.conversion import Conversion, LeftOut, Note, Remark, quote
from pg_recurring.convert.one_query import as_one_query
from pg_recurring.convert.zones import find_zone
from pg_recurring.install.scripts import Scripts

# Through to_jsonb, because old versions lack the columns jobname and active.
_JOBS = """
    SELECT jobid, schedule, command, nodename, nodeport, database, username,
           to_jsonb(job) ->> 'jobname' AS jobname, coalesce((to_jsonb(job) ->> 'active')::boolean, true) AS active
    FROM cron.job ORDER BY jobid
"""
_LOCAL = re.compile(r"|localhost|127\.0\.0\.1|::1|[/@].*")
_ZONE_HINT = "Ask a superuser for SHOW cron.timezone (GMT if it was never set), and give it as --time-zone."


@dataclass(frozen=True)
class _Row:
    jobid: int
    schedule: str
    command: str
    nodename: str
    nodeport: int
    database: str
    username: str
    jobname: str | None
    active: bool


def import_pg_cron(
    conn: psycopg.Connection[Any], database: str | None, role: str | None, conversion: Conversion
) -> None:
    """The jobs that run in `database` as `role`; by default the connection's."""
    try:
        here, me, port, found = conn.execute(
            "SELECT current_database(), current_user, current_setting('port')::int, to_regclass('cron.job') IS NOT NULL"
        ).fetchall()[0]
    except psycopg.errors.InsufficientPrivilege:
        raise RecurringError(
            'this role may not use the schema "cron"',
            "Connect as a superuser, or as a role that has USAGE on that schema. --role then selects the jobs.",
        ) from None
    if not found:
        raise RecurringError(
            f"the database {quote(here)} has no table cron.job",
            "Connect to the database that holds pg_cron (cron.database_name, often postgres). "
            "--database then selects the jobs.",
        )
    database, role = database or here, role or me
    zone = conversion.time_zone or _zone(conn, conversion)
    both_days = _match_both_days(conn, conversion)
    if conn.execute("SELECT row_security_active('cron.job')").fetchall()[0][0]:
        conversion.advice.append(f"pg_cron shows {me} only its own jobs; other roles may have more.")
    for row in conn.cursor(row_factory=class_row(_Row)).execute(_JOBS):
        name = row.jobname or f"pg_cron-{row.jobid}"
        with conversion.entry(f"cron.job {row.jobid}: {quote(name)}") as note:
            if (row.database, row.username) != (database, role):
                raise LeftOut(f"it needs --database {quote(row.database)} --role {quote(row.username)}")
            if not _LOCAL.fullmatch(row.nodename) or row.nodeport != port:
                raise LeftOut(f"it runs on another server, {quote(row.nodename)} port {row.nodeport}")
            timing = _timing(conn, row.schedule, both_days, conversion, note)
            job = {**timing, **as_one_query(row.command), "time_zone": zone, "missed": "skip"}
            if re.search(r'(?i)\bcron"?\.', row.command):
                note("its command uses pg_cron's own schema, so it needs `pg-recurring install --cron`")
            conversion.add(name, job if row.active else job | {"paused": True}, note)
    conversion.sources.append("pg_cron")
    conversion.advice.append(f"Apply this file in the database {database}, as the role {role}.")


def _setting(conn: psycopg.Connection[Any], name: str, conversion: Conversion) -> str | None:
    """A setting of pg_cron's, if it is in force. Raises InsufficientPrivilege if the role may not read it."""
    with conn.transaction():
        setting, ignored = conn.execute(
            """
            SELECT current_setting(%(name)s, true),
                   -- A pg_cron that is too old to have the setting ignores it, whatever postgresql.conf says.
                   (SELECT bool_and(name <> %(name)s) FROM pg_settings WHERE starts_with(name, 'cron.'))
            """,
            {"name": name},
        ).fetchall()[0]
    if setting and ignored:
        conversion.warn(name, Remark(f"this pg_cron ignores the setting ({setting}), and so do the imported jobs"))
    return None if ignored else setting or None


def _match_both_days(conn: psycopg.Connection[Any], conversion: Conversion) -> bool | None:
    """None if the role may not know."""
    try:
        setting = _setting(conn, "cron.match_dom_and_dow", conversion)
    except psycopg.errors.InsufficientPrivilege:
        return None
    return bool(conn.execute("SELECT %s::boolean", [setting]).fetchall()[0][0])


def _zone(conn: psycopg.Connection[Any], conversion: Conversion) -> str:
    try:
        setting = _setting(conn, "cron.timezone", conversion)
    except psycopg.errors.InsufficientPrivilege:
        raise RecurringError("this role may not read cron.timezone", _ZONE_HINT) from None
    if setting is None:
        return "UTC"
    # In a setting, an offset counts westwards.
    zone = None if setting[0] in "+-" else find_zone(setting)
    if zone is None:
        raise RecurringError(f"cron.timezone is {quote(setting)}, which is no IANA name", "Give one with --time-zone.")
    return zone


@functools.cache
def _reading_query() -> str:
    return Scripts().function_body("_read_pg_cron")


def _timing(
    conn: psycopg.Connection[Any], given: str, both_days: bool | None, conversion: Conversion, note: Note
) -> dict[str, Any]:
    """The schedule as our schema "cron" reads it, by the same query."""

    def read(both: bool) -> Any:
        return psycopg.RawCursor(conn).execute(_reading_query(), [given, both]).fetchone()

    schedule, seconds, remark = read(bool(both_days))
    if schedule is None:
        raise LeftOut(remark)
    if remark:
        note(Remark(remark))
    if both_days is None and read(True)[0] != schedule:
        note(
            "either the day or the weekday may match. This role may not read cron.match_dom_and_dow: "
            "if that is on, put & after the weekday"
        )
    return conversion.interval(seconds) if seconds else {"schedule": schedule}
