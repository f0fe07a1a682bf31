"""examples/django_shop, through manage.py and against a real server."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psycopg
import pytest

from agents import enqueue, finished, outcomes
from support import rows, value, wait_for
from tools.cluster import PROJECT

MORE_JOBS = """
import asyncio, os
from django.db import connection, transaction
from pg_recurring import App, Fail
from shop.models import Order

other = App("other", transactional=True)

@other.handler()
def both_connections(run):
    Order.objects.create(cents=run.args)
    run.connection.execute("UPDATE shop_order SET cents = cents + 1 WHERE cents = %s", [run.args])
    transaction.on_commit(lambda: print("committed"))
    if run.args == 20:
        raise Fail("undone")
    if run.args == 30:
        transaction.set_rollback(True)

@other.handler()
async def awaited(run):
    await Order.objects.acreate(cents=run.args)
    if run.args == 50:
        raise Fail("undone")

@other.handler()
async def gathers(run):
    await asyncio.gather(Order.objects.aget(pk=-1), *(Order.objects.acreate(cents=-7) for _ in range(20)))

@other.handler()
def late_error(run):
    transaction.on_commit(lambda: 1 / 0)

@other.handler()
def session(run):
    with connection.cursor() as cursor:
        cursor.execute("SELECT recurring.run_id(), current_setting('work_mem'), current_setting('TimeZone')")
        found = cursor.fetchone()
        cursor.execute("SET work_mem = '77MB'")
    return found

@other.handler()
def backend(run):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return [os.getpid(), cursor.fetchone()[0]]
"""


class Project:
    def __init__(self, folder, cluster, dbname):
        self.folder = folder
        self.env = os.environ | {
            "SHOP_DB_NAME": dbname,
            "SHOP_DB_USER": "shopkeeper",
            "SHOP_DB_HOST": cluster.host,
            "PG_RECURRING_DSN": "host=/nonexistent",
        }

    def manage(self, *words, status=0):
        command = [sys.executable, "manage.py", *words]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    @contextmanager
    def agent(self):
        command = [sys.executable, "manage.py", "recurring", "agent", "--concurrency=1"]
        with subprocess.Popen(command, cwd=self.folder, env=self.env) as agent:
            try:
                yield
            finally:
                agent.terminate()
        assert agent.returncode == 0


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    """A copy of the project with one more app, migrated into an empty database, and a connection to that."""
    folder = shutil.copytree(PROJECT / "examples/django_shop", tmp_path_factory.mktemp("django") / "shop")
    (folder / "more").mkdir()
    (folder / "more/jobs.py").write_text(MORE_JOBS)
    with open(folder / "settings.py", "a") as settings:
        settings.write("INSTALLED_APPS += ['more']\n")
    cluster.psql("CREATE ROLE shopkeeper LOGIN CREATEDB")
    with cluster.database("shopkeeper") as dbname:
        project = Project(folder, cluster, dbname)
        assert "Brought pg_recurring up to date" in project.manage("migrate")
        with psycopg.connect(cluster.dsn(dbname, "shopkeeper"), autocommit=True) as db:
            yield project, db


@pytest.fixture(scope="module")
def served(shop):
    project, db = shop
    with project.agent():
        wait_for(lambda: value(db, "SELECT count(*) FROM recurring.agents"))
        yield db


def test_its_own_tests_pass(shop):
    assert "Ran 3 tests" in shop[0].manage("test")


def test_the_jobs_are_found_and_commands_use_the_projects_database(shop, served):
    assert rows(served, "SELECT name, source, time_zone FROM recurring.jobs WHERE schedule IS NOT NULL ORDER BY 1") == [
        ("daily_total", "django", "Europe/Berlin"),
        ("remove_old_orders", "django", "Europe/Berlin"),
    ]
    assert "mail_total" in shop[0].manage("recurring", "jobs", "--settings=settings")
    assert "unchanged" in shop[0].manage("recurring", "apply", "--dry-run")


def test_a_request_enqueues_a_transactional_job(shop, served):
    post = "Client(HTTP_HOST='localhost').post('/orders', {'cents': cents})"
    shop[0].manage("shell", "-c", f"from django.test import Client\nfor cents in (1200, 0): {post}")
    ids = rows(served, "SELECT run_id FROM recurring.runs WHERE handler = 'issue_receipt' ORDER BY 1")
    issued, refused = (finished(served, run_id) for (run_id,) in ids)
    assert (
        wait_for(lambda: finished(served, issued.run_id).output) == f"INFO shop.jobs: issued receipt {issued.result}\n"
    )
    assert (refused.state, refused.attempt) == ("failed", 1)
    assert rows(served, "SELECT id FROM shop_receipt") == [(issued.result,)]


def test_a_pipeline_and_a_management_command(served):
    served.execute("INSERT INTO shop_order (cents, placed_at) VALUES (70, '2010-01-01 12:00Z')")
    served.execute("SELECT recurring.backfill('daily_total', '2010-01-02Z', '2010-01-03Z')")
    mailed = """
        SELECT output FROM recurring.runs
        WHERE job = 'mail_total' AND scheduled_for < '2011-01-01' AND state = 'succeeded'"""
    assert "70 cents" in wait_for(lambda: value(served, mailed))
    removal = finished(served, value(served, "SELECT recurring.run_now('remove_old_orders', '[\"--days=0\"]')"))
    assert removal.output == "removed 1 rows older than 3650 days\n"


def test_the_orm_and_run_connection_are_one_transaction(served):
    steps = [
        ("both_connections", 10),
        ("both_connections", 20),
        ("both_connections", 30),
        ("awaited", 40),
        ("awaited", 50),
    ]
    runs = [finished(served, enqueue(served, handler=name, args=cents, transactional=True)) for name, cents in steps]
    assert [run.state for run in runs] == ["succeeded", "failed", "failed", "succeeded", "failed"]
    wait_for(lambda: finished(served, runs[0].run_id).output == "committed\n")
    assert rows(served, "SELECT cents FROM shop_order WHERE cents BETWEEN 10 AND 60 ORDER BY 1") == [(11,), (40,)]


def test_the_tasks_of_a_failed_attempt_write_nothing_afterwards(served):
    steps = ("gathers", "awaited", "late_error")
    failed, _, late = (finished(served, enqueue(served, handler=name, args=99, transactional=True)) for name in steps)
    assert (failed.state, late.state) == ("failed", "succeeded")
    assert "ZeroDivisionError" in wait_for(lambda: finished(served, late.run_id).output)
    assert rows(served, "SELECT * FROM shop_order WHERE cents = -7") == []


def test_the_orms_session_belongs_to_one_attempt(served):
    for transactional in (True, True, False, False, True):
        run = finished(served, enqueue(served, handler="session", transactional=transactional))
        assert run.result == [run.run_id, "4MB", "UTC"]


@pytest.mark.parametrize("transactional", [False, True])
def test_a_stale_connection_is_replaced_between_attempts(served, transactional):
    def where():
        run = finished(served, enqueue(served, handler="backend", transactional=transactional))
        assert outcomes(served, run.run_id) == ["succeeded"]
        return run.result

    worker, backend = where()
    assert where() == [worker, backend]
    assert value(served, "SELECT pg_terminate_backend(%s, 10000)", backend)
    assert where()[0] == worker


def test_migrate_upgrades(cluster, shop):
    with cluster.database("shopkeeper") as dbname:
        cluster.psql("CREATE EXTENSION pg_recurring VERSION '0.1.0'", dbname, "shopkeeper")
        Project(shop[0].folder, cluster, dbname).manage("migrate")
        upgraded = cluster.psql("SELECT recurring.version()", dbname).strip()
    assert upgraded == value(shop[1], "SELECT recurring.version()")
