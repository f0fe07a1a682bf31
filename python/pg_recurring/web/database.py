"""One connection and one transaction for each request, so that nothing is left to repair after an outage."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import psycopg

from pg_recurring.base import errors
from pg_recurring.base.connection import connect
from pg_recurring.base.refusals import refusals
from pg_recurring.client import Client
from pg_recurring.install import check_version
from pg_recurring.web.errors import RequestError

Row = dict[str, Any]

MAX_CONNECTIONS = 6
TIMEOUT_SECONDS = 15
UNREACHABLE = "The database cannot be reached"
TOO_SLOW = "The database is too slow to answer"
# A server that vanishes in the middle of a query would otherwise hold one of the few connections for hours.
KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 2, "tcp_user_timeout": 20_000}
STATUS_OF: dict[type[errors.RecurringError], int] = {
    errors.InvalidValue: 400,
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.WrongState: 409,
}

# Settings are local, to pass through PgBouncer. JIT would take longer over these queries than they do.
PREPARE = """
    SET LOCAL TimeZone = 'UTC'; SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL jit = off; SET LOCAL statement_timeout = '{}s'
"""
# recurring.now is the test clock, which the views follow too.
CONTEXT = """
    SELECT coalesce(nullif(current_setting('recurring.now', true), '')::timestamptz, clock_timestamp()) AS now,
           current_database() AS database, current_user AS role, recurring.version()
"""


class Session(Client):
    """A Client that also takes queries of the views. Their parameters are named, and `%(now)s` is always there."""

    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        super().__init__(conn)
        conn.execute(PREPARE.format(TIMEOUT_SECONDS))
        [self.context] = self._fetch(CONTEXT, {})
        self.now: datetime = self.context["now"]
        check_version(self.context["version"])

    def rows(self, query: str, /, **parameters: object) -> list[Row]:
        return self._fetch(query, {"now": self.now, **parameters})

    def row(self, query: str, /, **parameters: object) -> Row:
        [found] = self.rows(query, **parameters)
        return found

    def no_access(self) -> Row | None:
        """Health's warning that this role sees no owner's rows. An empty list then says nothing of what there is."""
        return next(iter(self.rows("SELECT * FROM recurring.problems('no_access')")), None)

    def of_each(self, jobs: Sequence[Row], query: str, /, **parameters: object) -> dict[int, list[Row]]:
        """The query's rows by job_id. It finds the jobs in `j (job_id, name, owner)`."""
        given = "unnest(%(job_id)s::bigint[], %(name)s::text[], %(owner)s::name[])"
        columns = {column: [job[column] for job in jobs] for column in ("job_id", "name", "owner")}
        found: dict[int, list[Row]] = {job["job_id"]: [] for job in jobs}
        for row in self.rows(
            f"WITH j (job_id, name, owner) AS (SELECT * FROM {given}) {query}", **columns, **parameters
        ):
            found[row["job_id"]].append(row)
        return found

    def _fetch(self, query: str, parameters: Row) -> list[Row]:
        # Binary results do not depend on the role's DateStyle or IntervalStyle.
        with refusals(), self.conn.cursor(binary=True) as cursor:
            cursor.execute(query, parameters)
            names = [column.name for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor]


class Database:
    def __init__(self, dsn: str | None) -> None:
        self._dsn = dsn
        self._free = threading.Semaphore(MAX_CONNECTIONS)

    @contextmanager
    def session(self, *, writing: bool) -> Iterator[Session]:
        """A reader sees one snapshot, so that the numbers on a page agree."""
        if not self._free.acquire(timeout=TIMEOUT_SECONDS):
            raise RequestError(503, TOO_SLOW, "All of the dashboard's connections are in use.")
        try:
            with refusals(), connect(self._dsn, autocommit=False, **KEEPALIVES) as conn:
                levels = psycopg.IsolationLevel
                conn.isolation_level = levels.READ_COMMITTED if writing else levels.REPEATABLE_READ
                conn.read_only = None if writing else True
                yield Session(conn)
        except RequestError:
            raise
        except errors.ConnectionFailed as error:
            raise RequestError(503, UNREACHABLE, error.message) from error
        except errors.RecurringError as error:
            raise RequestError(STATUS_OF.get(type(error), 503), error.message, error.hint) from error
        except psycopg.Error as error:
            raise RequestError(503, _failure(error), error.diag.message_primary or str(error)) from error
        finally:
            self._free.release()


def _failure(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.QueryCanceled):
        return TOO_SLOW
    lost = error.sqlstate is None or error.sqlstate.startswith(("08", "57"))
    return UNREACHABLE if lost else "The database could not answer"
