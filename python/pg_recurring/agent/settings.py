"""What an operator can set, and the times that follow from the lease."""

from __future__ import annotations

from dataclasses import dataclass

from pg_recurring.base.errors import RecurringError

DAY = 86_400
POLL, POLL_OF_ALL_DATABASES = 5, 30
_RANGES = {
    "concurrency": (1, 1000, ""),
    "poll": (0.01, 60, " seconds"),
    "lease": (1, DAY, " seconds"),
    "stop_timeout": (0, DAY, " seconds"),
    "worker_start_timeout": (0.1, DAY, " seconds"),
    "worker_memory": (1, 10_000_000, " MB"),
    "worker_connections": (1, 1000, ""),
}


@dataclass(frozen=True)
class Settings:
    """Times are in seconds."""

    queues: tuple[str, ...] = ()
    """Empty: every queue."""
    concurrency: int = 8
    poll: float = POLL
    lease: float = 120
    stop_timeout: float = 20
    once: bool = False
    apply: bool = True
    roles: tuple[str, ...] = ()
    """Each database is served as each of these. Empty: as the role that the login leads to."""
    trust_roles: bool = False
    """A job may gain what the login has, unless that is a superuser."""
    all_databases: bool = False
    """Each connection string stands for all databases of its server. An idle one is visited every `poll`."""
    forward_output: bool = False
    worker_start_timeout: float = 60
    worker_memory: int = 512
    """In megabytes."""
    worker_connections: int = 5
    """For the attempts that share one worker."""
    wait_until_ready: bool = False
    """A database that needs an upgrade or a repair is waited for at start, like a server that is down."""

    def __post_init__(self) -> None:
        for name, (least, most, unit) in _RANGES.items():
            if not least <= (given := getattr(self, name)) <= most:
                raise RecurringError(f"{name.replace('_', '-')} must be from {least} to {most}{unit}, not {given:g}")

    @property
    def kill_delay(self) -> float:
        """From asking work to stop (SIGTERM, a cancel request) to forcing it."""
        return min(5, self.lease / 8)

    @property
    def working_time(self) -> float:
        """How long work may go on after its lease was asked for. It leaves time to ask it to stop, and to force it."""
        return self.lease - 2 * self.kill_delay

    @property
    def heartbeat(self) -> float:
        """A heartbeat also brings word of cancelled runs, so it is as frequent as polling."""
        return min(POLL if self.all_databases else self.poll, self.poll, self.lease / 4)

    @property
    def check_in(self) -> float:
        """How often the agent tells the database that it is alive."""
        return max(self.heartbeat, min(10, self.lease / 4))

    @property
    def late_after(self) -> float:
        """How long after a check-in the agent counts as late: one interval, and time for a slow call."""
        return 1.5 * max(self.check_in, self.poll if self.all_databases else 0) + 1

    @property
    def patience(self) -> float:
        """The longest that a call of the worker protocol may take."""
        return max(5, self.lease / 4)
