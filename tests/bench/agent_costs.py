"""Measures of the agent itself: how late it starts a job, how fast it starts programs, and its memory."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from tests.bench import hits, ours, pg_cron
from tests.bench.figures import Figure
from tests.bench.harness import Bench, Child, Connection, expect, sleep_until, wait_until
from tests.bench.race import given_time_to_load, instant_after, is_in_time
from tests.bench.timing import medians

CONCURRENCY = 8  # the agent's default
# Seconds between our job's occurrences. It leaves second 0 to pg_cron, and is long enough for the agent to close its
# job connection in between, as it would for a job of every minute.
STEP = 8


def lateness(bench: Bench) -> Iterator[Figure]:
    """How late one job starts, against pg_cron"""
    with bench.database() as database, bench.connect(database) as conn, pg_cron.database(bench) as cron_database:
        hits.create(conn)
        bench.settle(database)
        with ours.agent(conn, bench.dsn(database)), bench.connect(cron_database) as cron:
            if bench.with_peers:
                hits.create(cron)
                pg_cron.schedule(cron, 1, "* * * * *")
            start = instant_after(1)
            last_minute = instant_after(1, 60) + 60 * min(bench.repeats - 1, 1) if bench.with_peers else 0
            seconds = range(start, max(start + 3 * STEP, last_minute) + 1)
            conn.execute(
                """SELECT recurring.schedule('job', %s, 'INSERT INTO hits (job) VALUES (1)',
                                             start_at => to_timestamp(%s), end_at => to_timestamp(%s))""",
                [f"{STEP}-59/{STEP} * * * * *", seconds[0], seconds[-1]],
            )
            sleep_until(seconds[-1] + 0.5)
            late = median(_delays(conn, [second for second in seconds if second % 60 in range(STEP, 60, STEP)]))
            minutes = [second for second in seconds if second % 60 == 0]
            # It fires only once a minute, and some of its starts are a whole second late: too few for a fair median.
            theirs = min(_delays(cron, minutes)) if bench.with_peers else None
    yield Figure("Median start lateness of one job", late, "pg_cron at best", theirs, within=1)


def _delays(conn: Connection, instants: list[int]) -> list[float]:
    def stamps() -> list[float]:
        return [at for at in hits.stamps(conn) if at > instants[0] - 0.5]

    wait_until("a row for each occurrence", lambda: len(stamps()) >= len(instants), timeout=20)
    expect("rows", len(stamps()), len(instants))
    delays = [at - due for at, due in zip(stamps(), instants, strict=True)]
    expect("rows from before their due instant", sum(delay < 0 for delay in delays), 0)
    return delays


def commands(bench: Bench) -> Iterator[Figure]:
    """1,000 command handlers due at once, against a bare spawn loop and the last release"""
    jobs = bench.sized(1000)
    new, old = (
        partial(given_time_to_load, partial(_commands_by_agent, bench, jobs, is_old), jobs * 0.0003)
        for is_old in (False, True)
    )
    label = f"{jobs:,} command handlers due at once"
    if bench.with_peers:
        seconds, before, bare = medians([new, old, partial(_commands_by_loop, jobs)], bench.repeats, warm_up=0)
        yield Figure(label, seconds, "a spawn loop", bare)
        yield Figure(label, seconds, ours.LAST_RELEASE, before, within=1.2)
    else:
        yield Figure(label, *medians([new], bench.repeats, warm_up=0))


def _signing_command(register: Path) -> list[str]:
    register.touch()
    return ["/bin/sh", "-c", 'echo "$RECURRING_JOB" >> "$0"', str(register)]


def _last_signed(register: Path, jobs: int) -> float:
    expect("the commands that ran", sorted(map(int, register.read_text().split())), list(range(1, jobs + 1)))
    return register.stat().st_mtime


def _commands_by_agent(bench: Bench, jobs: int, old: bool, allowance: float) -> float | None:
    with tempfile.TemporaryDirectory() as folder, bench.database() as database, bench.connect(database) as conn:
        register, config = Path(folder, "register"), Path(folder, "recurring.json")
        config.write_text(json.dumps({"handlers": {"sign": {"command": _signing_command(register)}}}))
        due = instant_after(allowance)
        conn.execute(
            "SELECT count(recurring.schedule(n::text, %s, handler => 'sign')) FROM generate_series(1, %s::int) n",
            [ours.daily_at(due), jobs],
        )
        with ours.agent(conn, bench.dsn(database), "--config", config, old=old) as agent:
            bench.settle(database)
            if not is_in_time(due):
                return None
            sleep_until(due)
            agent.wait_until("all commands", lambda: register.read_text().count("\n") >= jobs, timeout=120)
        ours.check_history(conn, jobs)
        return _last_signed(register, jobs) - due


def _commands_by_loop(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        register = Path(folder, "register")
        command, environment = _signing_command(register), dict(os.environ)
        running: deque[int] = deque()
        start = time.time()
        for job in range(1, jobs + 1):
            if len(running) == CONCURRENCY:
                os.waitpid(running.popleft(), 0)
            running.append(os.posix_spawn(command[0], command, environment | {"RECURRING_JOB": str(job)}))
        for pid in running:
            os.waitpid(pid, 0)
        return _last_signed(register, jobs) - start


def memory(bench: Bench) -> Iterator[Figure]:
    """The idle agent's resident memory, and its growth over 100,000 runs"""
    batch, batches = bench.sized(10_000), 10
    with bench.database() as database, bench.connect(database) as conn:
        hits.create(conn)
        with ours.agent(conn, bench.dsn(database)) as agent:
            fresh = _resident_when_idle(agent)
            _run_batch(conn, agent, 0, batch)
            warm = _resident_when_idle(agent)
            for number in range(1, batches + 1):
                _run_batch(conn, agent, number * batch, batch)
            used = _resident_when_idle(agent)
        hits.check_each_once(conn, batch * (batches + 1))
    yield Figure("Resident memory of an idle agent", fresh, at_most=45e6, unit="bytes")
    yield Figure(f"The same after {batch * batches:,} more runs", used, "before them", warm, within=1.02, unit="bytes")


def _run_batch(conn: Connection, agent: Child, done: int, runs: int) -> None:
    enqueue = f"SELECT count(recurring.enqueue({hits.JOB_SQL})) FROM generate_series(%s::int, %s::int) n"
    conn.execute(enqueue, [done + 1, done + runs])
    agent.wait_until("a batch of runs", lambda: hits.count(conn) >= done + runs, timeout=300)


def _resident_when_idle(agent: Child) -> int:
    """Of the agent and any processes that it keeps."""
    time.sleep(1)
    process = psutil.Process(agent.process.pid)
    return sum(int(each.memory_info().rss) for each in [process, *process.children(recursive=True)])
