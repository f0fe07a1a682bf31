"""Recording outcomes: several in one call, and those of handlers that record their own."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from agents import enqueue, finished, outcomes, pids_in, run_row, shell
from support import rows, value, wait_for

COMPLETES = """
import pathlib, time

def completes(run):
    print("before")
    with run.connect() as conn:
        conn.execute("SELECT recurring.complete(%s, %s)", (run.run_id, run.token))
    while not pathlib.Path("open").exists():
        time.sleep(0.02)
    print("after")
"""


def test_a_handler_that_completes_its_own_run_goes_on_and_keeps_its_output(agents, db, tmp_path):
    (tmp_path / "jobs.py").write_text(COMPLETES)
    run = enqueue(db, handler="completes")
    agent = agents.start("--lease=1s", "--poll=50ms", handlers={"completes": {"python": "jobs:completes"}})
    completed = finished(db, run).finished_at
    wait_for(lambda: rows(db, "SELECT FROM recurring.agents WHERE seen_at > %s + interval '1.2 s'", completed))
    (tmp_path / "open").touch()
    wait_for(lambda: run_row(db, run).output == "before\nafter\n", timeout=20)
    assert agent.stop() == 0
    assert [line.split()[1:7] for line in agent.log.splitlines() if f"run {run}" in line] == [
        ["info", "run", str(run), "of", "completes", "succeeded"]
    ]


def test_a_result_that_the_database_cannot_store_does_not_cost_the_success(agents, cluster, tmp_path):
    cluster.psql("CREATE DATABASE results OWNER app ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    (tmp_path / "jobs.py").write_text("def plain(run): return 'é'\ndef foreign(run): return '€'")
    with psycopg.connect(cluster.dsn("results", "app"), autocommit=True) as db:
        db.execute("CREATE EXTENSION pg_recurring")
        plain, foreign = enqueue(db, handler="plain"), enqueue(db, handler="foreign")
        handlers = {name: {"python": f"jobs:{name}"} for name in ("plain", "foreign")}
        agents.once(dsn=cluster.dsn("results", "app"), handlers=handlers)
        assert [(run_row(db, run).state, run_row(db, run).result) for run in (plain, foreign)] == [
            ("succeeded", "é"),
            ("succeeded", None),
        ]
        assert "the result was not stored" in run_row(db, foreign).output


def test_each_call_that_is_not_carried_out_has_its_own_answer(db, dsn):
    for _ in range(6):
        enqueue(db, handler="h", max_attempts=3)
    claimed = [
        {"run_id": run, "token": str(token)}
        for run, token in rows(db, "SELECT run_id, token FROM recurring.claim('a', 6)")
    ]
    done, retried, final, locked, stale, bad = claimed
    db.execute("SELECT recurring.release(%(run_id)s, %(token)s)", stale)
    calls = [
        locked | {"call": "complete"},
        locked | {"call": "release", "started": True},
        stale | {"call": "fail", "error": "late"},
        bad | {"call": "complete", "result": "{"},
        done | {"call": "complete", "output": "said", "result": "[1]"},
        done | {"call": "fail", "error": "afterwards"},
        done | {"call": "add_output", "output": "said"},
        retried | {"call": "fail", "error": "later", "retry_after": "1 hour"},
        final | {"call": "fail", "error": "never", "final": True},
        final | {"call": "shout"},
    ]
    answers = []
    with psycopg.connect(dsn) as other:
        other.execute("SELECT FROM recurring._runs WHERE run_id = %(run_id)s FOR UPDATE", locked)
        for call in calls:
            answers += rows(db, "SELECT status, error_code FROM recurring.record_outcomes(%s)", Jsonb([call]))
        many = rows(db, "SELECT status FROM recurring.record_outcomes(%s)", Jsonb([calls[0]] * 20))
    assert answers == [
        ("refused", "55P03"),
        ("refused", "55P03"),
        ("stale", "55000"),
        ("refused", "22P02"),
        ("succeeded", "55000"),
        ("refused", "22023"),
    ]
    assert (many[0], many[-1], len(many)) == (("refused",), ("postponed",), 20)
    states = [run_row(db, each["run_id"]).state for each in claimed]
    assert states == ["succeeded", "retrying", "failed", "running", "retrying", "running"]
    assert (run_row(db, done["run_id"]).output, run_row(db, done["run_id"]).result) == ("said", [1])


def test_work_that_was_stopped_for_a_cancel_that_is_then_lost_counts_as_lost(agents, db, tmp_path):
    """The request is removed by hand here, as the promotion of an asynchronous standby may do."""
    script = "trap 'touch stopped; until [ -e go ]; do sleep 0.01; done; exit' TERM; echo $$ > pids; sleep 600 & wait"
    agents.start("--poll=50ms", handlers={"slow": shell(script)})
    run = enqueue(db, handler="slow")
    pids_in(tmp_path / "pids")
    db.execute("SELECT recurring.cancel(%s)", [run])
    wait_for((tmp_path / "stopped").exists)
    db.execute("DELETE FROM recurring._cancel_requests")
    (tmp_path / "go").touch()
    assert outcomes(db, finished(db, run).run_id) == ["lost"]


@pytest.mark.parametrize("one_is_stale", [False, True])
def test_successes_are_recorded_together_as_they_are_one_by_one(db, one_is_stale):
    def record(suffix, complete):
        db.execute(f"""
            SELECT recurring.schedule('first{suffix}', handler => 'h', args => '1');
            SELECT recurring.schedule('next{suffix}', handler => 'later', after => 'first{suffix}');
            SELECT recurring.run_now('first{suffix}'), recurring.enqueue(handler => 'h', args => '2')""")
        claimed = rows(db, "SELECT run_id, token::text FROM recurring.claim('a', 2, handlers => '{h}')")
        complete([{"run_id": run, "token": token, "output": "said", "result": "[1]"} for run, token in claimed])
        differing = "{run_id,token,job,job_id,definition_id,scheduled_for,enqueued_at,started_at,finished_at}"
        history = "SELECT to_jsonb(h) - %s::text[] FROM recurring._history h WHERE run_id >= %s ORDER BY run_id"
        followers = rows(db, "SELECT origin FROM recurring.runs WHERE job = %s", f"next{suffix}")
        return rows(db, history, differing, min(claimed)[0]), followers

    def one_by_one(calls):
        for call in calls:
            db.execute("SELECT recurring.complete(%(run_id)s, %(token)s, %(output)s, %(result)s)", call)

    def together(calls):
        calls = [call | {"call": "complete"} for call in calls + [calls[0] | {"run_id": 0}] * one_is_stale]
        assert rows(db, "SELECT status FROM recurring.record_outcomes(%s)", Jsonb(calls)) == [("stale",)] * one_is_stale

    expected = record("a", one_by_one)
    assert (len(expected[0]), expected[1]) == (2, [("after",)])
    assert record("b", together) == expected
    # Each call that is made by itself is a subtransaction.
    transactions = value(db, "SELECT count(DISTINCT xmin::text) FROM recurring._history")
    assert transactions == (4 if one_is_stale else 3)
    db.execute("SELECT recurring.tick()")
    assert rows(db, "SELECT FROM recurring._leases") == []
