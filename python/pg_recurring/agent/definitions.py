"""The handlers and jobs that an agent was given, from all of its files and apps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from psycopg import Connection, IsolationLevel
from psycopg.errors import Diagnostic

from pg_recurring.base import jsontext
from pg_recurring.base.connection import connect
from pg_recurring.base.errors import ConfigError
from pg_recurring.base.refusals import refusals
from pg_recurring.base.text import visible
from pg_recurring.config.database import apply_configs, timeout_problems
from pg_recurring.config.model import ANY_HANDLER, Config, Handler

# An agent that is frozen or cut off half way must not keep the jobs locked. Agents that start together wait their turn.
_BEFORE_OFFER = """
    SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL tcp_user_timeout = '1min';
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '3s'; SET LOCAL search_path = pg_catalog, pg_temp"""
# While an apply waits for one job, the jobs that it has changed so far cannot run. So it gives up, and is tried again.
_BEFORE_APPLY = "SET LOCAL lock_timeout = '300ms'"


@dataclass
class Applied:
    changes: Counter[str] = field(default_factory=Counter)
    """How many jobs were created, updated, removed and so on."""
    passed_over: list[str] = field(default_factory=list)
    """The sources that were not applied, because a live agent has a newer version."""
    warnings: list[str] = field(default_factory=list)
    """What the database said of jobs that it accepted, such as a join whose schedules never meet."""

    def note(self, notice: Diagnostic) -> None:
        warning = f"{notice.message_primary}" + (f" (hint: {notice.message_hint})" if notice.message_hint else "")
        if notice.severity_nonlocalized == "WARNING" and warning not in self.warnings:
            self.warnings.append(warning)

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {action}" for action, count in sorted(self.changes.items())) or "none"


class Definitions:
    def __init__(self, configs: Sequence[Config] = ()) -> None:
        """Raises ConfigError if the configurations contradict each other."""
        self.configs = configs
        self._handlers: dict[str, Handler] = {}
        sources: dict[str | None, Config] = {}
        for config in configs:
            for name, handler in config.handlers.items():
                if self._handlers.setdefault(name, handler) != handler:
                    origin = next(other.origin for other in configs if name in other.handlers)
                    message = f'handler "{name}" is defined differently in {origin}'
                    raise ConfigError([config.problem(("handlers", name), message)])
            if config.jobs is not None and (first := sources.setdefault(config.source, config)) is not config:
                message = f'source "{config.source}" is also that of {first.origin}'
                raise ConfigError([config.problem(("source",), message, "Each would remove the other's jobs.")])
        self.handler_names = None if ANY_HANDLER in self._handlers else sorted(self._handlers)
        """None: any."""
        options = {name: handler.options for name, handler in self._handlers.items() if handler.options}
        self.handler_options = jsontext.dumps(options) if options else None
        """The argument of that name of `recurring.claim`."""

    def handler(self, name: str) -> Handler:
        return self._handlers.get(name) or self._handlers[ANY_HANDLER]

    def handlers_shared_with(self, other: Definitions) -> list[str]:
        same = [name for name, handler in self._handlers.items() if other._handlers.get(name) == handler]
        return sorted(name for name in same if name != ANY_HANDLER)

    @property
    def has_jobs(self) -> bool:
        return any(config.has_definitions for config in self.configs)

    def check_timeouts(self, dsn: str) -> None:
        """Blocks. Raises ConfigError. An apply checks them too, but an agent may apply none or some of its sources."""
        with connect(dsn) as conn:
            if problems := [each for config in self.configs for each in timeout_problems(conn, config)]:
                raise ConfigError(problems)

    def offer(self, dsn: str, agent: str, check_in: str, *, taking_over: bool) -> Applied:
        """Blocks. Applies the sources that `recurring.offer` grants, all or nothing.

        The agent checks in with the same commit, so its version is never in force without it. `taking_over` asks only
        for the sources whose newer versions have no live agent any more. What is refused is noted for `health`.
        """
        with connect(dsn) as conn:
            conn.isolation_level, conn.read_only = IsolationLevel.READ_COMMITTED, False
            try:
                return self._apply_granted(conn, agent, check_in, taking_over=taking_over)
            except ConfigError as error:
                conn.execute("SELECT recurring.offer_failed(%s, %s, %s)", (agent, visible(str(error)), taking_over))
                raise

    def _apply_granted(self, conn: Connection[Any], agent: str, check_in: str, *, taking_over: bool) -> Applied:
        sources = self._sources()
        with conn.transaction():
            conn.execute(_BEFORE_OFFER)
            granted = _offer(conn, agent, None if taking_over else jsontext.dumps(sources))
            conn.execute(_BEFORE_APPLY)
            if not taking_over:
                granted[None] = [[], []]  # A file without a source has no versions.
            applied = Applied(passed_over=sorted(source for source in sources if source not in granted))
            conn.add_notice_handler(applied.note)
            to_apply = [_keeping_pauses(one, *granted[one.source]) for one in self.configs if one.source in granted]
            applied.changes.update(action for actions in apply_configs(conn, to_apply) for _, action in actions)
            conn.execute(check_in)
        return applied

    def _sources(self) -> dict[str, dict[str, Any]]:
        """All that is applied under each source's name. A change in any of it makes a new version."""
        sources: dict[str, dict[str, Any]] = {}
        for config in self.configs:
            if config.source is not None and config.has_definitions:
                content = sources.setdefault(config.source, {"jobs": None, "calendars": {}, "queues": {}})
                content["calendars"] |= config.calendars
                content["queues"] |= config.queues
                if config.jobs is not None:
                    content["jobs"] = config.jobs
        return sources


def _offer(conn: Connection[Any], agent: str, sources: str | None) -> dict[str | None, list[list[str]]]:
    """The sources to apply, each with the jobs and the queues that are to stay paused."""
    query = "SELECT source, keep_paused, keep_paused_queues FROM recurring.offer(%s, %s)"
    with refusals():
        return {source: keep_paused for source, *keep_paused in conn.execute(query, (agent, sources))}


def _keeping_pauses(config: Config, jobs: list[str], queues: list[str]) -> Config:
    def without_paused(declared: dict[str, dict[str, Any]], names: list[str]) -> dict[str, dict[str, Any]]:
        return {
            name: {key: value for key, value in given.items() if key != "paused" or name not in names}
            for name, given in declared.items()
        }

    jobs_to_apply = config.jobs and without_paused(config.jobs, jobs)
    return replace(config, jobs=jobs_to_apply, queues=without_paused(config.queues, queues))
