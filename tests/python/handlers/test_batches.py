"""A worker that is given several small attempts at once: each stays an attempt of its own."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from agents import finished, outcomes, pids_in, run_row
from pg_recurring import App
from pg_recurring.agent.handlers import python_worker, waiting_line
from support import rows, value, wait_for


@pytest.fixture
def in_one_batch(db, dsn, monkeypatch):
    """Gives steps, each a function's name or that and its arguments, to one warm worker at once: their runs."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import functions

    for name, limit in {"_CORES": 1, "_PATIENCE": 600, "_SMALL_ATTEMPT": 600}.items():
        monkeypatch.setattr(waiting_line, name, limit)
    monkeypatch.setattr(python_worker, "_LONGEST_HOLD", 600)
    sizes, begin = [], python_worker.PythonWorker.begin
    monkeypatch.setattr(
        python_worker.PythonWorker, "begin", lambda worker, batch: (begin(worker, batch), sizes.append(len(batch)))
    )
    app = App("shop")
    for function in (functions.pid, functions.state, functions.crash, functions.waits_for_file):
        app.handler()(function)
    app.start(dsn, stop_timeout=0)

    def give(*steps):
        sizes.clear()
        finished(db, app.enqueue(db, "pid"))
        with db.transaction():
            runs = [app.enqueue(db, *([step] if isinstance(step, str) else step)) for step in steps]
        assert wait_for(lambda: sizes[1:2]) == [len(steps)]
        return runs

    give.stop, give.sizes = app.stop, sizes
    yield give
    app.stop()


def test_output_and_a_crash_belong_to_their_own_run(db, in_one_batch):
    runs = [finished(db, run) for run in in_one_batch("pid", "state", "state", "pid", "pid", "crash", "pid", "pid")]
    printed = [f"run {run.run_id}\n" if run.handler == "state" else None for run in runs]
    assert [run.output for run in runs] == printed
    assert [outcomes(db, run.run_id) for run in runs] == [["succeeded"]] * 5 + [["failed"]] + [["succeeded"]] * 2
    assert runs[0].result == runs[4].result != runs[6].result


def test_a_slow_attempt_does_not_hold_up_those_behind_it(db, in_one_batch, monkeypatch, tmp_path):
    monkeypatch.setattr(python_worker, "_LONGEST_HOLD", 0.02)
    monkeypatch.setattr(waiting_line, "_PATIENCE", 0)
    slow, *behind = in_one_batch(("waits_for_file", str(tmp_path / "never")), "pid", "pid")
    assert [finished(db, run).state for run in behind] == ["succeeded"] * 2
    assert run_row(db, slow).state == "running"


def test_what_a_batch_gives_back_goes_to_the_idle_workers_one_each(db, in_one_batch, monkeypatch, tmp_path):
    monkeypatch.setattr(python_worker, "_LONGEST_HOLD", 0.02)
    monkeypatch.setattr(waiting_line, "_PATIENCE", 0)
    for name in ("cold", "warm"):
        runs = in_one_batch(*[("waits_for_file", str(tmp_path / name))] * 4)
        assert len(set(pids_in(tmp_path / f"{name}.pids", 4))) == 4
        assert in_one_batch.sizes == [1, 4, 1, 1, 1]
        (tmp_path / name).touch()
        assert [finished(db, run).state for run in runs] == ["succeeded"] * 4


def test_a_cancel_stops_only_its_own_run(db, in_one_batch, tmp_path):
    first, second, last = in_one_batch(*[("waits_for_file", str(tmp_path / name)) for name in "ab"], "pid")
    pids_in(tmp_path / "a.pids")
    for run in (second, first):
        db.execute("SELECT recurring.cancel(%s)", [run])
        assert finished(db, run).state == "cancelled"
    assert outcomes(db, finished(db, last).run_id) == ["succeeded"]
    assert not (tmp_path / "b.pids").exists()


def test_a_stop_hands_back_what_has_not_begun(db, in_one_batch, tmp_path):
    runs = in_one_batch("pid", ("waits_for_file", str(tmp_path / "never")), "pid", "pid")
    pids_in(tmp_path / "never.pids")
    in_one_batch.stop()
    assert [outcomes(db, run) for run in runs] == [["succeeded"], ["lost"], None, None]


MIXED = """
import os, time

def mixed(run):
    with open("begun", "a") as begun:
        print(run.run_id, file=begun)
    if run.args == "print":
        print(run.run_id)
    elif run.args == "crash":
        os._exit(3)
    elif run.args == "cancel":
        run.connection.execute("SELECT recurring.cancel(%s)", [run.run_id])
        time.sleep(600)
    return run.run_id
"""


def test_in_a_mixed_burst_each_run_begins_once_and_gets_its_own_outcome(agents, db, tmp_path):
    kinds = random.Random(7).choices(["quiet", "print", "crash", "cancel"], [400, 40, 2, 2], k=1500)
    (tmp_path / "mixed.py").write_text(MIXED)
    enqueue = "SELECT recurring.enqueue(handler => 'mixed', args => kind) FROM jsonb_array_elements(%s) kind"
    runs = [run for (run,) in rows(db, enqueue, json.dumps(kinds))]
    agents.once("--concurrency=32", handlers={"mixed": {"python": "mixed:mixed"}})
    assert sorted(map(int, (tmp_path / "begun").read_text().split())) == runs
    expected = {
        "quiet": lambda run: ("succeeded", run, None),
        "print": lambda run: ("succeeded", run, f"{run}\n"),
        "crash": lambda run: ("failed", None, None),
        "cancel": lambda run: ("cancelled", None, None),
    }
    found = "SELECT state, result, CASE WHEN state <> 'cancelled' THEN output END FROM recurring.runs ORDER BY run_id"
    assert rows(db, found) == [expected[kind](run) for kind, run in zip(kinds, runs, strict=True)]


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_an_agent_that_is_lost_in_a_burst_leaves_no_more_runs_in_doubt_than_it_has_slots(agents, db, tmp_path, fault):
    (tmp_path / "mixed.py").write_text(MIXED)
    handlers = {"mixed": {"python": "mixed:mixed"}}
    db.execute("SELECT recurring.enqueue(handler => 'mixed') FROM generate_series(1, 1500)")
    lost = agents.start("--lease=2s", handlers=handlers)
    wait_for(lambda: value(db, "SELECT count(finished_at) FROM recurring.runs") > 100)
    getattr(lost, fault)()
    agents.start(handlers=handlers)
    wait_for(lambda: value(db, "SELECT count(finished_at) FROM recurring.runs") == 1500)
    begun = Counter(map(int, (tmp_path / "begun").read_text().split()))
    succeeded = {run for (run,) in rows(db, "SELECT run_id FROM recurring.runs WHERE state = 'succeeded'")}
    assert set(begun.values()) == {1}
    assert succeeded <= begun.keys()
    assert len(succeeded) >= 1500 - 8
