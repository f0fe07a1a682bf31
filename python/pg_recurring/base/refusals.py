"""From the database's errors to ours, by SQLSTATE, whichever driver raised them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pg_recurring.base import errors

# A whole code, or the two characters of its class.
_KINDS: dict[str, type[errors.Refused]] = {
    "22": errors.InvalidValue,
    "23": errors.InvalidValue,
    "2BP01": errors.Conflict,
    "42501": errors.NotAllowed,
    "42704": errors.NotFound,
    "54": errors.InvalidValue,
    "55000": errors.WrongState,
}
_INSTALL_HINT = "Run pg-recurring install, or check that --dsn names the right database."
_ACCESS_HINT = "The role that installed pg_recurring can let you in: SELECT recurring.grant_access('your_role')."


class _Report(NamedTuple):
    code: str
    message: str
    hint: str | None
    detail: str | None
    table: str | None
    column: str | None


def _report(error: Any) -> _Report | None:
    """What the server said. Django and SQLAlchemy raise errors of their own, with the driver's as the cause."""
    while error is not None:
        if (diag := getattr(error, "diag", None)) and diag.sqlstate:  # psycopg 3 and psycopg2
            texts = diag.message_primary, diag.message_hint, diag.message_detail
            return _Report(diag.sqlstate, *texts, diag.table_name, diag.column_name)
        if getattr(error, "severity", None) and hasattr(error, "column_name"):  # asyncpg
            return _Report(error.sqlstate, error.message, error.hint, error.detail, error.table_name, error.column_name)
        error = error.__cause__
    return None


def refusal(error: Exception, *, of_our_view: bool = False) -> errors.Refused | None:
    """Our error for this one. None for a lost connection, a deadlock and the like, which callers know how to retry.

    `of_our_view` says that the statement read a view of ours and no other table.
    """
    if isinstance(error, errors.RecurringError):
        return None
    report = _report(error)
    if report is None:
        # The DB-API's name for a value that the driver itself refuses.
        return errors.InvalidValue(str(error)) if type(error).__name__ == "DataError" else None
    # A view in a schema that does not exist is reported as a missing table.
    if report.code == "3F000" or (report.code == "42P01" and of_our_view):
        found: errors.Refused = errors.NotInstalled("pg_recurring is not installed in this database", _INSTALL_HINT)
    elif kind := _KINDS.get(report.code) or _KINDS.get(report.code[:2]):
        found = kind(report.message, report.hint or (_ACCESS_HINT if report.code == "42501" else None))
    else:
        return None
    found.sqlstate, found.detail, found.job, found.field = report.code, report.detail, report.table, report.column
    return found


@contextmanager
def refusals(*, of_our_view: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if found := refusal(error, of_our_view=of_our_view):
            raise found from error
        raise
