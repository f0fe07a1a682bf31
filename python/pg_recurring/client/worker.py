"""The worker protocol, and what a run can ask about itself."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from pg_recurring.client.calls import Calls, Interval
from pg_recurring.client.rows import Claim


def _names(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


class WorkerCalls(Calls):
    def tick(self, agent: str | None = None) -> int:
        """Recover lost runs and enqueue what is due; returns how many runs were enqueued."""
        return int(self._value("tick", agent=agent))

    def claim(
        self,
        agent: str,
        max_count: int = 1,
        *,
        queues: Iterable[str] | None = None,
        handlers: Iterable[str] | None = None,
        take_sql: bool = True,
        lease: Interval | None = None,
        spare: int = 0,
    ) -> list[Claim]:
        """Start attempts. None means any queue, or any handler."""
        return self._rows(
            Claim,
            "claim",
            agent=agent,
            max_count=max_count,
            queues=_names(queues),
            handlers=_names(handlers),
            take_sql=take_sql,
            lease=lease,
            spare=spare,
        )

    def heartbeat(self, agent: str, tokens: Iterable[UUID], lease: Interval | None = None) -> list[UUID]:
        """Extend those leases; returns the tokens whose work must stop."""
        return self._values("heartbeat", agent=agent, tokens=list(tokens), lease=lease)

    def complete(self, run_id: int, token: UUID, output: str | None = None) -> None:
        """End an attempt as a success. A stale token raises WrongState."""
        self._value("complete", run_id=run_id, token=token, output=output)

    def fail(
        self, run_id: int, token: UUID, error: str, output: str | None = None, error_code: str | None = None
    ) -> None:
        """End an attempt as a failure. `error_code` is the SQLSTATE, if there was one."""
        self._value("fail", run_id=run_id, token=token, error=error, output=output, error_code=error_code)

    def execute(self, run_id: int, token: UUID, *, clean_up: bool = False) -> None:
        """Run a transactional SQL attempt and complete it. The job's own error is raised as psycopg raises it."""
        call, parameters = self._call("execute", {"run_id": run_id, "token": token, "clean_up": clean_up})
        self._send(f"SELECT {call}", parameters)

    def execute_each(self, run_ids: Iterable[int], tokens: Iterable[UUID]) -> None:
        """Execute attempts in turn for a moment, with a commit for each. The connection must be in autocommit."""
        self._send("CALL recurring.execute_each(%s::bigint[], %s::uuid[])", [list(run_ids), list(tokens)])

    def add_output(self, run_id: int, token: UUID, output: str) -> None:
        """Put text in front of the output of an attempt that execute has completed."""
        self._value("add_output", run_id=run_id, token=token, output=output)

    def release(self, run_id: int, token: UUID, *, started: bool = True, output: str | None = None) -> None:
        """Hand an attempt back."""
        self._value("release", run_id=run_id, token=token, started=started, output=output)

    def register(
        self,
        agent: str,
        *,
        host: str | None = None,
        pid: int | None = None,
        queues: Iterable[str] | None = None,
        handlers: Iterable[str] | None = None,
        take_sql: bool = True,
        alive_for: Interval | None = None,
    ) -> None:
        """Say that an agent is alive, and what it takes."""
        self._value(
            "register",
            agent=agent,
            host=host,
            pid=pid,
            queues=_names(queues),
            handlers=_names(handlers),
            take_sql=take_sql,
            alive_for=alive_for,
        )

    def unregister(self, agent: str) -> None:
        """Say that an agent has stopped."""
        self._value("unregister", agent=agent)

    def next_wake(self, longest: Interval | None = None) -> timedelta:
        """How long until tick next has something to do."""
        wait: timedelta = self._value("next_wake", longest=longest)
        return wait

    def work(self, duration: Interval | None = None) -> None:
        """Tick, and run transactional SQL jobs, with no agent. It commits, so the connection must be in autocommit."""
        call, parameters = self._call("work", {"duration": duration})
        self._send(f"CALL {call}", parameters)

    def run_id(self) -> int | None:
        """The id of the run that this connection belongs to."""
        run_id: int | None = self._value("run_id")
        return run_id

    def args(self) -> Any:
        """That run's arguments."""
        return self._value("args")

    def scheduled_for(self) -> datetime | None:
        """That run's occurrence."""
        instant: datetime | None = self._value("scheduled_for")
        return instant

    def scheduled_local(self) -> datetime | None:
        """That run's occurrence on the wall clock of the job's zone."""
        wall: datetime | None = self._value("scheduled_local")
        return wall
