"""What a handler's process is given: its environment and its command line."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from urllib.parse import unquote

from psycopg.pq import Conninfo

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.target import Target
from pg_recurring.agent.threads import in_thread
from pg_recurring.base import framework
from pg_recurring.base.connection import DSN_VARIABLE, parse_dsn
from pg_recurring.config.model import PLACEHOLDERS, Handler

_PLACEHOLDER = re.compile(r"\{(" + "|".join(PLACEHOLDERS) + r")\}")
_LIBPQ_VARIABLES = {
    option.keyword.decode(): option.envvar.decode() for option in Conninfo.get_defaults() if option.envvar
}
_CONNECTION_VARIABLES = {*_LIBPQ_VARIABLES.values(), "PGSERVICEFILE", "PGSYSCONFDIR", "CREDENTIALS_DIRECTORY"}
_AGENTS_OWN = ("PG_RECURRING_", "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
# postgresql+psycopg://, jdbc:postgresql:// and postgis:// too.
_URL_WITH_PASSWORD = re.compile(r"\bpostg[\w+]*://(?:[^\s:/]*:[^\s/]+@|\S*[?&]password=)", re.IGNORECASE)


class Environments:
    """For the handlers of one database. `others` are the connection strings of the agent's other databases."""

    def __init__(self, target: Target, others: list[str], environ: Mapping[str, str] = os.environ) -> None:
        self._target, dsn = target, target.given
        inherited = {name: value for name, value in environ.items() if not name.startswith(_AGENTS_OWN)}
        own = _holders([dsn], inherited)
        foreign = _holders(others, inherited) - own
        self._python_env = {name: value for name, value in inherited.items() if name not in foreign}
        self._plain_env = {
            name: value for name, value in self._python_env.items() if name not in own and not _has_password(value)
        }

    @property
    def dsn(self) -> str:
        """For handlers' own connections."""
        return self._target.dsn

    def environment(self, handler: Handler) -> dict[str, str]:
        """The variables that are the same for every attempt of this handler."""
        if not handler.database:
            return {**(self._python_env if handler.python else self._plain_env), **handler.env}
        # After a failover the target leads to another server.
        return self._with_database(handler, self._target.dsn, self._target.given)

    async def for_command(self, handler: Handler) -> dict[str, str]:
        """`environment`, with the password of this moment. Raises ConnectionFailed."""
        if not handler.database:
            return self.environment(handler)
        dsns = self._target.dsn, self._target.given
        return await in_thread(lambda: self._with_database(handler, *map(framework.current.renewed, dsns)))

    def _with_database(self, handler: Handler, dsn: str, given: str) -> dict[str, str]:
        parameters = parse_dsn(dsn)
        libpq = {variable: parameters[key] for key, variable in _LIBPQ_VARIABLES.items() if key in parameters}
        return {**self._python_env, **libpq, DSN_VARIABLE: given, **handler.env}


def attempt_variables(handler: Handler, attempt: Attempt) -> dict[str, str]:
    """The variables that describe one attempt."""
    details = attempt.details
    assert details
    variables = {
        "RECURRING_RUN_ID": str(attempt.run_id),
        "RECURRING_JOB_ID": str(details["job_id"] or ""),
        "RECURRING_JOB": attempt.job,
        "RECURRING_HANDLER": details["handler"],
        "RECURRING_QUEUE": details["queue"],
        "RECURRING_PRIORITY": str(details["priority"]),
        "RECURRING_ATTEMPT": str(attempt.number),
        "RECURRING_SCHEDULED_FOR": datetime.fromisoformat(details["scheduled_for"]).isoformat() + "Z",
        "RECURRING_SCHEDULED_LOCAL": datetime.fromisoformat(details["scheduled_local"]).isoformat(),
    }
    if handler.database and "PGAPPNAME" not in handler.env:
        variables["PGAPPNAME"] = attempt.application_name
    return variables


def command_line(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """The command with its placeholders, such as {run_id}, filled in."""
    return [_PLACEHOLDER.sub(lambda found: variables[f"RECURRING_{found[1].upper()}"], word) for word in command]


def _has_password(value: str) -> bool:
    """Whether this is a connection string with any password. The agent's own may come from ~/.pgpass, unseen."""
    return bool(_URL_WITH_PASSWORD.search(value)) or {"dbname", "password"} <= set(re.findall(r"\b(\w+) *=", value))


def _spellings(value: str) -> set[str]:
    """The value as it stands, and without the escapes of a URL or of key=value pairs."""
    return {value, unquote(value), re.sub(r"\\(.)", r"\1", value)}


def _holders(dsns: list[str], environ: Mapping[str, str]) -> set[str]:
    """The variables that lead to these databases: libpq's own, and any with a secret in it, such as DATABASE_URL."""
    secrets = {"password": environ.get("PGPASSWORD", "")}
    found = _CONNECTION_VARIABLES & environ.keys()
    for dsn in dsns:
        parameters = secrets | parse_dsn(dsn)
        for password in filter(None, (parameters["password"], parameters.get("sslpassword"))):
            # Only as a whole value or inside a connection string, or the password "app" would also withhold PATH.
            secret = re.escape(password)
            written = re.compile(rf"(?:^|password\s*=\s*'?){secret}(?:$|['&\s;])|:{secret}@")
            found |= {name for name, value in environ.items() if any(map(written.search, _spellings(value)))}
        found |= {name for name, value in environ.items() if dsn and value == dsn}
    return found
