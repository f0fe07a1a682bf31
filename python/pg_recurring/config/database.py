"""Making the database agree with a Config, and asking it what it would refuse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from pg_recurring.base import jsontext
from pg_recurring.base.errors import ConfigError, InvalidValue, NotAllowed, NotInstalled, Problem, Refused
from pg_recurring.base.options import QUEUE_OPTIONS
from pg_recurring.base.refusals import refusals
from pg_recurring.config.model import Config

Connection = psycopg.Connection[Any]

_SOURCES = "SELECT name, source FROM recurring.jobs WHERE owner = current_user"
_TIMEOUT_IN_RANGE = "SELECT recurring.duration(%s, 'timeout') BETWEEN '1 millisecond' AND '100 years'"
_ADOPT_HINT = "Use another name, or take it over: pg-recurring apply --adopt."


def apply_configs(conn: Connection, configs: Sequence[Config]) -> list[list[tuple[str, str]]]:
    """Apply the calendars, the queues and the jobs as one change. Returns (name, action) for the jobs of each.

    What the database refuses is a ConfigError with every mistake and its line. A lost connection or a deadlock stays
    a psycopg.OperationalError.
    """
    if not any(config.has_definitions for config in configs):
        return [[] for _ in configs]
    with conn.transaction():
        for config in configs:
            _set_calendars_and_queues(conn, config)
        try:
            with conn.transaction():
                _set_queue_pauses(conn, configs)
                done = _ask(conn, "SELECT source, name, action FROM recurring.apply_sources(%s)", [_sources(configs)])
        except (NotInstalled, NotAllowed):
            raise
        except Refused as error:
            # apply_sources stops at the first mistake.
            raise ConfigError(_job_problems(conn, configs) or [_first_problem(configs, error)]) from error
    return [[(name, action) for source, name, action in done if _is_of(config, source, name)] for config in configs]


def database_problems(conn: Connection, configs: Sequence[Config]) -> list[Problem]:
    """Everything that applying these would be refused for. Changes nothing."""
    problems: list[Problem] = []
    usable = []
    with conn.transaction(force_rollback=True):
        for config in configs:
            try:
                _set_calendars_and_queues(conn, config)
            except ConfigError as error:
                problems += error.problems
            else:
                usable.append(config)
        return problems + _job_problems(conn, usable)


def timeout_problems(conn: Connection, config: Config) -> list[Problem]:
    """Each claim sends the handlers' timeouts, and one that could not be read would fail it."""
    timeouts = {
        str(each.options["timeout"]): name for name, each in config.handlers.items() if "timeout" in each.options
    }
    problems = []
    for timeout, name in timeouts.items():
        try:
            with conn.transaction():
                [(is_in_range,)] = _ask(conn, _TIMEOUT_IN_RANGE, [timeout])
            if not is_in_range:
                raise InvalidValue(f'timeout "{timeout}" must be from 1 millisecond to 100 years')
        except InvalidValue as error:
            problems.append(config.problem(("handlers", name), f'handler "{name}": {error.message}', error.hint))
    return problems


def _ask(conn: Connection, query: str, parameters: Sequence[object]) -> list[Any]:
    with refusals(), psycopg.Cursor(conn, row_factory=tuple_row) as cursor:
        return cursor.execute(query, parameters).fetchall()


def _sources(configs: Sequence[Config]) -> str:
    sources: dict[str, dict[str, Any]] = {}
    for config in configs:
        if config.jobs is not None:
            sources.setdefault(config.source or "", {}).update(config.jobs)
    return jsontext.dumps(sources)


def _is_of(config: Config, source: str | None, name: str) -> bool:
    """Several configurations may have no source."""
    return config.jobs is not None and config.source == source and (source is not None or name in config.jobs)


def _set_calendars_and_queues(conn: Connection, config: Config) -> None:
    calls: list[tuple[str, str, str, Sequence[object]]] = [
        ("calendar", name, "SELECT recurring.set_calendar(%s, %s::date[])", [dates])
        for name, dates in config.calendars.items()
    ]
    # In the order of their names, so that two files that set the same queues cannot deadlock.
    calls += [
        ("queue", name, *_set_queue({**queue, "paused": None} if config.source else queue))
        for name, queue in sorted(config.queues.items())
    ]
    problems = timeout_problems(conn, config)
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


def _set_queue_pauses(conn: Connection, configs: Sequence[Config]) -> None:
    """A source's pauses are set apart from the limits, so that they end when it no longer declares them."""
    pauses: dict[str, dict[str, bool]] = {}
    for config in configs:
        if config.source and config.has_definitions:
            given = {name: queue["paused"] for name, queue in config.queues.items() if queue.get("paused") is not None}
            pauses.setdefault(config.source, {}).update(given)
    for source, declared in pauses.items():
        _ask(conn, "SELECT recurring.apply_queue_pauses(%s, %s)", (source, jsontext.dumps(declared)))


def _job_problems(conn: Connection, configs: Sequence[Config]) -> list[Problem]:
    query = "SELECT source, name, field, message, hint FROM recurring.check_sources(%s)"
    try:
        with conn.transaction():
            found = _ask(conn, query, [_sources(configs)])
    except (NotInstalled, NotAllowed):
        raise
    except Refused as error:
        return [_first_problem(configs, error)]
    stored = dict(_ask(conn, _SOURCES, ())) if found else {}
    foreign = {(source, name) for source, name, *_ in found if stored.get(name, source) != source}
    return [
        _problem(config, name, field, message, _ADOPT_HINT if field == "name" and (source, name) in foreign else hint)
        for config in configs
        for source, name, field, message, hint in found
        if _is_of(config, source, name)
        # A key that could not be read has been reported; that it is now missing is no news.
        if name not in config.incomplete or field in (config.jobs or {})[name]
    ]


def _first_problem(configs: Sequence[Config], error: Refused) -> Problem:
    config = next((config for config in configs if error.job in (config.jobs or ())), configs[0])
    return _problem(config, error.job, error.field, error.message, error.hint)


def _problem(config: Config, name: str | None, field: str | None, message: str, hint: str | None) -> Problem:
    if not name:
        return config.problem(("source",) if field == "source" else ("jobs",), message, hint)
    return config.problem(("jobs", name, field or ""), f'job "{name}": {message}', hint)
