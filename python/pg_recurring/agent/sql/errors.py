"""The text of a job's error, as `runs.error` keeps it."""

from __future__ import annotations

import re

from pg_recurring.agent.db.connection import QueryError
from pg_recurring.agent.output import storable

# The names of the last three come without their schema if that is in the job's search_path.
_OUR_FUNCTION = re.compile(r"PL/pgSQL.* (recurring\.\w+|_run_sql|_run_batch|execute_each)\(")
_FUNCTION = re.compile(r".{0,20}PL/pgSQL ")
_STATEMENT = re.compile(r'(SQL|PL/pgSQL) (statement|expression|assignment) "')


def describe(error: QueryError) -> str:
    """The message with its detail, its hint, and the part of its context that is in the job's own code."""
    remarks = dict(error.remarks)
    if context := _without_our_functions(remarks.pop("CONTEXT", "")):
        remarks["CONTEXT"] = context
    return storable(QueryError(error.sqlstate, error.message, remarks).in_full())


def _without_our_functions(context: str) -> str:
    """A context lists the innermost call first: for each function, the statement that it ran and then its own name."""
    kept: list[str] = []
    statement: list[str] = []
    for line in context.splitlines():
        if _STATEMENT.match(line) or (statement and not _FUNCTION.match(line)):
            statement.append(line)
            continue
        if not (_FUNCTION.match(line) and _OUR_FUNCTION.search(line)):
            kept += [*statement, line]
        statement = []
    return "\n".join(kept + statement)
