"""/metrics, read from the views so that every scrape agrees. All are gauges: pruning would make a counter fall."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web.database import Row, Session
from pg_recurring.web.listings import JOB_STATES

MAX_JOBS = 500
MAX_QUEUES = 50
LATENESS_SAMPLE = 5000
OTHER_QUEUES = "(other)"
WINDOWS = ("5m", "1h")
QUANTILES = (0.5, 0.95, 1.0)
LIVE_STATES = ("queued", "retrying", "running")
FINAL_STATES = ("succeeded", "failed", "cancelled")
PROBLEMS = (
    *("no_access", "orphaned", "no_agent", "paused_all", "tick_error", "not_applied", "unserved", "paused_by_failure"),
    *("failed", "replaced", "stuck_join", "missed", "overdue", "no_success", "blocked", "paused_queue", "late_agent"),
    *("clock", "large_history"),
)

JOBS = "SELECT state, count(*) FROM recurring.jobs GROUP BY state"
HEALTH = """
    SELECT problem, severity, sum(problem_count)::bigint AS count FROM recurring.problems(max_jobs => 1)
    GROUP BY problem, severity
"""
OVERDUE = """
    SELECT count(*) FROM recurring.jobs
    WHERE state = 'active' AND next_run_at < %(now)s - interval '2 minutes'  -- alone, this needs no definition
      AND next_run_at < %(now)s - interval '2 minutes' - coalesce(jitter, '0')
"""
AGENTS = "SELECT count(*) FROM recurring.agents WHERE alive"
QUEUES = """
    SELECT queue, state, count(*), count(ready_at) AS ready,
           coalesce(extract(epoch FROM %(now)s - min(ready_at)), 0)::float8 AS age
    FROM recurring.runs
    WHERE finished_at IS NULL
    GROUP BY queue, state
"""
OUTCOMES = """
    SELECT state, count(*) FILTER (WHERE finished_at > %(now)s - interval '5 minutes') AS "5m", count(*) AS "1h"
    FROM recurring.runs WHERE finished_at > %(now)s - interval '1 hour'
    GROUP BY state
"""
# Jitter is lateness on purpose, and started_at is that of the last attempt.
LATENESS = f"""
    SELECT percentile_disc(%(quantiles)s::float8[])
           WITHIN GROUP (ORDER BY greatest(extract(epoch FROM started_at - scheduled_for)::float8, 0)) AS seconds
    FROM (SELECT job_id, started_at, scheduled_for FROM recurring.runs
          WHERE finished_at > %(now)s - interval '1 hour' AND origin = 'schedule' AND attempt = 1
          ORDER BY finished_at DESC LIMIT {LATENESS_SAMPLE}) r
    WHERE (SELECT jitter FROM recurring.jobs j WHERE j.job_id = r.job_id) IS NULL
"""
LAST_SUCCESS = """
    SELECT extract(epoch FROM finished_at)::float8 AS at FROM recurring.runs r
    WHERE {} AND r.state = 'succeeded' AND finished_at IS NOT NULL ORDER BY finished_at DESC LIMIT 1
"""
LAST_DURATION = """
    SELECT extract(epoch FROM duration)::float8 FROM recurring.runs r
    WHERE r.job = j.name AND r.owner = j.owner AND r.finished_at IS NOT NULL AND r.state <> 'cancelled'
      AND r.started_at IS NOT NULL
    ORDER BY finished_at DESC, run_id DESC LIMIT 1
"""
# Jobs that an alert would name come first, then those with succeed_within. Among equals the oldest are taken, so that
# the choice is the same from scrape to scrape.
EACH_JOB = f"""
    WITH candidate (job_id, why) AS (
        SELECT (SELECT job_id FROM recurring.jobs j WHERE j.name = p.job AND j.owner = p.owner), wanted
        FROM unnest('{{failed,no_success}}'::text[]) wanted, recurring.problems(wanted, max_jobs => NULL) p
        WHERE p.job IS NOT NULL
        UNION ALL
        (SELECT job_id, 'watched' FROM recurring.jobs WHERE succeed_within IS NOT NULL ORDER BY job_id LIMIT {MAX_JOBS})
        UNION ALL
        (SELECT job_id, 'old' FROM recurring.jobs ORDER BY job_id LIMIT {MAX_JOBS})
    ), chosen AS (
        SELECT job_id, bool_or(why = 'no_success') AS no_success, bool_or(why = 'failed') AS failed
        FROM candidate
        GROUP BY job_id ORDER BY 2 DESC, 3 DESC, bool_or(why = 'watched') DESC, job_id LIMIT {MAX_JOBS}
    )
    SELECT owner, name, chosen.failed, CASE WHEN succeed_within IS NOT NULL THEN chosen.no_success END AS no_success,
           ({LAST_SUCCESS.format("r.job = j.name AND r.owner = j.owner")}) AS success, ({LAST_DURATION}) AS duration,
           CASE WHEN state = 'active' THEN extract(epoch FROM next_run_at)::float8 END AS next
    FROM chosen JOIN recurring.jobs j USING (job_id)
    ORDER BY job_id
"""

Samples = Mapping[tuple[str, ...], float | None]


def metrics(request: Request, db: Session) -> Response:
    registry = CollectorRegistry()
    registry.register(_Scrape(db))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Scrape(Collector):
    def __init__(self, db: Session) -> None:
        self._db = db

    def collect(self) -> Iterator[GaugeMetricFamily]:
        db = self._db
        yield _gauge("info", "The installed version.", ["version"], {(db.context["version"],): 1})
        yield _single("agents_alive", "Agents that check in on time.", db.row(AGENTS)["count"])
        for part in (_health, _queues, _outcomes, _jobs):
            yield from part(db)


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"pg_recurring_{name}", meaning, labels=labels)
    for values, sample in samples.items():
        if sample is not None:
            family.add_metric(values, sample)
    return family


def _single(name: str, meaning: str, sample: float | None) -> GaugeMetricFamily:
    return _gauge(name, meaning, [], {(): sample})


def _health(db: Session) -> Iterator[GaugeMetricFamily]:
    counts: dict[tuple[str, ...], int] = {(kind, level): 0 for kind in PROBLEMS for level in ("error", "warning")}
    counts |= {(row["problem"], row["severity"]): row["count"] for row in db.rows(HEALTH)}
    yield _gauge("health_problems", "Problems in recurring.health.", ["problem", "severity"], counts)
    yield _single("jobs_overdue", "Active jobs that are over two minutes behind.", db.row(OVERDUE)["count"])


def _queues(db: Session) -> Iterator[GaugeMetricFamily]:
    rows = db.rows(QUEUES)
    names = ["default", *sorted({row["queue"] for row in rows} - {"default"})]
    queues: dict[str, list[Row]] = {name: [] for name in names[:MAX_QUEUES]}
    for row in rows:
        queues.setdefault(row["queue"] if row["queue"] in queues else OTHER_QUEUES, []).append(row)
    by_state: Samples = {
        (name, state): sum(row["count"] for row in found if row["state"] == state)
        for name, found in queues.items()
        for state in LIVE_STATES
    }
    depths: Samples = {(name,): sum(row["ready"] for row in found) for name, found in queues.items()}
    ages: Samples = {(name,): max([0, *(row["age"] for row in found)]) for name, found in queues.items()}
    yield _gauge("queue_runs", "Unfinished runs.", ["queue", "state"], by_state)
    yield _gauge("queue_depth", "Runs that are due and wait only for an agent.", ["queue"], depths)
    yield _gauge("queue_age_seconds", "How long the oldest of those has waited.", ["queue"], ages)


def _outcomes(db: Session) -> Iterator[GaugeMetricFamily]:
    found = {row["state"]: row for row in db.rows(OUTCOMES)}
    counts: Samples = {(state, span): found.get(state, {}).get(span, 0) for state in FINAL_STATES for span in WINDOWS}
    yield _gauge("runs_finished", "Runs that finished within the window.", ["state", "window"], counts)
    seconds = db.row(LATENESS, quantiles=list(QUANTILES))["seconds"] or []
    lateness: Samples = {(f"{share * 100:g}",): late for share, late in zip(QUANTILES, seconds, strict=False)}
    yield _gauge("lateness_seconds", "From due to started, over recent scheduled runs.", ["percentile"], lateness)
    last = next((row["at"] for row in db.rows(LAST_SUCCESS.format("true"))), None)
    yield _single("last_success_timestamp_seconds", "When any run last succeeded.", last)


def _jobs(db: Session) -> Iterator[GaugeMetricFamily]:
    counts: dict[tuple[str, ...], int] = {(state,): 0 for state in JOB_STATES}
    counts |= {(row["state"],): row["count"] for row in db.rows(JOBS)}
    yield _gauge("jobs", "Jobs.", ["state"], counts)
    jobs = db.rows(EACH_JOB)
    yield _single(
        "jobs_without_series", "Jobs past the limit on series of their own.", sum(counts.values()) - len(jobs)
    )
    for name, column, meaning in (
        ("job_last_success_timestamp_seconds", "success", "When the job last succeeded."),
        ("job_next_run_timestamp_seconds", "next", "The active job's next occurrence."),
        ("job_last_run_failed", "failed", "1 while health lists the job as failed."),
        ("job_success_overdue", "no_success", "1 while the job has had no success for its succeed_within."),
        ("job_last_duration_seconds", "duration", "How long the last run took that succeeded or failed."),
    ):
        # Not "job": Prometheus keeps that label for the target.
        yield _gauge(name, meaning, ["owner", "name"], {(job["owner"], job["name"]): job[column] for job in jobs})
