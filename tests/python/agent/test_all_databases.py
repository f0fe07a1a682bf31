"""One agent for a whole server, whose databases come and go."""

import json
import signal

import psycopg
import pytest

from agents import Agents, enqueue, finished, sleeping_backend
from support import rows, value, wait_for
from tools.cluster import Cluster

HANDLER = "def note(run): run.connection.execute(\"INSERT INTO effects VALUES ('python')\")"
FILE = {
    "source": "tenant",
    "handlers": {"note": {"python": "jobs:note"}},
    "jobs": {
        "sql": {"schedule": "1 day", "sql": "INSERT INTO effects VALUES ('sql')"},
        "python": {"after": "sql", "handler": "note"},
    },
}


@pytest.fixture(scope="module")
def template():
    with Cluster({"fsync": "off", "max_connections": "14", "superuser_reserved_connections": "3"}) as cluster:
        cluster.psql("CREATE ROLE app LOGIN; CREATE ROLE stranger LOGIN")
        cluster.psql("CREATE DATABASE mould OWNER app IS_TEMPLATE true")
        cluster.psql("CREATE EXTENSION pg_recurring; CREATE TABLE effects (what text)", "mould", "app")
        cluster.psql("SELECT recurring.enqueue('SELECT 1', queue => 'copied')", "mould", "app")
        yield cluster


class Server:
    def __init__(self, cluster, agents):
        self.cluster, self.agents = cluster, agents

    def create(self, name):
        self.cluster.psql(f'CREATE DATABASE "{name}" OWNER app TEMPLATE mould')

    def connect(self, name):
        """As a superuser, who has connections reserved, working as app."""
        return psycopg.connect(self.cluster.dsn(), dbname=name, autocommit=True, options="-c role=app")

    def rows(self, name, query):
        with self.connect(name) as conn:
            return rows(conn, query)

    def effects(self, name):
        return [what for (what,) in self.rows(name, "SELECT what FROM effects ORDER BY 1")]

    def sessions(self):
        return self.cluster.psql("SELECT datname FROM pg_stat_activity WHERE usename = 'app'").split()


@pytest.fixture
def server(template, tmp_path):
    (tmp_path / "jobs.py").write_text(HANDLER)
    (tmp_path / "tenant.json").write_text(json.dumps(FILE))
    with Agents(tmp_path, f"host={template.host} user=app") as agents:
        yield Server(template, agents)
    for name in template.psql("SELECT datname FROM pg_database WHERE NOT datistemplate AND oid > 16000").splitlines():
        template.psql(f'DROP DATABASE "{name}" WITH (FORCE)')


def test_tenants_come_and_go_under_one_agent_and_each_job_runs_once(server):
    server.create("first")
    server.cluster.psql("CREATE DATABASE bare OWNER app")
    agent = server.agents.start("--all-databases", "--poll=500ms", "--concurrency=2", "--config=tenant.json")

    def served(name):
        wait_for(lambda: server.effects(name) == ["python", "sql"])

    for name in ("a b'c", "third"):
        server.create(name)
    for name in ("first", "a b'c", "third"):
        served(name)
    server.cluster.psql("DROP DATABASE first")
    server.create("first")
    served("first")
    server.cluster.psql("DROP DATABASE third")
    server.cluster.psql("CREATE EXTENSION pg_recurring; CREATE TABLE effects (what text)", "bare", "app")
    served("bare")
    assert agent.stop() == 0
    for name in ("first", "a b'c", "bare"):
        assert server.effects(name) == ["python", "sql"]
        assert server.rows(name, "SELECT state FROM recurring.agents") == [("stopped",)]
    assert server.rows("mould", "SELECT state FROM recurring.runs") == [("queued",)]
    assert "error" not in agent.log


def test_more_databases_than_connections_start_on_time_and_idle_ones_hold_none(server):
    names = [f"tenant_{number}" for number in range(15)]
    for name in names:
        server.create(name)
    agent = server.agents.spawn("--all-databases", "--poll=1m", "--concurrency=2", "--queue=default")
    agent.wait_for_log("connected to", times=len(names))
    wait_for(lambda: server.sessions() == [])
    [(due,)] = server.rows("tenant_0", "SELECT now() + interval '4 s'")
    for name in names:
        with server.connect(name) as conn:
            enqueue(conn, "INSERT INTO effects SELECT 'sql' FROM pg_sleep(0.05)", run_at=due)
            conn.execute("SELECT recurring.cancel(run_id) FROM recurring.runs WHERE queue = 'copied'")
    # A reload is a visit. The next poll is a minute away, so from here on only the runs' own time wakes the agent.
    agent.signal(signal.SIGHUP)
    most = 0
    with psycopg.connect(server.cluster.dsn(), autocommit=True) as admin:
        while agent.log.count("succeeded") < len(names):
            most = max(most, value(admin, "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'"))
            assert value(admin, "SELECT now() < %s + interval '40 s'", due)
    assert 2 < most <= 2 * 2 + 6
    wait_for(lambda: server.sessions() == [])
    for name in names:
        assert (server.effects(name), server.rows(name, "TABLE recurring.health")) == (["sql"], [])
    assert "warning" not in agent.log


def test_an_enqueued_run_is_noticed_at_the_next_visit_and_a_long_one_can_be_cancelled(server):
    server.create("only")
    server.agents.start("--all-databases", "--poll=200ms")
    with server.connect("only") as conn:
        run = enqueue(conn, "SELECT pg_sleep(600)")
        wait_for(lambda: value(conn, "SELECT state = 'running' FROM recurring.runs WHERE run_id = %s", run))
        conn.execute("SELECT recurring.cancel(%s)", [run])
        assert finished(conn, run).state == "cancelled"


def test_a_database_that_cannot_be_reached_when_its_turn_comes_holds_up_no_other(server):
    server.create("busy")
    with server.connect("busy") as busy:
        long = enqueue(busy, "SELECT pg_sleep(600)", priority=0)
        server.agents.start("--all-databases", "--poll=300ms", "--concurrency=1")
        sleeping_backend(busy)
        server.create("full")
        # Its agent has seen the copied run, and has left to wait for the slot.
        wait_for(lambda: server.rows("full", "TABLE recurring.agents") and "full" not in server.sessions())
        with server.connect("full"):
            server.cluster.psql('ALTER DATABASE "full" CONNECTION LIMIT 1')
            later = enqueue(busy, "SELECT 1")
            busy.execute("SELECT recurring.cancel(%s)", [long])
            assert finished(busy, later).state == "succeeded"


def test_once_goes_on_past_a_bad_database_and_passes_over_those_that_are_not_its_own(server):
    for name in ("bad", "good"):
        server.create(name)
    server.cluster.psql("CREATE DATABASE others OWNER stranger")
    server.cluster.psql("CREATE EXTENSION pg_recurring", "others", "stranger")
    server.cluster.psql("CREATE OR REPLACE FUNCTION recurring.version() RETURNS text RETURN '0.1.0'", "bad", "app")
    agent = server.agents.spawn("--once", "--all-databases", "--config=tenant.json")
    assert (agent.wait(), server.effects("good")) == (1, ["python", "sql"])
    assert [line.split(maxsplit=2)[2].partition(",")[0] for line in agent.log.splitlines() if " error " in line] == [
        "[bad] the database has pg_recurring 0.1.0",
        "1 database could not be served",
    ]
    assert server.agents.spawn("--all-databases", dsn=f"host={server.cluster.host} user=nobody_at_all").wait() == 1
