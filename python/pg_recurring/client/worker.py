"""The worker protocol, and what a run can ask about itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from pg_recurring.base.options import Interval
from pg_recurring.client.calls import call
from pg_recurring.client.rows import Claim, OutcomeStatus, SourceToApply, UpcomingSql, WallClock
from pg_recurring.client.statements import Statement, function


class WorkerCalls:
    @call
    def tick(self, agent: str | None = None) -> Statement[int]:
        """Recover lost runs and enqueue what is due; returns how many runs were enqueued."""
        return function("tick", agent=agent).value(int)

    @call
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
        handler_options: Mapping[str, Mapping[str, Any]] | None = None,
        spare_for: str | None = None,
    ) -> Statement[list[Claim]]:
        """Start attempts. None means any queue, or any handler.

        `handler_options` gives each handler's `transactional` and `timeout`, for runs that set none.
        """
        return function(
            "claim",
            agent=agent,
            max_count=max_count,
            queues=queues,
            handlers=handlers,
            take_sql=take_sql,
            lease=lease,
            spare=spare,
            handler_options=handler_options,
            spare_for=spare_for,
        ).rows(Claim)

    @call
    def can_claim(self, queues: Iterable[str] | None = None, handlers: Iterable[str] | None = None) -> Statement[bool]:
        """Whether `claim` would get a run now."""
        return function("can_claim", queues=queues, handlers=handlers).value(bool)

    @call
    def begin_attempt(self, run_id: int, token: UUID) -> Statement[bool]:
        """Whether an attempt that has waited since its claim may still begin. If so, its time starts now."""
        return function("begin_attempt", run_id=run_id, token=token).value(bool)

    @call
    def heartbeat(
        self, agent: str, tokens: Iterable[UUID], lease: Interval | None = None, run_ids: Iterable[int] | None = None
    ) -> Statement[list[UUID]]:
        """Extend those leases; returns the tokens whose work must stop. With `run_ids`, none that has succeeded."""
        return function("heartbeat", agent=agent, tokens=tokens, lease=lease, run_ids=run_ids).values(UUID)

    @call
    def set_output(self, run_id: int, token: UUID, output: str) -> Statement[None]:
        """Store all that a running attempt has printed so far."""
        return function("set_output", run_id=run_id, token=token, output=output).nothing()

    @call
    def complete(self, run_id: int, token: UUID, output: str | None = None, result: Any = None) -> Statement[None]:
        """End an attempt as a success, with any JSON value as its result. A stale token raises WrongState."""
        return function("complete", run_id=run_id, token=token, output=output, result=result).nothing()

    @call
    def fail(
        self,
        run_id: int,
        token: UUID,
        error: str,
        output: str | None = None,
        error_code: str | None = None,
        *,
        retry_after: Interval | None = None,
        final: bool | None = None,
        retry: bool | None = None,
    ) -> Statement[None]:
        """End an attempt as a failure. `error_code` is the SQLSTATE, if there was one.

        `retry_after` replaces the retry delay, and `final` rules out another attempt. With `retry`, the error says so
        if no attempt is left.
        """
        failure = {"error": error, "output": output, "error_code": error_code, "final": final, "retry": retry}
        return function("fail", run_id=run_id, token=token, **failure, retry_after=retry_after).nothing()

    @call
    def postpone(self, run_id: int, token: UUID, retry_after: Interval, output: str | None = None) -> Statement[None]:
        """End an attempt, and have the run start again later. It does not count towards max_attempts."""
        return function("postpone", run_id=run_id, token=token, retry_after=retry_after, output=output).nothing()

    @call
    def execute(self, run_id: int, token: UUID, *, clean_up: bool = False) -> Statement[None]:
        """Run a transactional SQL attempt and complete it. The job's own error is raised as the driver raises it."""
        return function("execute", run_id=run_id, token=token, clean_up=clean_up).running_jobs("SELECT")

    @call
    def execute_each(
        self,
        run_ids: Iterable[int],
        tokens: Iterable[UUID],
        next_size: int | None = None,
        start_for: Interval | None = None,
    ) -> Statement[int | None]:
        """Execute attempts in turn for a moment, with a commit for each; returns how many to give the next call.

        The connection must be in autocommit.
        """
        each = function(
            "execute_each", run_ids=run_ids, tokens=tokens, next_size=next_size, start_for=start_for
        ).running_jobs("CALL")
        return Statement(each.sql, each.parameters, lambda rows, json_loads: rows[0][0], runs_jobs=True)

    @call
    def begin_sql(self, run_id: int, token: UUID) -> Statement[list[str] | None]:
        """Make this session an attempt's own; returns its statements, or None if it must not begin."""
        return function("begin_sql", run_id=run_id, token=token).optional(list[str])

    @call
    def end_sql(self, run_id: int, token: UUID, output: str | None = None) -> Statement[None]:
        """Complete a transactional attempt that begin_sql began, in the transaction of its statements."""
        return function("end_sql", run_id=run_id, token=token, output=output).nothing()

    @call
    def upcoming_sql(self, within: Interval, queues: Iterable[str] | None = None) -> Statement[UpcomingSql]:
        """How long until the next SQL work falls due, and about how many runs do so in that second."""
        return function("upcoming_sql", within=within, queues=queues).rows(UpcomingSql).then(lambda found: found[0])

    @call
    def add_output(self, run_id: int, token: UUID, output: str) -> Statement[None]:
        """Put text in front of the output of an attempt that execute has completed."""
        return function("add_output", run_id=run_id, token=token, output=output).nothing()

    @call
    def release(
        self, run_id: int, token: UUID, *, started: bool = True, output: str | None = None, error: str | None = None
    ) -> Statement[None]:
        """Hand an attempt back."""
        return function("release", run_id=run_id, token=token, started=started, output=output, error=error).nothing()

    @call
    def record_outcomes(self, outcomes: Iterable[Mapping[str, Any]]) -> Statement[list[OutcomeStatus]]:
        """Make several calls such as {"call": "complete", ...}; returns a row for each not simply carried out."""
        return function("record_outcomes", outcomes=list(outcomes)).rows(OutcomeStatus)

    @call
    def release_others(self, agent: str, tokens: Iterable[UUID]) -> Statement[int]:
        """Hand back, as never started, all of an agent's attempts but these; returns how many."""
        return function("release_others", agent=agent, tokens=tokens).value(int)

    @call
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
    ) -> Statement[None]:
        """Say that an agent is alive, and what it takes."""
        return function(
            "register",
            agent=agent,
            host=host,
            pid=pid,
            queues=queues,
            handlers=handlers,
            take_sql=take_sql,
            alive_for=alive_for,
        ).nothing()

    @call
    def unregister(self, agent: str, back_within: Interval | None = None) -> Statement[None]:
        """Say that an agent has stopped. If a timer starts it again, its work counts as served for `back_within`."""
        return function("unregister", agent=agent, back_within=back_within).nothing()

    @call
    def offer(self, agent: str, sources: Mapping[str, Any] | None = None) -> Statement[list[SourceToApply]]:
        """Say which version of each source an agent has; returns those that it must apply in this transaction."""
        return function("offer", agent=agent, sources=sources).rows(SourceToApply)

    @call
    def offer_failed(self, agent: str, error: str, *, taking_over: bool = False) -> Statement[None]:
        """Have health report that the jobs of an agent's last offer were refused."""
        return function("offer_failed", agent=agent, error=error, taking_over=taking_over).nothing()

    @call
    def next_wake(self, longest: Interval | None = None) -> Statement[timedelta]:
        """How long until tick next has something to do."""
        return function("next_wake", longest=longest).value(timedelta)

    @call
    def work(self, duration: Interval | None = None, settings: Iterable[str] | None = None) -> Statement[None]:
        """Tick, and run transactional SQL jobs, with no agent. It commits, so the connection must be in autocommit."""
        return function("work", duration=duration, settings=settings).running_jobs("CALL")

    @call
    def run_id(self) -> Statement[int | None]:
        """The id of the run that this connection belongs to."""
        return function("run_id").optional(int)

    @call
    def args(self) -> Statement[Any]:
        """That run's arguments."""
        return function("args").json()

    @call
    def scheduled_for(self) -> Statement[datetime | None]:
        """That run's occurrence."""
        return function("scheduled_for").optional(datetime)

    @call
    def scheduled_local(self) -> Statement[datetime | None]:
        """That run's occurrence on the wall clock of the job's zone."""
        return function("scheduled_local").optional(WallClock)

    @call
    def previous_scheduled_for(self, run_id: int | None = None) -> Statement[datetime | None]:
        """The occurrence before that run's, or before that of the run with this id."""
        return function("previous_scheduled_for", run_id=run_id).optional(datetime)

    @call
    def last_succeeded_for(self, run_id: int | None = None) -> Statement[datetime | None]:
        """The occurrence of the job's last success before that run's, or before that of the run with this id."""
        return function("last_succeeded_for", run_id=run_id).optional(datetime)

    @call
    def last_result(self, name: str | None = None, *, owner: str | None = None) -> Statement[Any]:
        """The result of the last successful run of that run's job, or of the job with this name."""
        return function("last_result", name=name, owner=owner).json()

    @call
    def upstream_results(self, run_id: int | None = None) -> Statement[dict[str, Any]]:
        """The results of the steps before that run, or before the run with this id, by job name."""
        return function("upstream_results", run_id=run_id).json()
