"""What a handler's process is given: its command line, its environment and its input."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from psycopg.pq import Conninfo

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.db.target import Target
from pg_recurring.base.connection import DSN_VARIABLE, parse_dsn
from pg_recurring.base.errors import RecurringError
from pg_recurring.config.model import PLACEHOLDERS, Handler

_PLACEHOLDER = re.compile(r"\{(" + "|".join(PLACEHOLDERS) + r")\}")
_LIBPQ_VARIABLES = {
    option.keyword.decode(): option.envvar.decode() for option in Conninfo.get_defaults() if option.envvar
}
_CONNECTION_VARIABLES = {*_LIBPQ_VARIABLES.values(), "PGSERVICEFILE", "PGSYSCONFDIR", "CREDENTIALS_DIRECTORY"}
_AGENTS_OWN = ("PG_RECURRING_", "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
# postgresql+psycopg://, jdbc:postgresql:// and postgis:// too.
_URL_WITH_PASSWORD = re.compile(r"\bpostg[\w+]*://(?:[^\s:/]*:[^\s/]+@|\S*[?&]password=)", re.IGNORECASE)


@dataclass(frozen=True)
class Launch:
    command: list[str]
    env: dict[str, str]
    input: bytes


class Launcher:
    """For the handlers of one database. `others` are the connection strings of the agent's other databases."""

    def __init__(self, target: Target, others: list[str], environ: Mapping[str, str] = os.environ) -> None:
        self._dsn, dsn = target.dsn, target.given
        inherited = {name: value for name, value in environ.items() if not name.startswith(_AGENTS_OWN)}
        own = _holders([dsn], inherited)
        foreign = _holders(others, inherited) - own
        self._python_env = {name: value for name, value in inherited.items() if name not in foreign}
        self._plain_env = {
            name: value for name, value in self._python_env.items() if name not in own and not _has_password(value)
        }
        parameters = parse_dsn(target.dsn)
        self._database_env = {
            **self._python_env,
            **{variable: parameters[key] for key, variable in _LIBPQ_VARIABLES.items() if key in parameters},
            DSN_VARIABLE: dsn,
        }

    def prepare(self, handler: Handler, attempt: Attempt) -> Launch:
        details = attempt.details
        assert details
        if details["scheduled_local"] is None:
            raise RecurringError(f"the server no longer knows the time zone {details['time_zone']}")
        facts = {
            "run_id": str(attempt.run_id),
            "job_id": str(details["job_id"] or ""),
            "job": attempt.job,
            "handler": details["handler"],
            "attempt": str(attempt.number),
            "scheduled_for": datetime.fromisoformat(details["scheduled_for"]).isoformat() + "Z",
            "scheduled_local": datetime.fromisoformat(details["scheduled_local"]).isoformat(),
        }
        if handler.database:
            env = {**self._database_env, "PGAPPNAME": attempt.application_name}
        else:
            env = self._python_env if handler.python else self._plain_env
        env = {**env, **handler.env, **{f"RECURRING_{name.upper()}": value for name, value in facts.items()}}
        if handler.command:
            command = [_PLACEHOLDER.sub(lambda found: facts[found[1]], word) for word in handler.command]
            return Launch(command, env, (details["args"] or "").encode())
        command = [sys.executable, "-u", "-m", "pg_recurring.agent.handlers.python_handler", handler.python or ""]
        return Launch(command, env, json.dumps(self._python_input(handler, attempt, details)).encode())

    def _python_input(self, handler: Handler, attempt: Attempt, details: dict[str, Any]) -> dict[str, Any]:
        columns = {"run_id": attempt.run_id, "attempt": attempt.number, "token": attempt.token, "job": attempt.job}
        return {
            "path": [*handler.import_path, *map(os.path.abspath, sys.path)],
            "dsn": self._dsn,
            "run": {**details, **columns, "timeout": attempt.timeout},
        }


def _has_password(value: str) -> bool:
    """Any PostgreSQL connection string with one: the agent does not know a password that it takes from ~/.pgpass."""
    return bool(_URL_WITH_PASSWORD.search(value)) or {"dbname", "password"} <= set(re.findall(r"\b(\w+) *=", value))


def _spellings(value: str) -> set[str]:
    """As it stands, and without the escapes of a URL or of key=value pairs."""
    return {value, unquote(value), re.sub(r"\\(.)", r"\1", value)}


def _holders(dsns: list[str], environ: Mapping[str, str]) -> set[str]:
    """The variables that lead to these databases: libpq's own, and any with a secret in it, such as DATABASE_URL."""
    secrets = {"password": environ.get("PGPASSWORD", "")}
    found = _CONNECTION_VARIABLES & environ.keys()
    for dsn in dsns:
        parameters = secrets | parse_dsn(dsn)
        for password in filter(None, (parameters["password"], parameters.get("sslpassword"))):
            # A whole value, or inside a connection string: a password such as "app" must not take PATH with it.
            secret = re.escape(password)
            written = re.compile(rf"(?:^|password\s*=\s*'?){secret}(?:$|['&\s;])|:{secret}@")
            found |= {name for name, value in environ.items() if any(map(written.search, _spellings(value)))}
        found |= {name for name, value in environ.items() if dsn and value == dsn}
    return found
