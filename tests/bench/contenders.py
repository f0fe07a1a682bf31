"""The schedulers that race. Each is given jobs 1 to n, all due at one instant, and left waiting for it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from tests.bench import hits, ours, pg_cron
from tests.bench.harness import Bench, Child, Connection, child, value, wait_until


@dataclass(frozen=True)
class Heat:
    """One go of one contender. `dsn` is the way that the contender connects; `conn` is always direct."""

    bench: Bench
    conn: Connection
    dsn: str
    jobs: int
    due: int


@dataclass(frozen=True)
class Contender:
    name: str
    start: Callable[[Heat], AbstractContextManager[Child | None]]
    seconds_to_load_a_job: float  # a first guess, to choose the due instant by
    check_record: Callable[[Heat], None] = lambda heat: None
    is_slow: bool = False  # its heat is long enough to stand alone
    due_on: int = 1  # it can only fire on multiples of these seconds
    history_table: str | None = None
    database: Callable[[Bench], AbstractContextManager[str]] | None = None  # if it cannot use a new one


def _schedule_ours(heat: Heat) -> None:
    heat.conn.execute(
        f"SELECT count(recurring.schedule('job-' || n, %s, {hits.JOB_SQL})) FROM generate_series(1, %s::int) n",
        [ours.daily_at(heat.due), heat.jobs],
    )


def _check_ours(heat: Heat) -> None:
    ours.check_history(heat.conn, heat.jobs, since=heat.due)


def _start_agent(heat: Heat, old: bool = False) -> AbstractContextManager[Child]:
    _schedule_ours(heat)
    return ours.agent(heat.conn, heat.dsn, old=old)


def _start_work(heat: Heat) -> AbstractContextManager[Child]:
    _schedule_ours(heat)
    call = f"CALL recurring.work(greatest(to_timestamp({heat.due + 0.1}) - clock_timestamp(), '0'))"
    return child([heat.bench.cluster.bin / "psql", "--no-psqlrc", f"--command={call}", heat.dsn])


@contextmanager
def _start_pg_cron(heat: Heat) -> Iterator[None]:
    pg_cron.schedule(heat.conn, heat.jobs, time.strftime("%M %H * * *", time.gmtime(heat.due)))
    yield


def _check_pg_cron(heat: Heat) -> None:
    succeeded = "SELECT count(*) FROM cron.job_run_details WHERE status = 'succeeded'"
    wait_until("pg_cron to record its runs", lambda: value(heat.conn, succeeded) == heat.jobs)


def python_peer(module: str) -> Callable[[Heat], AbstractContextManager[Child]]:
    @contextmanager
    def start(heat: Heat) -> Iterator[Child]:
        with child([sys.executable, "-m", f"tests.bench.{module}", heat.dsn, heat.jobs, heat.due]) as peer:
            peer.wait_until_ready()
            yield peer

    return start


def _pg_cron(name: str, *, background_workers: bool) -> Contender:
    database = partial(pg_cron.database, background_workers=background_workers)
    return Contender(name, _start_pg_cron, 0.001, _check_pg_cron, True, 60, "cron.job_run_details", database)


AGENT = Contender("one agent", _start_agent, 0.0003, _check_ours, history_table="recurring._history")
OLD_AGENT = Contender(ours.LAST_RELEASE, partial(_start_agent, old=True), 0.0003, _check_ours)
WORK = Contender("work()", _start_work, 0.0003, _check_ours)
PG_CRON_MODES = (
    _pg_cron("pg_cron with connections", background_workers=False),
    _pg_cron("pg_cron with background workers", background_workers=True),
)
APSCHEDULER = Contender("APScheduler", python_peer("apscheduler_peer"), 0.0025)
PGQUEUER = Contender("pgqueuer", python_peer("pgqueuer_peer"), 0.0002)
