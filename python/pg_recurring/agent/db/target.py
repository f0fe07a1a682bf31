"""One --dsn: how to reach its primary, and what a failure to do so means."""

from __future__ import annotations

import os
import re

from psycopg.conninfo import make_conninfo

from pg_recurring.agent.db.connection import Connection
from pg_recurring.base.connection import parse_dsn
from pg_recurring.base.errors import ConnectionFailed

# A dead peer is noticed in about a minute; the kernel's default is over two hours.
_KEEPALIVES = {
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
# libpq gives no SQLSTATE for a failed connection. What is not recognised is retried, and logged.
_HOPELESS = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|(role|database) \".*\" does not exist"
    r"|not permitted to log in|permission denied for database|no such (database|user)|login (failed|rejected)"
    r"|invalid .*value|invalid port number|service .* not found|certificate|server does not support SSL"
)
_STANDBY = re.compile(r"server is in hot standby mode|session is read-only")


class Target:
    def __init__(self, dsn: str) -> None:
        given = parse_dsn(dsn)
        wanted = given.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
        self.given = dsn
        self.dsn = make_conninfo(
            "", **{**_KEEPALIVES, **given, "target_session_attrs": wanted if wanted == "read-write" else "primary"}
        )

    def pinned(self, conn: Connection) -> str:
        """The connection string of just the server that `conn` reached: jobs must run where they were claimed."""
        info = conn.info
        return make_conninfo(
            self.dsn, host=info.host, hostaddr=info.hostaddr, port=info.port, target_session_attrs="any"
        )


def is_hopeless(error: ConnectionFailed) -> bool:
    """Waiting will not help: the credentials or the connection string are wrong."""
    return bool(_HOPELESS.search(str(error.__cause__)))


def is_standby(error: ConnectionFailed) -> bool:
    return bool(_STANDBY.search(str(error.__cause__)))
