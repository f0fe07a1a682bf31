"""examples/fastapi_reminders, under uvicorn and against a real server."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import httpx2
import psycopg
import pytest

from agents import finished
from support import rows, value, wait_for
from tools.cluster import PROJECT

FOLDER = PROJECT / "examples/fastapi_reminders"


def module(*words, **env):
    command = [sys.executable, "-B", "-m", *words]
    done = subprocess.run(command, cwd=FOLDER, env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def migrated(cluster):
    """The name of a database to copy."""
    with cluster.database("app") as dbname:
        module("alembic", "upgrade", "head", DATABASE_URL=url(cluster, dbname))
        yield dbname


def url(cluster, dbname):
    return f"postgresql+asyncpg://app@/{dbname}?host={cluster.host}&port={cluster.port}"


@contextmanager
def serving(database_url):
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/web"
        command = [sys.executable, "-B", "-m", "uvicorn", "reminders.web:api", f"--uds={socket}"]
        with subprocess.Popen(command, cwd=FOLDER, env=os.environ | {"DATABASE_URL": database_url}) as server:
            try:
                wait_for(lambda: server.poll() is not None or os.path.exists(socket))
                with httpx2.Client(transport=httpx2.HTTPTransport(uds=socket), base_url="http://web") as web:
                    yield web
            finally:
                server.terminate()


def test_a_reminder_is_delivered_by_the_web_servers_own_agent(cluster, migrated):
    with (
        cluster.database("app", migrated) as dbname,
        psycopg.connect(cluster.dsn(dbname, "app"), autocommit=True) as db,
    ):
        with serving(url(cluster, dbname)) as web:
            later = web.post("/reminders", json={"text": "later", "due_at": "2090-01-01T00:00:00Z"}).json()
            web.delete(f"/reminders/{later}").raise_for_status()
            finished(db, value(db, "SELECT run_id FROM recurring.runs WHERE job = 'tidy_inbox'"))
            web.post("/reminders", json={"text": "overdue", "due_at": "2020-01-01T00:00:00Z"}).raise_for_status()
            assert wait_for(lambda: web.get("/inbox").json()) == ["overdue"]
        assert rows(db, "SELECT state, queue, output FROM recurring.runs WHERE job IS NULL ORDER BY run_id") == [
            ("cancelled", "delivery", None),
            ("succeeded", "delivery", "delivered reminder 2\n"),
        ]
        assert rows(db, "SELECT result FROM recurring.runs WHERE job = 'tidy_inbox'") == [({"removed": 0},)]
        assert rows(db, "SELECT * FROM recurring.agents WHERE alive") == []


def test_its_own_tests_pass(cluster, migrated):
    with cluster.database("app", migrated) as dbname:
        options = ("-q", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir=.")
        assert "2 passed" in module("pytest", *options, "test_reminders.py", TEST_DATABASE_URL=url(cluster, dbname))
