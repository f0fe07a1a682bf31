"""Telling a failure to connect that may pass from one that someone must put right. Python workers import this too."""

from __future__ import annotations

import re

from pg_recurring.base.errors import ConnectionFailed

# libpq gives no SQLSTATE for a failed connection, only a message, in which it quotes the names of hosts, roles and
# files. These patterns are for the message without those names. What is not recognised is retried, and logged.
_QUOTED = re.compile(r"\"[^\"]*\"|'[^' ]*'")
NO_OPTIONS = "unsupported startup parameter"
_HOPELESS = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|(role|database) \"\" does not exist"
    r"|not permitted to log in|permission denied (for database|to set role)|no such (database|user)"
    r"|login (failed|rejected)|invalid .*value|invalid port number|service .* not found|certificate"
    rf"|server does not support SSL|{NO_OPTIONS}"
)


def is_hopeless(error: ConnectionFailed) -> bool:
    return bool(_HOPELESS.search(_QUOTED.sub('""', str(error.__cause__))))
