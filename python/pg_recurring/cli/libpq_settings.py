"""What a service needs from this shell in order to connect as psql would here."""

from __future__ import annotations

import os
from pathlib import Path

from psycopg import pq
from psycopg.conninfo import make_conninfo

from pg_recurring.base.connection import parse_dsn

_FILE_PARAMETERS = {"passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir"}
# libpq's variables that stand for no parameter of a connection string.
_FILE_VARIABLES = ("PGSERVICEFILE", "PGSYSCONFDIR")
_SESSION_VARIABLES = ("PGDATESTYLE", "PGTZ", "PGGEQO")


class LibpqSettings:
    """Variables stay variables, so that libpq still ranks them below a connection string and a service file.

    Secrets are left out, and the names of files are made absolute. `paths` are the files and sockets that are needed.
    """

    def __init__(self, dsns: list[str]) -> None:
        self.left_out_a_secret = False
        self.paths: list[str] = []
        names = {option.keyword.decode(): option.envvar.decode() for option in pq.Conninfo.parse(b"") if option.envvar}
        in_shell = self._portable({key: os.environ[name] for key, name in names.items() if os.environ.get(name)})
        given = [self._portable(parse_dsn(dsn)) for dsn in dsns]
        self.dsns = [make_conninfo("", **parameters) for parameters in given]
        self.variables = {names[key]: value for key, value in in_shell.items()}
        self.variables |= {name: os.environ[name] for name in _SESSION_VARIABLES if os.environ.get(name)}
        self.variables |= {name: self._file(os.environ[name]) for name in _FILE_VARIABLES if os.environ.get(name)}

        services = [parameters["service"] for parameters in (in_shell, *given) if "service" in parameters]
        own_file = Path.home() / ".pg_service.conf"
        if services and "PGSERVICEFILE" not in self.variables and own_file.exists():
            self.variables["PGSERVICEFILE"] = self._file(str(own_file))
        for service in services:
            self.paths += _paths_of_service(service)

    def _portable(self, parameters: dict[str, str]) -> dict[str, str]:
        kept = {}
        for key, value in parameters.items():
            if key.endswith(("password", "secret", "_key")):
                self.left_out_a_secret = True
            elif key in _FILE_PARAMETERS and value not in ("", "system"):
                kept[key] = self._file(value)
            else:
                kept[key] = value
        self.paths += kept.get("host", "").split(",")
        return kept

    def _file(self, name: str) -> str:
        self.paths.append(os.path.abspath(name))
        return self.paths[-1]


def _paths_of_service(service: str) -> list[str]:
    """libpq shows what a service's entry says only as the defaults that follow from PGSERVICE."""
    before = os.environ.get("PGSERVICE")
    os.environ["PGSERVICE"] = service
    try:
        found = {option.keyword.decode(): os.fsdecode(option.val or b"") for option in pq.Conninfo.get_defaults()}
    finally:
        if before is None:
            del os.environ["PGSERVICE"]
        else:
            os.environ["PGSERVICE"] = before
    return [*found["host"].split(","), *(found.get(key, "") for key in _FILE_PARAMETERS)]
