"""Building a call as SQL, with the way to read its answer. Function, view and column names come from this package."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, TypeVar, get_type_hints

from pg_recurring.client.values import JsonLoads, Reader, as_text, reader_of, type_of

T = TypeVar("T")
U = TypeVar("U")
Rows = Sequence[Sequence[Any]]

NULL: Any = object()
"""An argument that is sent as NULL, whereas None leaves the argument out."""


@dataclass(frozen=True)
class Statement(Generic[T]):
    sql: str
    """It has a %s for each parameter, and no other percent sign."""
    parameters: Sequence[str | None]
    read: Callable[[Rows, JsonLoads], T]
    reads_view: bool = False
    runs_jobs: bool = False
    """It runs users' SQL, whose errors are not ours to name, and which may need to control the transaction."""

    def then(self, convert: Callable[[T], U]) -> Statement[U]:
        def read(rows: Rows, json_loads: JsonLoads) -> U:
            return convert(self.read(rows, json_loads))

        return Statement(self.sql, self.parameters, read, self.reads_view, self.runs_jobs)


@dataclass(frozen=True)
class Source:
    """A function's call, or a view with its conditions. Each method names the form of the result."""

    sql: str
    parameters: Sequence[str | None] = ()
    is_view: bool = False

    def nothing(self) -> Statement[None]:
        return Statement(f"SELECT {self.sql}", self.parameters, lambda rows, json_loads: None)

    def running_jobs(self, verb: str) -> Statement[None]:
        return replace(self.nothing(), sql=f"{verb} {self.sql}", runs_jobs=True)

    def value(self, kind: type[T]) -> Statement[T]:
        return self.values(kind).then(lambda values: values[0])

    def optional(self, kind: type[T]) -> Statement[T | None]:
        return self.values(kind).then(lambda values: values[0])

    def json(self) -> Statement[Any]:
        return self.values(Any).then(lambda values: values[0])

    def values(self, kind: Any) -> Statement[list[Any]]:
        return self._select({"value": reader_of(kind)}, f"{self.sql} AS value", lambda value: value)

    def rows(self, row_type: type[T]) -> Statement[list[T]]:
        return self._select(_readers(row_type), self.sql, row_type)  # type: ignore[arg-type]

    def _select(self, readers: Mapping[str, Reader], source: str, make: Callable[..., T]) -> Statement[list[T]]:
        # The columns get new names, so that ORDER BY means the stored values and not their text.
        columns = (reader.sql.format(f'"{name}"') + f' AS "{name} as text"' for name, reader in readers.items())

        def read(rows: Rows, json_loads: JsonLoads) -> list[T]:
            parsers = [reader.parse or json_loads for reader in readers.values()]
            return [
                make(*[None if text is None else parse(text) for parse, text in zip(parsers, row, strict=True)])
                for row in rows
            ]

        return Statement(f"SELECT {', '.join(columns)} FROM {source}", self.parameters, read, self.is_view)


@cache
def _readers(row_type: type) -> dict[str, Reader]:
    return {name: reader_of(hint) for name, hint in get_type_hints(row_type).items()}


def function(function_name: str, /, **arguments: object) -> Source:
    """An argument that is None is left out, so that each default is stated once, in SQL."""
    given = {name: _argument(function_name, name, value) for name, value in arguments.items() if value is not None}
    listed = ", ".join(f'"{name}" => {each.sql}' for name, each in given.items())
    return Source(f"recurring.{function_name}({listed})", [one for each in given.values() for one in each.parameters])


def _argument(function_name: str, name: str, value: object) -> Source:
    if isinstance(value, Source):
        return value
    sql_type = type_of(function_name, name, value)
    return Source(f"%s::{sql_type}", [None if value is NULL else as_text(name, value, sql_type)])


def view(
    name: str, conditions: Mapping[str, object], order: str | None, limit: int | None = None, offset: int = 0
) -> Source:
    """`conditions` maps SQL to its parameter, or a tuple of them. Those whose value is None are left out."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    parameters = [
        as_text(sql.split()[0], one, "text[]" if isinstance(one, list) else "text")
        for sql, value in given.items()
        for one in (value if isinstance(value, tuple) else [value])
    ]
    ordered = f"ORDER BY {order} " if order else ""
    return Source(
        f"recurring.{name} WHERE {' AND '.join(given) or 'true'} {ordered}LIMIT %s::bigint OFFSET %s::bigint",
        [*parameters, None if limit is None else str(limit), str(offset)],
        is_view=True,
    )
