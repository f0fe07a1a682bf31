"""What the Client returns: one class for each view, or function, of the SQL interface, with its columns."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Literal, NewType
from uuid import UUID

from pg_recurring.base.options import Missed, Overlap

WallClock = NewType("WallClock", datetime)
"""A datetime with no zone."""
JobState = Literal["active", "paused", "finished"]
RunState = Literal["queued", "running", "retrying", "succeeded", "failed", "cancelled"]
Origin = Literal["schedule", "manual", "backfill", "enqueue", "retry", "after", "on_failure", "on_problem"]
Action = Literal["created", "updated", "unchanged", "removed"]


@dataclass(frozen=True, slots=True)
class Job:
    job_id: int
    name: str
    owner: str
    source: str | None
    state: JobState
    description: str | None
    next_run_at: datetime | None
    run_count: int
    last_run_at: datetime | None
    last_state: RunState | None
    schedule: str | None
    sql: str | None
    handler: str | None
    args: Any
    time_zone: str
    start_at: datetime | None
    end_at: datetime | None
    max_runs: int | None
    missed: Missed
    grace: timedelta
    overlap: Overlap
    queue: str
    priority: int
    max_attempts: int
    retry_delay: timedelta | None
    timeout: timedelta | None
    rerun_lost: bool
    transactional: bool | None
    jitter: timedelta | None
    except_calendar: str | None
    after: str | None
    on_failure: str | None
    paused: bool
    comment: str | None
    start_within: timedelta | None
    after_all: list[str] | None
    pause_on_failure: bool
    keep_history: timedelta | None
    paused_until: datetime | None
    paused_by_run: int | None
    followers: list[str] | None
    succeed_within: timedelta | None
    reports_problems: bool


@dataclass(frozen=True, slots=True)
class RunRecord:
    run_id: int
    job_id: int | None
    job: str | None
    owner: str
    scheduled_for: datetime
    origin: Origin
    state: RunState
    waiting_for: str | None
    attempt: int
    next_attempt_at: datetime | None
    tick_id: int | None
    enqueued_by: str | None
    retry_of: int | None
    sql: str | None
    handler: str | None
    args: Any
    queue: str
    priority: int
    key: str | None
    agent: str | None
    enqueued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    duration: timedelta | None
    output: str | None
    error: str | None
    ready_at: datetime | None
    result: Any
    retried_as: int | None
    dismissed: bool
    unresolved: bool

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class Attempt:
    run_id: int
    attempt: int
    agent: str
    started_at: datetime
    finished_at: datetime | None
    outcome: Literal["succeeded", "failed", "timed_out", "lost", "cancelled", "postponed"] | None
    transactional: bool | None
    output: str | None
    error: str | None
    owner: str


@dataclass(frozen=True, slots=True)
class Skip:
    job_id: int
    job: str
    first_occurrence: datetime
    last_occurrence: datetime
    reason: str
    recorded_at: datetime
    owner: str


@dataclass(frozen=True, slots=True)
class Skipped:
    """The first and the last occurrence that resume passed over. backfill takes the two as they are."""

    first: datetime
    last: datetime


@dataclass(frozen=True, slots=True)
class Join:
    job_id: int
    job: str
    scheduled_for: datetime
    succeeded: list[str]
    missing: list[str]
    state: Literal["waiting", "stuck"]
    since: datetime
    owner: str


@dataclass(frozen=True, slots=True)
class Change:
    changed_at: datetime
    changed_by: str
    job: str | None
    action: str
    old_value: Any
    new_value: Any
    change_id: int
    job_id: int | None
    owner: str
    request_id: str | None


@dataclass(frozen=True, slots=True)
class AgentRecord:
    agent: str
    owner: str
    host: str | None
    pid: int | None
    queues: list[str] | None
    handlers: list[str] | None
    started_at: datetime
    seen_at: datetime
    alive: bool
    state: Literal["alive", "late", "stopped"]


@dataclass(frozen=True, slots=True)
class Version:
    source: str
    version: int
    in_force: bool
    due: bool
    agents: list[str]
    first_seen_at: datetime
    owner: str


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    max_running: int | None
    paused: bool
    running: int
    ready: int
    owner: str
    max_rate: int | None = None
    per: timedelta | None = None
    limits: str | None = None
    agents: int = 0


@dataclass(frozen=True, slots=True)
class Calendar:
    name: str
    owner: str
    dates: list[date]


@dataclass(frozen=True, slots=True)
class HealthProblem:
    problem: str
    severity: Literal["warning", "error"]
    owner: str | None
    job: str | None
    detail: str
    hint: str
    run_id: int | None
    run_count: int | None
    problem_count: int
    queue: str | None
    agent: str | None


@dataclass(frozen=True, slots=True)
class ExpectedStart:
    scheduled_for: datetime
    starts_at: datetime
    state: RunState | None


@dataclass(frozen=True, slots=True)
class Occurrence:
    job_id: int
    job: str
    scheduled_for: datetime


@dataclass(frozen=True, slots=True)
class Applied:
    name: str
    action: Action


@dataclass(frozen=True, slots=True)
class JobError:
    name: str | None
    field: str | None
    message: str
    hint: str | None


@dataclass(frozen=True, slots=True)
class SourceApplied(Applied):
    source: str | None


@dataclass(frozen=True, slots=True)
class SourceError(JobError):
    source: str | None


@dataclass(frozen=True, slots=True)
class Claim:
    run_id: int
    token: UUID
    job_id: int | None
    job: str | None
    owner: str
    queue: str
    scheduled_for: datetime
    scheduled_local: WallClock
    time_zone: str
    attempt: int
    sql: str | None
    statements: list[str] | None
    handler: str | None
    args: Any
    timeout: timedelta | None
    transactional: bool | None
    priority: int
    stepwise: bool
    traceparent: str | None


@dataclass(frozen=True, slots=True)
class UpcomingSql:
    due_in: timedelta | None
    runs: int


@dataclass(frozen=True, slots=True)
class SourceToApply:
    source: str
    keep_paused: list[str] | None
    keep_paused_queues: list[str] | None


@dataclass(frozen=True, slots=True)
class OutcomeStatus:
    token: UUID
    status: Literal["succeeded", "stale", "left", "refused", "postponed"]
    error_code: str | None
    message: str | None
