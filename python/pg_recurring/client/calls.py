"""Sending one call on a connection that belongs to someone else, whatever they have set on it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from datetime import date, datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID

import psycopg
from psycopg.rows import tuple_row
from psycopg.types.json import Json, Jsonb, set_json_loads

from pg_recurring.base import jsontext
from pg_recurring.base.errors import InvalidValue
from pg_recurring.base.refusals import refusals

Row = TypeVar("Row")
Interval = timedelta | str
"""A timedelta, or text such as "2 hours"."""
JsonLoads = Callable[[str | bytes], Any]


def _json_default(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def as_json(field: str, value: Any) -> str | None:
    """None is SQL's NULL; psycopg's Jsonb(None) is JSON's null."""
    if value is None:
        return None
    try:
        return jsontext.dumps(value.obj if isinstance(value, Json | Jsonb) else value, _json_default)
    except (TypeError, ValueError) as error:
        raise _invalid(field, f"{field} cannot be written as JSON: {error}") from error


def schedule_text(schedule: str | Mapping[str, Any] | None) -> str | None:
    return as_json("schedule", schedule) if isinstance(schedule, Mapping) else schedule


def _invalid(field: str, message: str, hint: str | None = None) -> InvalidValue:
    error = InvalidValue(message, hint)
    error.field = field
    return error


def _parameter(field: str, value: object) -> object:
    if isinstance(value, datetime) and value.tzinfo is None:
        # The server would read it in the connection's zone.
        raise _invalid(field, f"{field} has no time zone: {value}", "Give an aware datetime.")
    # As text, a number takes the argument's type, and one that is too large is refused as such.
    return str(value) if type(value) is int else value


def _columns(row_type: Any) -> str:
    return ", ".join(f'"{field.name}"' for field in fields(row_type))


class Calls:
    """Never begins, commits or rolls back. Function, view and column names come from this package alone."""

    def __init__(self, conn: psycopg.Connection[Any], *, json_loads: JsonLoads = json.loads) -> None:
        self.conn = conn
        self._json_loads = json_loads

    @contextmanager
    def _cursor(self, json_loads: JsonLoads | None = None) -> Iterator[psycopg.Cursor[tuple[Any, ...]]]:
        # Not conn.cursor(): the connection's own cursor and row factories may be of any kind.
        with refusals(), psycopg.Cursor(self.conn, row_factory=tuple_row) as cursor:
            # Binary results do not depend on DateStyle or IntervalStyle.
            cursor.format = psycopg.pq.Format.BINARY
            set_json_loads(json_loads or self._json_loads, cursor)
            yield cursor

    @staticmethod
    def _call(function: str, arguments: Mapping[str, object]) -> tuple[str, list[object]]:
        """An argument that is None is left out, so that each default is stated once, in SQL."""
        given = {name: _parameter(name, value) for name, value in arguments.items() if value is not None}
        listed = ", ".join(f'"{name}" => %s' for name in given)
        return f"recurring.{function}({listed})", list(given.values())

    def _values(self, function: str, /, **arguments: object) -> list[Any]:
        call, parameters = self._call(function, arguments)
        with self._cursor() as cursor:
            return [value for (value,) in cursor.execute(f"SELECT {call}", parameters)]

    def _send(self, statement: str, parameters: Sequence[object]) -> None:
        """For statements that run users' SQL, whose errors are not ours to name."""
        with psycopg.Cursor(self.conn) as cursor:
            cursor.execute(statement, parameters)

    def _value(self, function: str, /, **arguments: object) -> Any:
        return self._values(function, **arguments)[0]

    def _rows(self, row_type: type[Row], function: str, /, **arguments: object) -> list[Row]:
        call, parameters = self._call(function, arguments)
        return self._select(row_type, call, parameters)

    def _select(self, row_type: type[Row], source: str, parameters: Sequence[object]) -> list[Row]:
        with self._cursor() as cursor:
            return [row_type(*row) for row in cursor.execute(f"SELECT {_columns(row_type)} FROM {source}", parameters)]

    def _view(
        self,
        row_type: type[Row],
        view: str,
        conditions: Mapping[str, object],
        order: str,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Row]:
        """`conditions` maps SQL to its parameter, or a tuple of them. Those whose value is None are left out."""
        given = {text: _parameter(text.split()[0], value) for text, value in conditions.items() if value is not None}
        source = f"recurring.{view} WHERE {' AND '.join(given) or 'true'} ORDER BY {order} LIMIT %s OFFSET %s"
        parameters = [one for value in given.values() for one in (value if isinstance(value, tuple) else [value])]
        return self._select(row_type, source, [*parameters, limit, offset])
