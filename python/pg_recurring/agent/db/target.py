"""One --dsn: how to find its primary, and what a failure to do so means."""

from __future__ import annotations

import os
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import conninfo_attempts, make_conninfo

from pg_recurring.agent.db.connection import Connection, Disconnected, QueryError, text
from pg_recurring.agent.db.control import ask
from pg_recurring.agent.db.hopeless import NO_OPTIONS, is_hopeless
from pg_recurring.agent.threads import in_thread
from pg_recurring.base.connection import describe_dsn, effective_parameters, parse_dsn, role_of
from pg_recurring.base.errors import ConnectionFailed

POOLER_ROLE_HINT = (
    "A pooler does not pass --role on. Leave it out, and run: ALTER ROLE <the login> SET role = <the role>"
)

# A dead peer is noticed in about a minute; the kernel's default is over two hours.
_KEEPALIVES = {
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
# A pooler lets its clients in while its server is down, and then keeps them waiting.
_ANSWER_WITHIN = 10
_PROBE = """
SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only'),
       pg_catalog.pg_backend_pid()"""


class Rejected(ConnectionFailed):
    """Waiting will not help: the credentials or the connection string are wrong."""


class Standby(ConnectionFailed):
    """Every server that the connection string names is a standby."""


@dataclass(frozen=True, eq=False)
class Server:
    """The primary, as one connection found it. Jobs must run where they were claimed."""

    dsn: str
    behind_pooler: bool
    read_only: bool
    """Its new sessions are, by default."""


class Target:
    def __init__(self, dsn: str) -> None:
        given = parse_dsn(dsn)
        wanted = given.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
        self._writable = wanted == "read-write"
        self._any_server = make_conninfo("", **{**_KEEPALIVES, **given, "target_session_attrs": "any"})
        self._any_primary = make_conninfo(
            self._any_server, target_session_attrs=wanted if self._writable else "primary"
        )
        self.given = dsn
        self.role = role_of(dsn)
        self.dsn = self._any_primary
        """For handlers' own connections. It may change whenever the agent connects."""

    async def connect(self) -> tuple[Connection, Server]:
        """Tries each server in turn. Raises ConnectionFailed.

        libpq could do that with target_session_attrs, but it believes what it is told at login. PgBouncer goes on
        repeating what the server told it first, also after a promotion.
        """
        failures: dict[str, list[ConnectionFailed]] = {}
        for host, dsn in await in_thread(self._addresses):
            try:
                conn, server = await self._try(dsn)
            except ConnectionFailed as error:
                failures.setdefault(host, []).append(error)
            else:
                self.dsn = server.dsn if server.behind_pooler else self._any_primary
                return conn, server
        errors = [error for of_host in failures.values() for error in of_host]
        if rejected := next(filter(is_hopeless, errors), None):
            hint = POOLER_ROLE_HINT if self.role and NO_OPTIONS in rejected.message else rejected.hint
            raise Rejected(rejected.message, hint) from rejected
        standbys = all(any(isinstance(error, Standby) for error in of_host) for of_host in failures.values())
        raise (Standby if standbys else ConnectionFailed)("; ".join(error.message for error in errors), errors[0].hint)

    def _addresses(self) -> list[tuple[str, str]]:
        """Blocks. A connection string for each address of each host, with the host that it belongs to."""
        known = effective_parameters(self._any_server)
        hosts: dict[str, str] = {
            key: known[key] for key in ("host", "hostaddr", "port", "load_balance_hosts") if key in known
        }
        try:
            found = conninfo_attempts(hosts)
        except psycopg.Error:
            found = []
        if len(found) < 2:
            # If there is none, connecting will say why.
            return [("", self._any_server)]
        return [(f"{each.get('host')}:{each.get('port')}", make_conninfo(self._any_server, **each)) for each in found]

    async def _try(self, dsn: str) -> tuple[Connection, Server]:
        conn = await Connection.open(dsn)
        try:
            [probe] = await ask(conn, _PROBE, _ANSWER_WITHIN)
            if text(probe, 0, 0) == "t":
                raise Standby(f"cannot work on {describe_dsn(dsn)}: the server is in hot standby mode")
            if self._writable and text(probe, 0, 1) == "on":
                raise Standby(f"cannot work on {describe_dsn(dsn)}: the session is read-only")
        except BaseException as error:
            conn.close()
            if isinstance(error, QueryError | Disconnected):
                raise ConnectionFailed(f"cannot connect to {describe_dsn(dsn)}: {error}") from error
            raise
        info = conn.info
        pinned = make_conninfo(dsn, host=info.host, hostaddr=info.hostaddr, port=info.port)
        # A pooler makes up the process id that it tells its clients.
        behind_pooler = int(text(probe, 0, 2)) != info.backend_pid
        return conn, Server(pinned, behind_pooler, read_only=text(probe, 0, 1) == "on")
