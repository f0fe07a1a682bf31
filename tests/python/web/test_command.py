"""pg-recurring web as a process, and a database that is not there for it."""

import signal
import socket
import subprocess
import sys

import httpx2
import psycopg
import pytest
from click.testing import CliRunner

from agents import PgBouncer
from pg_recurring.cli import cli
from pg_recurring.web import database
from support import value
from tools.dashboard import dashboard
from web.scenes import TOKEN, http_client, words

PASSWORD = "hunter2-of-the-database"


def test_it_starts_while_the_database_is_down_and_recovers(dsn, dbname, cluster):
    with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
        conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS false")
        with dashboard(f"{dsn} password={PASSWORD}", token=TOKEN) as served, httpx2.Client(trust_env=False) as http:
            http.headers["Authorization"] = f"Bearer {TOKEN}"
            assert served.url.startswith("http://127.0.0.1:")
            down = [http.get(f"{served.url}{path}?q={TOKEN}") for path in ("/", "/api/jobs", "/metrics")]
            down.append(http.post(f"{served.url}/api/jobs/1/run"))
            for response in down:
                assert "The database cannot be reached" in words(response, 503)
                assert PASSWORD not in response.text
            conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS true")
            assert "All is well" in words(http.get(served.url))
            served.process.send_signal(signal.SIGINT)
            assert served.process.wait(30) == 130
            log = served.log.read_text()
    assert not any(secret in log for secret in (PASSWORD, TOKEN, "Traceback"))


def test_through_pgbouncer(db, cluster, dbname):
    db.execute("SELECT recurring.schedule('report', '@daily', 'SELECT 1')")
    with PgBouncer(cluster, pool_size=1) as pooler:
        client = http_client(pooler.dsn(dbname), TOKEN, signed_in=True)
        assert client.post("/api/jobs/1/run").json() == {"run_id": 1}
        assert {client.get(path).status_code for path in ("/", "/jobs/1", "/runs/1", "/metrics")} == {200}
        with pooler.connect(dbname) as next_client:
            assert value(next_client, "SHOW statement_timeout") == "0"


def test_a_read_only_database_is_shown_and_refuses_actions(scene, actor, db, dbname):
    scene.schedule("report", "@daily", "SELECT 1")
    db.execute(f"ALTER DATABASE {dbname} SET default_transaction_read_only = on")
    assert "report" in words(actor.get("/jobs/1"))
    assert "read-only" in words(actor.post("/jobs/1/pause"), 503)


def test_a_database_without_the_extension(cluster):
    client = http_client(cluster.dsn("postgres", "app"), open_reading=True)
    assert "pg-recurring install" in words(client.get("/"), 503)


def test_a_database_that_does_not_answer_in_time(scene, actor, dsn, monkeypatch):
    scene.schedule("report", "@daily", "SELECT 1")
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 1)
    with psycopg.connect(dsn) as holder:
        holder.execute("SELECT recurring.pause('report')")
        assert "too slow" in actor.post("/api/jobs/1/unschedule").json()["error"]
    assert len(scene.jobs()) == 1


def refusal(*arguments):
    result = CliRunner().invoke(cli, ["web", *arguments], env={"PG_RECURRING_WEB_TOKEN": None})
    assert result.exit_code == 1
    return result.output


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--allow-host=jobs.example.com", "PG_RECURRING_WEB_TOKEN is not set"),
        ("--allow-host=https://jobs.example.com/", "not a host name"),
        (f"--dsn=password={PASSWORD} oops", "malformed"),
    ],
)
def test_it_refuses_to_start(argument, cause):
    said = refusal("--port=0", argument)
    assert cause in said
    assert PASSWORD not in said


def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal(f"--port={taken.getsockname()[1]}")


def test_without_the_extra_only_this_command_is_missing():
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["starlette", "jinja2", "uvicorn", "prometheus_client"]))
        import pg_recurring.agent, pg_recurring.cli.agent
        assert "pg_recurring.web" not in sys.modules
        pg_recurring.cli.main()
    """
    done = subprocess.run([sys.executable, "-c", program, "web"], capture_output=True, text=True)
    assert (done.returncode, "pip install '.[web]'" in done.stderr) == (1, True), done.stderr
