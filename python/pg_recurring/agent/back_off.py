"""What a loop does when it cannot work in its database: wait and try again, or give up."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

from pg_recurring.agent.db.connection import LOST_TOUCH, Disconnected, QueryError
from pg_recurring.agent.db.target import Rejected
from pg_recurring.agent.log import Log, with_hint
from pg_recurring.agent.settings import Settings
from pg_recurring.base.errors import ConnectionFailed, RecurringError, Refused
from pg_recurring.install import UpgradeNeeded

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_REPEAT_AFTER = 60
# As after a restore that is half done, or the renaming of a role.
_NOT_READY = "55000"


class BackOff:
    """`all_stuck` says whether each of the agent's databases is `stuck`. Only then does the agent end."""

    def __init__(self, settings: Settings, log: Log, all_stuck: Callable[[], bool]) -> None:
        self._settings = settings
        self._log = log
        self._all_stuck = all_stuck
        self._pause = _FIRST_PAUSE
        self._last_logged = ("", 0.0)
        self.has_served = False
        self.stuck = False
        """It has never served, for a reason that someone must put right, such as a wrong password."""

    def connected(self) -> None:
        self.has_served, self.stuck = True, False

    def reset(self) -> None:
        """The loop has got through all that it had to do."""
        self._pause, self._last_logged = _FIRST_PAUSE, ("", 0.0)

    def pause_after(self, error: Exception, *, outcomes_wait: bool) -> float:
        """Seconds until the next try. Raises RecurringError if there should be none."""
        # Once it has served, a changed password or a half-done upgrade is logged and waited out.
        self.stuck = not (self.has_served or self._passes_by_itself(error))
        # With --once the next agent starts soon, so this one tries again only for the sake of work in hand.
        once_gives_up = self._settings.once and not (outcomes_wait or isinstance(error, Disconnected))
        if once_gives_up or (self.stuck and self._all_stuck()):
            raise _as_ours(error)
        self.report(error)
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE, self._settings.heartbeat)
        return _LONGEST_PAUSE if self.stuck else pause * random.uniform(0.5, 1)

    def report(self, error: Exception) -> None:
        """Logs a problem that lasts once a minute."""
        if isinstance(error, Disconnected):
            problem = f"lost the connection: {error}"
        else:
            # A server that is away needs no hint on how to name a database.
            away = isinstance(error, ConnectionFailed) and not isinstance(error, Rejected)
            problem = str(error) if away else with_hint(_as_ours(error))
        now = time.monotonic()
        if problem != self._last_logged[0] or now > self._last_logged[1] + _REPEAT_AFTER:
            self._last_logged = (problem, now)
            (self._log.error if self.stuck else self._log.warning)(f"{problem}; trying again")

    def _passes_by_itself(self, error: Exception) -> bool:
        if isinstance(error, UpgradeNeeded) or (
            isinstance(error, QueryError | Refused) and error.sqlstate == _NOT_READY
        ):
            return self._settings.wait_until_ready
        if isinstance(error, QueryError):
            return error.passing
        return isinstance(error, LOST_TOUCH) and not isinstance(error, Rejected)


def _as_ours(error: Exception) -> RecurringError:
    if isinstance(error, RecurringError):
        return error
    return RecurringError(str(error), error.remarks.get("HINT") if isinstance(error, QueryError) else None)
