"""Commands that work on several databases: those of each --dsn, or with --all-databases all of each server's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import click
import psycopg

from pg_recurring.base.connection import connect, describe_dsn, resolve_dsn
from pg_recurring.base.databases import USABLE_DATABASES, dsn_for, maintenance_dsn
from pg_recurring.base.errors import NotInstalled, RecurringError
from pg_recurring.cli import terminal
from pg_recurring.cli.failures import explain

Command = TypeVar("Command", bound=Callable[..., Any])
Result = TypeVar("Result")


def databases_options(command: Command) -> Command:
    """Passes `dsns` and `all_databases`, for `Databases`."""
    command = click.option(
        "--all-databases", is_flag=True, help="Each database of the server that the login may use, but no template."
    )(command)
    return click.option(
        "--dsn",
        "dsns",
        metavar="DSN",
        multiple=True,
        help="A database: a connection string or URL. Repeatable. "
        "Default: PG_RECURRING_DSN, then libpq's PG* variables.",
    )(command)


@dataclass(frozen=True)
class Done:
    """What a command has done in one database."""

    lines: list[str]
    as_json: dict[str, object] = field(default_factory=dict)


class Databases:
    def __init__(self, dsns: Sequence[str], all_databases: bool) -> None:
        self.several = all_databases or len(dsns) > 1
        self._all = all_databases
        self.found: dict[str, str | RecurringError | psycopg.Error] = {}
        """By the name to show: a connection string, or why there is none."""
        for place, given in enumerate(dict.fromkeys(dsns) or [None], 1):
            name = f"database {place}"  # until its connection string has been read
            try:
                dsn = resolve_dsn(given)
                name = describe_dsn(dsn)
                if all_databases:
                    for database in _list_databases(dsn):
                        its_dsn = dsn_for(dsn, database)
                        self._add(describe_dsn(its_dsn) if len(dsns) > 1 else database, its_dsn)
                else:
                    self._add(name, dsn)
            except (RecurringError, psycopg.Error) as error:
                self._add(name, error)

    @property
    def reachable(self) -> list[str]:
        """The names of those that are to be tried."""
        return [name for name, found in self.found.items() if isinstance(found, str)]

    def _add(self, name: str, found: str | RecurringError | psycopg.Error) -> None:
        """Two connection strings may differ only in what is not shown."""
        if self.found.setdefault(name, found) != found:
            self.found[f"{name} ({len(self.found) + 1})"] = found

    def visit(self, work: Callable[[str], Result]) -> Iterator[tuple[str, Result | None]]:
        """Each database's name with its result, or with None after a failure, which has been explained.

        --all-databases passes over those that lack pg_recurring. It is a failure if all of them do.
        """
        visited = False
        for name, found in self.found.items():
            result = None
            try:
                if not isinstance(found, str):
                    raise found
                result = work(found)
            except (RecurringError, psycopg.Error) as error:
                if self._all and isinstance(error, NotInstalled):
                    continue
                explain(error, name if self.several else None)
            visited = True
            yield name, result
        if not visited:
            explain(RecurringError("no database that the login may use has pg_recurring", "Run pg-recurring install."))
            yield "all databases", None

    def run(self, work: Callable[[str], Done], *, as_json: bool = False) -> None:
        """Print what `work` has done in each database. Exits with 1 if it has failed in any."""
        results = []
        for name, done in self.visit(work):
            results.append((name, done))
            lines = done.lines if done else ["Failed."] if self.several else []
            for line in () if as_json else lines:
                terminal.say(f"{name}: {line}" if self.several else line)
        if as_json and self.several:
            each = [{"database": name, "ok": bool(done), **(done.as_json if done else {})} for name, done in results]
            terminal.print_json({"databases": each})
        elif as_json and (only := results[0][1]):
            terminal.print_json(only.as_json)
        if not all(done for _, done in results):
            raise click.exceptions.Exit(1)


def _list_databases(dsn: str) -> list[str]:
    with connect(maintenance_dsn(dsn)) as conn:
        return [name for (name,) in conn.execute(USABLE_DATABASES)]
