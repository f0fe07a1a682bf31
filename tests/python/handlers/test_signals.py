"""Signals that come from someone other than the agent."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from agents import enqueue, finished, outcomes, pids_in, run_row, shell
from pg_recurring.agent.service import SIGN_OFF_WITHIN
from pg_recurring.agent.settings import Settings
from support import wait_for

WAITS = "echo $$ >> go.pids; sleep 600 & wait"


@pytest.mark.parametrize("is_held_up", [False, True])
def test_sigterm_to_every_process_lets_workers_finish_and_loses_what_it_ends(
    agents, db, python, tmp_path, effects, is_held_up
):
    gate = str(tmp_path / "go")
    handlers = {name: python(name) for name in ("waits_for_file", "writes_and_waits", "runs_a_program")}
    handlers |= {"dies": shell(WAITS), "catches": shell(f"trap 'exit 1' TERM; {WAITS}")}
    finishing = [
        enqueue(db, handler="waits_for_file", args=gate),
        enqueue(db, handler="writes_and_waits", args=gate, transactional=True),
    ]
    ended = [enqueue(db, handler=name, args=gate, rerun_lost=True) for name in ("dies", "catches", "runs_a_program")]
    agent = agents.start(handlers=handlers)
    pids_in(tmp_path / "go.pids", 5)
    process = psutil.Process(agent.pid)
    if is_held_up:
        process.suspend()
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.terminate()
    if is_held_up:
        # So it finds the failures together with its own signal.
        wait_for(lambda: [child.status() for child in process.children()].count(psutil.STATUS_ZOMBIE) == 2)
        process.resume()
    agent.wait_for_log("was interrupted", times=3)
    (tmp_path / "go").touch()
    assert agent.wait() == 0
    assert ([outcomes(db, run) for run in finishing], effects()) == ([["succeeded"]] * 2, ["writes_and_waits"])
    assert [(outcomes(db, run), run_row(db, run).state) for run in ended] == [(["lost"], "retrying")] * 3


@pytest.mark.parametrize("handler", ["python", "command", "shell"])
def test_work_that_is_killed_as_for_memory_is_lost(agents, db, python, tmp_path, handler):
    waits = "echo $$ >> go.pids; until [ -e go ]; do sleep 0.02; done"
    handlers = {
        "python": python("waits_for_file"),
        "command": shell(waits),
        "shell": shell(f"sh -c '{waits}'; exit $?"),
    }
    run = enqueue(db, handler=handler, args=str(tmp_path / "go"), rerun_lost=True)
    agents.start(handlers=handlers)
    os.kill(*pids_in(tmp_path / "go.pids"), signal.SIGKILL)
    pids_in(tmp_path / "go.pids", 2)
    (tmp_path / "go").touch()
    assert outcomes(db, finished(db, run).run_id) == ["lost", "succeeded"]


def test_by_default_the_whole_stop_fits_in_30_seconds():
    closing_the_keeper = 1
    assert Settings().stop_timeout + Settings().kill_delay + SIGN_OFF_WITHIN + closing_the_keeper < 30
