"""Bursts of small Python attempts: each stays an attempt of its own."""

import json
import random
from collections import Counter

import pytest

from support import rows, value, wait_for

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
