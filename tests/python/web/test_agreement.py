"""Random problems and cures. At each step health, status, /metrics and the overview agree with what was caused.

Each trouble is a generator: it causes a problem, yields the rows that health should now have, and then cures it.
"""

import itertools
import json
import random
import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import psycopg
import pytest
from click.testing import CliRunner

from pg_recurring import Client
from pg_recurring.cli import cli
from tools.screenshot import NOW, set_clock
from web.scenes import TOKEN, http_client, scrape, words

ERROR, WARNING = "error", "warning"


class Owner(Client):
    """One role, with an agent that takes every queue and the handlers that it has been told of."""

    def __init__(self, conn, dsn, chance):
        super().__init__(conn)
        self.dsn, self.chance, self.name, self.handlers = dsn, chance, self.role(), []
        self.configure("test_clock", "on")

    def go(self, now):
        self.now = now
        set_clock(self.conn, now)

    def check_in(self):
        self.register("agent", handlers=self.handlers)

    def start(self, queue):
        self.tick()
        [run] = self.claim("agent", queues=[queue], lease="1 year")
        return run

    def work(self, queue, error=None):
        run = self.start(queue)
        self.fail(run.run_id, run.token, error) if error else self.complete(run.run_id, run.token)
        return run.run_id

    def manual(self, name, **options):
        self.schedule(name, "@manual", "SELECT 1", queue=name, **options)


def a_job_fails(owner, name):
    owner.manual(name)
    owner.run_now(name)
    failed = owner.work(name, "boom")
    yield [("failed", ERROR, name)]
    cure = owner.chance.choice(["dismiss", "retry", "run"])
    if cure == "dismiss":
        owner.cancel(failed)
    else:
        owner.retry(failed) if cure == "retry" else owner.run_now(name)
        owner.work(name)


def a_job_fails_often(owner, name):
    owner.manual(name, missed="all")
    failed = [(owner.run_now(name), owner.work(name, "boom"))[0] for _ in range(22)]
    yield [("failed", ERROR, name)]
    for run_id in failed:
        owner.cancel(run_id)


def many_jobs_fail(owner, name):
    names = [f"{name}-{n}" for n in range(23)]
    for one in names:
        owner.manual(one)
        owner.run_now(one)
        owner.work(one, "boom")
    yield [("failed", ERROR, one) for one in names]
    for one in names:
        owner.unschedule(one)


def an_enqueued_run_fails(owner, name):
    owner.handlers.append(name)
    owner.enqueue(handler=name, queue=name)
    failed = owner.work(name, "boom")
    yield [("failed", ERROR, None)]
    owner.retry(failed)
    owner.work(name)


def a_run_is_lost(owner, name):
    owner.handlers.append(name)
    owner.schedule(name, "@manual", handler=name, queue=name)
    lost = owner.run_now(name)
    owner.tick()
    owner.claim("killed", queues=[name], lease="1 minute")
    yield [("failed", ERROR, name)]
    owner.cancel(lost)


def a_failure_pauses_its_job(owner, name):
    owner.manual(name, pause_on_failure=True)
    owner.run_now(name)
    owner.work(name, "boom")
    yield [("failed", ERROR, name), ("paused_by_failure", ERROR, name)]
    owner.resume(name)
    owner.work(name)


def a_join_loses_a_step(owner, name):
    left, right = f"{name}-left", f"{name}-right"
    owner.schedule(name, sql="SELECT 1", queue=name)
    for step in (left, right):
        owner.schedule(step, after=name, sql="SELECT 1", queue=step)
    owner.schedule(f"{name}-join", after_all=[left, right], sql="SELECT 1", queue=name)
    owner.work(name)
    owner.work(left)
    owner.cancel(cancelled := owner.runs(right)[0].run_id)
    yield [("stuck_join", ERROR, f"{name}-join")]
    owner.retry(cancelled)
    owner.work(right)
    owner.work(name)


def a_job_is_always_replaced(owner, name):
    owner.schedule(name, "1 second", "SELECT 1", overlap="replace", queue=name, max_runs=4)
    run = owner.start(name)
    for seconds in (1, 2, 3):
        set_clock(owner.conn, owner.now + timedelta(seconds=seconds))
        owner.tick()
        assert owner.claim("agent", queues=[name]) == []
        owner.fail(run.run_id, run.token, "stopped")
        run = owner.start(name)
    set_clock(owner.conn, owner.now)
    yield [("replaced", ERROR, name)]
    owner.complete(run.run_id, run.token)


def nobody_has_the_handler(owner, name):
    owner.schedule(name, "@yearly", handler=name)
    yield [("unserved", ERROR, name)]
    owner.handlers.append(name)


def a_job_never_gets_a_slot(owner, name):
    owner.schedule(name, "* * * * *", "SELECT 1", queue=name)
    yield [("missed", ERROR, name)]
    owner.work(name)
    owner.schedule(name, "@yearly", "SELECT 1", queue=name)


def a_job_is_too_late(owner, name):
    owner.schedule(name, sql="SELECT 1", start_at=owner.now + timedelta(minutes=1), missed="skip", queue=name)
    yield [("missed", ERROR, name)]
    owner.run_now(name)
    owner.work(name)


def an_open_transaction_holds_a_job(owner, name):
    owner.schedule(name, sql="SELECT 1", start_at=owner.now + timedelta(minutes=1), queue=name)
    with psycopg.connect(owner.dsn) as holder:
        Client(holder).pause(name)
        yield [("overdue", ERROR, name)]
        holder.rollback()
    owner.work(name)


def a_run_waits_for_room(owner, name):
    owner.manual(name)
    owner.run_now(name)
    owner.tick()
    yield [("overdue", WARNING, name)]
    owner.work(name)


def a_long_run_blocks_its_job(owner, name):
    owner.schedule(name, "1 minute", "SELECT 1", queue=name)
    run = owner.start(name)
    yield [("blocked", WARNING, name)]
    owner.complete(run.run_id, run.token)
    owner.unschedule(name)


def a_job_goes_without_success(owner, name):
    owner.manual(name, succeed_within="10 minutes")
    yield [("no_success", ERROR, name)]
    owner.unschedule(name)


def a_queue_is_paused(owner, name):
    owner.set_queue(name, paused=True)
    owner.enqueue("SELECT 1", queue=name)
    yield [("paused_queue", WARNING, None)]
    owner.set_queue(name, paused=False)
    owner.work(name)


TROUBLES = [
    *(a_job_fails, a_job_fails_often, many_jobs_fail, an_enqueued_run_fails, a_run_is_lost, a_failure_pauses_its_job),
    *(
        a_job_is_always_replaced,
        a_join_loses_a_step,
        nobody_has_the_handler,
        a_job_never_gets_a_slot,
        a_job_is_too_late,
    ),
    *(an_open_transaction_holds_a_job, a_run_waits_for_room, a_long_run_blocks_its_job, a_queue_is_paused),
    a_job_goes_without_success,
]


# These last for one look. Each yields the problems that it hides, and the row that it adds.
@contextmanager
def all_is_paused(owner):
    owner.pause_all()
    yield ("missed", "overdue", "blocked"), ("paused_all", WARNING, None)
    owner.resume_all()


@contextmanager
def an_agent_is_killed(owner):
    set_clock(owner.conn, owner.now - timedelta(minutes=5))
    owner.register("second", handlers=[])
    set_clock(owner.conn, owner.now)
    yield (), ("late_agent", WARNING, None)
    owner.unregister("second")


def assert_all_agree(dsn, expected):
    """`expected` has (problem, severity, job, owner) for each row."""
    kinds = Counter((problem, severity) for problem, severity, _, _ in expected)
    errors, warnings = (sum(row[1] == severity for row in expected) for severity in (ERROR, WARNING))
    failing = sorted(job for problem, _, job, _ in expected if problem == "failed" and job)

    with psycopg.connect(dsn) as conn:
        rows = conn.execute("SELECT problem, severity, job, owner FROM recurring.health").fetchall()
    assert Counter(rows) == Counter(expected)
    assert [row[1] for row in rows] == [ERROR] * errors + [WARNING] * warnings

    status = CliRunner().invoke(cli, ["status", "--json", "--strict", "--dsn", dsn], catch_exceptions=False)
    told = json.loads(status.stdout)
    assert (status.exit_code, told["status"]) == ((2, ERROR) if errors else (1, WARNING))
    assert [(p["problem"], p["severity"], p["job"], p["owner"]) for p in told["problems"]] == rows

    browser = http_client(dsn, TOKEN, signed_in=True)
    series = {key: value for key, value in scrape(browser).items() if value}
    assert {key[1:]: value for key, value in series.items() if key[0] == "health_problems"} == kinds
    assert sorted(key[1] for key in series if key[0] == "job_last_run_failed") == failing

    page = browser.get("/?last_state=failed&limit=100")
    verdict = rf"Something is wrong {errors} errors?, " if errors else "Worth a look "
    assert re.search(rf"{verdict}{warnings} warnings? ", words(page))
    badges = re.findall(r'<li class="problem">\s*<span class="badge (\w+)">([\w ]+)<', page.text)
    assert {(problem.replace(" ", "_"), severity) for severity, problem in badges} == kinds.keys()
    assert sorted(re.findall(r'<a class="name" href="/jobs/\d+">(.*?)<', page.text)) == failing


@pytest.mark.parametrize("seed", [14])
def test_every_view_of_health_agrees(seed, db, dsn, admin, cluster, dbname, monkeypatch):
    chance = random.Random(seed)
    alice, bob, watcher = roles = [f"{name}_{dbname}" for name in ("alice", "bob", "watcher")]
    for role in roles:
        admin.execute(f"CREATE ROLE {role} LOGIN")
        db.execute("SELECT recurring.grant_access(%s, read_only => %s)", [role, role == watcher])

    with ExitStack() as stack:
        owners = [
            Owner(stack.enter_context(psycopg.connect(own, autocommit=True)), own, chance)
            for own in (cluster.dsn(dbname, alice), cluster.dsn(dbname, bob))
        ]
        to_cause = chance.sample(TROUBLES, len(TROUBLES))
        open_troubles = {}
        passing = itertools.cycle([None, all_is_paused, None, an_agent_is_killed, None])
        now = NOW
        while to_cause or open_troubles:
            for owner in owners:
                owner.go(now)
            seen = list(open_troubles)
            for _ in range(3):
                if to_cause and (not seen or chance.random() < 0.65):
                    owner, cause = chance.choice(owners), to_cause.pop()
                    trouble = cause(owner, cause.__name__)
                    stack.callback(trouble.close)
                    open_troubles[trouble] = [(*row, owner.name) for row in next(trouble)]
                elif seen:
                    trouble = seen.pop(chance.randrange(len(seen)))
                    del open_troubles[trouble]
                    assert next(trouble, None) is None

            now += timedelta(minutes=11)
            monkeypatch.setenv("PGOPTIONS", f"-c recurring.now={now.isoformat()}")
            for owner in owners:
                owner.go(now)
                owner.check_in()
                owner.tick()
            expected = [("clock", WARNING, None, owner.name) for owner in owners]
            expected += [row for rows in open_troubles.values() for row in rows]
            with ExitStack() as look:
                if event := next(passing):
                    owner = chance.choice(owners)
                    hidden, added = look.enter_context(event(owner))
                    expected = [row for row in expected if row[0] not in hidden or row[3] != owner.name]
                    expected.append((*added, owner.name))
                assert_all_agree(owners[0].dsn, [row for row in expected if row[3] == alice])
                assert_all_agree(dsn, expected)
                assert_all_agree(cluster.dsn(dbname, watcher), expected)
