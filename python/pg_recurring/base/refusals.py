"""From the database's errors to ours, by SQLSTATE."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from pg_recurring.base import errors

# A whole code, or the two characters of its class.
_KINDS: dict[str, type[errors.Refused]] = {
    "22": errors.InvalidValue,
    "23": errors.InvalidValue,
    "2BP01": errors.Conflict,
    "3F000": errors.NotInstalled,
    "42501": errors.NotAllowed,
    "42704": errors.NotFound,
    "54": errors.InvalidValue,
    "55000": errors.WrongState,
}
_INSTALL_HINT = "Run pg-recurring install, or check that --dsn names the right database."
_ACCESS_HINT = "The role that installed pg_recurring can let you in: SELECT recurring.grant_access('your_role')."


def refusal(error: psycopg.Error) -> errors.Refused | None:
    """Our error for this one. None for a lost connection, a deadlock and the like, which callers know how to retry."""
    code = error.sqlstate or ""
    diag = error.diag
    # A view of a schema that does not exist is reported as a missing table.
    if code == "3F000" or (code == "42P01" and '"recurring.' in (diag.message_primary or "")):
        found: errors.Refused = errors.NotInstalled("pg_recurring is not installed in this database", _INSTALL_HINT)
    elif kind := _KINDS.get(code) or _KINDS.get(code[:2]):
        found = kind(
            diag.message_primary or str(error), diag.message_hint or (_ACCESS_HINT if code == "42501" else None)
        )
    elif isinstance(error, psycopg.DataError):
        found = errors.InvalidValue(str(error))
    else:
        return None
    found.sqlstate = error.sqlstate
    found.detail = diag.message_detail
    found.job = diag.table_name
    found.field = diag.column_name
    return found


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if found := refusal(error):
            raise found from error
        raise
