"""Making the database agree with a Config, and asking it what it would refuse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from pg_recurring.base import jsontext
from pg_recurring.base.errors import ConfigError, NotAllowed, NotInstalled, Problem, Refused
from pg_recurring.base.options import QUEUE_OPTIONS
from pg_recurring.base.refusals import refusals
from pg_recurring.config.model import Config

Connection = psycopg.Connection[Any]

_OF_OTHER_SOURCES = "SELECT name FROM recurring.jobs WHERE owner = current_user AND source IS DISTINCT FROM %s"
_ADOPT_HINT = "Use another name, or take it over: pg-recurring apply --adopt."


def apply_config(conn: Connection, config: Config, dry_run: bool = False) -> list[tuple[str, str]]:
    """Apply the calendars, the queues and the jobs, all or nothing; returns (name, action) for each job.

    What the database refuses is a ConfigError with every mistake and its line. A lost connection or a deadlock stays
    a psycopg.OperationalError.
    """
    if not config.has_definitions:
        return []
    with conn.transaction(force_rollback=dry_run):
        _set_calendars_and_queues(conn, config)
        if config.jobs is None:
            return []
        try:
            with conn.transaction():
                return _ask(conn, "SELECT name, action FROM recurring.apply(%s, %s)", _arguments(config))
        except (NotInstalled, NotAllowed):
            raise
        except Refused as error:
            # apply stops at the first mistake.
            first = _problem(config, error.job, error.field, error.message, error.hint)
            raise ConfigError(_job_problems(conn, config) or [first]) from error


def database_problems(conn: Connection, configs: Sequence[Config]) -> list[Problem]:
    """Everything that applying these, in order, would be refused for. Changes nothing."""
    problems: list[Problem] = []
    with conn.transaction(force_rollback=True):
        for config in configs:
            try:
                _set_calendars_and_queues(conn, config)
                found = _job_problems(conn, config)
                # A later document may name this one's jobs, or take a name that this one gives up.
                if not found and not config.incomplete and config is not configs[-1]:
                    apply_config(conn, config)
            except ConfigError as error:
                found = error.problems
            problems += found
    return problems


def _ask(conn: Connection, query: str, parameters: Sequence[object]) -> list[Any]:
    with refusals(), psycopg.Cursor(conn, row_factory=tuple_row) as cursor:
        return cursor.execute(query, parameters).fetchall()


def _arguments(config: Config) -> tuple[str | None, str]:
    return config.source, jsontext.dumps(config.jobs)


def _set_calendars_and_queues(conn: Connection, config: Config) -> None:
    calls: list[tuple[str, str, str, Sequence[object]]] = [
        ("calendar", name, "SELECT recurring.set_calendar(%s, %s::date[])", [dates])
        for name, dates in config.calendars.items()
    ]
    # In the order of their names, so that two files that set the same queues cannot deadlock.
    calls += [("queue", name, *_set_queue(queue)) for name, queue in sorted(config.queues.items())]
    problems = []
    for noun, name, query, arguments in calls:
        try:
            with conn.transaction():
                _ask(conn, query, (name, *arguments))
        except (NotInstalled, NotAllowed):
            raise
        except Refused as error:
            path = (f"{noun}s", name, error.field or "")
            problems.append(config.problem(path, f'{noun} "{name}": {error.message}', error.hint))
    if problems:
        raise ConfigError(problems)


def _set_queue(queue: Mapping[str, Any]) -> tuple[str, list[object]]:
    """The query and its arguments after the name. A file states a queue's limits in full: none stays from before."""
    given = {"per": QUEUE_OPTIONS["per"].default, **queue} if "max_rate" in queue else queue
    listed = ", ".join(
        f"{key} => recurring.duration(%s, '{key}')"
        if option.kind == "interval" and key in given
        else f"{key} => %s::{option.kind}"
        for key, option in QUEUE_OPTIONS.items()
    )
    return f"SELECT recurring.set_queue(%s, {listed})", [given.get(key) for key in QUEUE_OPTIONS]


def _job_problems(conn: Connection, config: Config) -> list[Problem]:
    if config.jobs is None:
        return []
    try:
        with conn.transaction():
            found = _ask(
                conn, "SELECT name, field, message, hint FROM recurring.check_jobs(%s, %s)", _arguments(config)
            )
    except (NotInstalled, NotAllowed):
        raise
    except Refused as error:
        found = [(error.job, error.field, error.message, error.hint)]
    foreign = {name for (name,) in _ask(conn, _OF_OTHER_SOURCES, (config.source,))} if found else set()
    return [
        _problem(config, name, field, message, _ADOPT_HINT if field == "name" and name in foreign else hint)
        for name, field, message, hint in found
        # A key that could not be read has been reported; that it is now missing is no news.
        if name not in config.incomplete or field in config.jobs[name]
    ]


def _problem(config: Config, name: str | None, field: str | None, message: str, hint: str | None) -> Problem:
    if not name:
        return config.problem(("source",) if field == "source" else ("jobs",), message, hint)
    return config.problem(("jobs", name, field or ""), f'job "{name}": {message}', hint)
