"""What a service needs from this shell in order to connect as psql would here."""

from __future__ import annotations

import os
from pathlib import Path

from psycopg import pq
from psycopg.conninfo import make_conninfo

from pg_recurring.base.connection import effective_parameters, parse_dsn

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
        names = {option.keyword.decode(): option.envvar.decode() for option in pq.Conninfo.parse(b"") if option.envvar}
        in_shell = self._portable({key: os.environ[name] for key, name in names.items() if os.environ.get(name)})
        given = [self._portable(parse_dsn(dsn)) for dsn in dsns]
        self.dsns = [make_conninfo("", **parameters) for parameters in given]
        self.variables = {names[key]: value for key, value in in_shell.items()}
        self.variables |= {name: os.environ[name] for name in _SESSION_VARIABLES if os.environ.get(name)}
        self.variables |= {name: os.path.abspath(os.environ[name]) for name in _FILE_VARIABLES if os.environ.get(name)}

        own_services = Path.home() / ".pg_service.conf"
        if any("service" in parameters for parameters in (in_shell, *given)) and own_services.exists():
            self.variables.setdefault("PGSERVICEFILE", str(own_services))

        effective = [effective_parameters(dsn) for dsn in self.dsns]
        # libpq fills in ~/.pgpass by itself, and each account has its own.
        no_files = ("", "system", str(Path.home() / ".pgpass"))
        files = [found[key] for found in effective for key in _FILE_PARAMETERS if found.get(key, "") not in no_files]
        files += [self.variables[name] for name in ("PGPASSFILE", *_FILE_VARIABLES) if name in self.variables]
        sockets = [host for found in effective for host in found.get("host", "").split(",")]
        self.paths = [*map(os.path.abspath, files), *sockets]

    def _portable(self, parameters: dict[str, str]) -> dict[str, str]:
        kept = {}
        for key, value in parameters.items():
            if key.endswith(("password", "secret", "_key")):
                self.left_out_a_secret = True
            elif key in _FILE_PARAMETERS and value not in ("", "system"):
                kept[key] = os.path.abspath(value)
            else:
                kept[key] = value
        return kept
