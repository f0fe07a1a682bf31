"""The handlers and jobs that an agent was given, from all of its files and apps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from psycopg import IsolationLevel

from pg_recurring.base.connection import connect
from pg_recurring.base.errors import ConfigError
from pg_recurring.config import apply_config
from pg_recurring.config.model import ANY_HANDLER, Config, Handler

# An agent that is frozen or cut off half way must not keep the jobs locked.
_APPLYING = """
    SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL tcp_user_timeout = '1min';
    SET LOCAL statement_timeout = 0; SET LOCAL search_path = pg_catalog, pg_temp"""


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

    def handler(self, name: str) -> Handler:
        return self._handlers.get(name) or self._handlers[ANY_HANDLER]

    @property
    def has_jobs(self) -> bool:
        return any(config.jobs is not None or config.calendars for config in self.configs)

    def apply(self, dsn: str) -> str:
        """Blocks. Applies every configuration or none, and says what that changed."""
        with connect(dsn) as conn:
            conn.isolation_level, conn.read_only = IsolationLevel.READ_COMMITTED, False
            with conn.transaction():
                conn.execute(_APPLYING)
                actions = Counter(action for config in self.configs for _, action in apply_config(conn, config))
        return ", ".join(f"{count} {action}" for action, count in sorted(actions.items())) or "none"
