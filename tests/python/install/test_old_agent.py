"""The last release's agent goes on working through the upgrade, and afterwards."""

import json

import pytest

from agents import Agents, enqueue, finished, outcomes, pids_in, shell
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tests.python.install.releases import Released
from tools import last_release

HANDLERS = """
import pg_recurring

def write(run):
    run.connection.execute("INSERT INTO effects VALUES (recurring.run_id())")
    return [pg_recurring.__file__, run.last_result]
"""
WRITE = "INSERT INTO effects VALUES (recurring.run_id())"


def test_it_works_through_the_upgrade(empty, plain, tmp_path):
    try:
        env = {"PYTHONPATH": str(last_release.unpack(tmp_path))}
    except RuntimeError:
        pytest.skip("this copy of the project has no history")
    db = empty()
    conn = db.connect()
    database.install(conn, Released(last_release.VERSION), plain=plain)
    conn.execute("CREATE TABLE effects (run_id bigint)")
    (tmp_path / "jobs.py").write_text(HANDLERS)
    jobs = {"first": {"schedule": "@manual", "sql": WRITE}, "second": {"after": "first", "handler": "write"}}
    (tmp_path / "shop.json").write_text(json.dumps({"source": "shop", "jobs": jobs}))
    gated = shell("echo $$ > pids; until [ -e go ]; do sleep 0.02; done")
    handlers = {"write": {"python": "jobs:write"}, "gated": gated, "false": shell("false")}

    with Agents(tmp_path, db.dsn()) as agents:
        agent = agents.start("--config=shop.json", "--poll=200ms", handlers=handlers, env=env)
        under_way = enqueue(conn, handler="gated")
        pids_in(tmp_path / "pids")
        assert database.upgrade(conn, Scripts())
        (tmp_path / "go").touch()
        assert outcomes(conn, finished(conn, under_way).run_id) == ["succeeded"]

        conn.execute(
            "SELECT recurring.run_now('first'), count(recurring.enqueue(%s)) FROM generate_series(1, 300)", [WRITE]
        )
        enqueue(conn, f"{WRITE}; VACUUM effects")
        failing, python = enqueue(conn, handler="false"), enqueue(conn, handler="write", transactional=True)
        wait_for(lambda: value(conn, "SELECT count(finished_at) = 306 FROM recurring.runs"))
        assert finished(conn, python).result[0].startswith(env["PYTHONPATH"])
        assert rows(conn, "SELECT run_id FROM recurring.runs WHERE (state, attempt) <> ('succeeded', 1)") == [
            (failing,)
        ]
        assert rows(conn, "SELECT count(*), count(DISTINCT run_id) FROM effects") == [(304, 304)]
        assert agent.stop() == 0

        jobs["third"] = {"schedule": "1 day", "sql": "SELECT"}
        (tmp_path / "shop.json").write_text(json.dumps({"source": "shop", "jobs": jobs}))
        agents.once("--config=shop.json", handlers=handlers, env=env)
        assert value(conn, "SELECT last_state FROM recurring.jobs WHERE name = 'third'") == "succeeded"
