"""Warm Python workers: what they keep, what they must not, and when they end."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from agents import enqueue, finished, gone, outcomes, pids_in, run_row, sleeping_backend
from pg_recurring import App
from pg_recurring.agent.handlers import python_kind, python_pool, python_worker
from support import value, wait_for


def test_a_worker_is_used_again_and_nothing_of_an_attempt_reaches_the_next(in_turn):
    untidy, state = in_turn("untidy", "state")
    assert (untidy.output, state.output) == ("untidy", f"run {state.run_id}\n")
    assert state.result == {
        "pid": untidy.result,
        "cwd": str(Path(__file__).parent),
        "closed": [True],
        "RECURRING_RUN_ID": str(state.run_id),
        "SECRET": None,
        "LEFT": None,
        "tenant": None,
        "alarm": 0,
        "umask_left": False,
    }


def test_a_handlers_env_is_its_own_and_reuse_can_be_turned_off(in_turn, python):
    handlers = {"secret": python("state", env={"SECRET": "sesame"}), "fresh": python("pid", reuse=False)}
    handlers["connected"] = python("pid", database=True)
    secret, plain, *fresh = in_turn("secret", "state", "fresh", "fresh", "connected", "connected", handlers=handlers)
    assert (secret.result["SECRET"], plain.result["SECRET"]) == ("sesame", None)
    assert len({secret.result["pid"], plain.result["pid"], *(run.result for run in fresh)}) == 6


def test_a_crash_or_an_exit_fails_only_its_own_run(in_turn):
    crash, zero, three, after = in_turn("crash", ("exits", {"args": 0}), ("exits", {"args": 3}), "pid")
    assert "killed by signal 9" in crash.error
    assert three.error == "exit status 3"
    assert zero.state == after.state == "succeeded"


def test_a_fork_and_a_replaced_stream_do_not_harm_the_next_attempt(in_turn):
    forked, wrapped, after = in_turn("forks", "wraps_stdout", "state")
    assert (forked.result, wrapped.output, after.output) == (3, "wrapped\n", f"run {after.run_id}\n")


def test_what_an_attempt_leaves_running_ends_with_its_worker(in_turn, agents, tmp_path):
    steps = [("leaves_process", {"args": str(tmp_path / "pids")}), "leaves_daemon", "leaves_thread", "pid"]
    process, daemon, thread, after = in_turn(*steps)
    assert len({process.result, daemon.result, thread.result, after.result}) == 4
    assert gone(*pids_in(tmp_path / "pids"))
    assert (thread.output, after.output) == ("late\n", None)
    assert 'functions:leaves_daemon left the thread "chatter" running' in agents.started[0].log


def test_a_librarys_threads_and_finished_processes_leave_the_worker_warm(in_turn, dsn):
    pool, processes, after = in_turn(("opens_pool", {"args": dsn}), "uses_processes", "pid")
    assert (processes.result, after.result) == (processes.run_id, pool.result)


def test_async_handlers_share_a_loop_but_not_their_tasks(in_turn):
    first, second = in_turn("event_loop", "event_loop")
    assert second.result == [first.result[0], 2, True, False]
    assert first.output == second.output == "task ended\n"


@pytest.mark.parametrize("function", ["sleeps", "sleeps_async", "blocks_async"])
def test_a_timeout_is_raised_inside_the_handler_and_ends_its_worker(agents, db, python, function):
    agents.start("--concurrency=1", handlers={name: python(name) for name in ("pid", function)})
    warm = finished(db, enqueue(db, handler="pid")).result
    run = finished(db, enqueue(db, handler=function, timeout="0.7 s"))
    assert outcomes(db, run.run_id) == ["timed_out"]
    reason = [] if function == "sleeps_async" else ["timed out"]
    assert run.output.splitlines()[: 2 + len(reason)] == [str(warm), *reason, "finally"]
    assert f"in {function}" in run.output
    assert gone(warm)


def test_output_is_live_and_a_cancel_is_raised_inside_the_handler(agents, db, python):
    handlers = {name: python(name) for name in ("sleeps", "sleeps_in_database")}
    agents.start("--poll=0.1s", handlers=handlers)
    sleeps, in_database = enqueue(db, handler="sleeps"), enqueue(db, handler="sleeps_in_database")
    worker = int(wait_for(lambda: run_row(db, sleeps).output))
    backend = sleeping_backend(db)
    db.execute("SELECT recurring.cancel(%s), recurring.cancel(%s)", [sleeps, in_database])
    assert finished(db, sleeps).output.splitlines()[1:3] == ["cancelled", "finally"]
    assert finished(db, in_database).state == "cancelled"
    assert not value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s AND state = 'active'", backend)
    assert gone(worker)


def test_a_handler_may_still_take_sigterm_itself_and_then_commits_nothing(agents, db, python, effects):
    agents.start("--concurrency=1", handlers={name: python(name) for name in ("session", "handles_sigterm")})
    finished(db, enqueue(db, handler="session"))
    run = finished(db, enqueue(db, handler="handles_sigterm", timeout="1 s", transactional=True))
    assert (outcomes(db, run.run_id), effects()) == (["timed_out"], [])
    assert run.output.startswith("own handler\n")


def test_workers_start_on_demand_and_retire_on_sighup_and_with_their_agent(agents, db, python, tmp_path):
    agent = agents.start("--concurrency=2", handlers={name: python(name) for name in ("waits_for_file", "pid")})
    assert psutil.Process(agent.pid).children() == []
    runs = [enqueue(db, handler="waits_for_file", args=str(tmp_path / name)) for name in ("a", "b", "b")]
    [early], [late] = pids_in(tmp_path / "a.pids"), pids_in(tmp_path / "b.pids")
    (tmp_path / "a").touch()
    assert pids_in(tmp_path / "b.pids", 2) == [late, early]
    agent.signal(signal.SIGHUP)
    agent.wait_for_log("reloaded")
    (tmp_path / "b").touch()
    assert [finished(db, run).state for run in runs] == ["succeeded"] * 3
    wait_for(lambda: gone(early, late))
    idle = finished(db, enqueue(db, handler="pid")).result
    agent.kill()
    wait_for(lambda: gone(idle))


def test_a_run_that_a_dead_worker_never_read_is_handed_back(agents, db, python):
    agent = agents.start(handlers={"pid": python("pid")})
    worker = finished(db, enqueue(db, handler="pid")).result
    os.kill(worker, signal.SIGSTOP)
    run = enqueue(db, handler="pid", rerun_lost=False)
    wait_for(lambda: run_row(db, run).state == "running")
    finished(db, enqueue(db, "SELECT 'by now the agent has sent the request'"))
    os.kill(worker, signal.SIGKILL)
    assert finished(db, run).result != worker
    assert outcomes(db, run) == ["succeeded"]
    agent.wait_for_log("was not started")


def test_a_stop_during_the_import_loses_nothing(agents, db, tmp_path):
    (tmp_path / "slow.py").write_text("import os, time\nprint(os.getpid(), file=open('pids', 'w'))\ntime.sleep(600)")
    run = enqueue(db, handler="slow", rerun_lost=False)
    agent = agents.start("--stop-timeout=0s", handlers={"slow": {"python": "slow:never"}})
    pids_in(tmp_path / "pids")
    assert agent.stop() == 0
    assert (run_row(db, run).state, outcomes(db, run)) == ("queued", None)


def test_what_an_attempt_does_to_its_process_is_put_back_or_ends_the_worker(in_turn):
    ways = ["close", "dup2", "putenv", "unsetenv", "sigchld", "mask", "nice"]
    steps = [step for way in ways for step in (("spoils_process", {"args": way}), "inspects_process")]
    runs = in_turn(*steps, env={"KEPT": "kept"})
    assert [run.state for run in runs[::2]] == ["succeeded"] * len(ways)
    assert [(run.output, run.result) for run in runs[1::2]] == [("printed\n[] [kept]\n", [1, os.nice(0), []])] * 7


def test_a_thread_that_never_ends_is_killed_with_its_worker(in_turn, python):
    handlers = {"fresh": python("leaves_endless_thread", reuse=False)}
    for run in in_turn("leaves_endless_thread", "fresh", handlers=handlers):
        assert (run.state, gone(run.result)) == ("succeeded", True)


def test_a_worker_that_has_outgrown_its_limit_retires(agents, db, python):
    runs = [enqueue(db, handler="leaks") for _ in range(6)]
    agent = agents.once("--concurrency=1", "--worker-memory=120", handlers={"leaks": python("leaks")})
    workers = [run_row(db, run).result for run in runs]
    assert workers == [workers[0]] * 3 + [workers[3]] * 3 != [workers[0]] * 6
    assert agent.log.count("more than the 120 MB of --worker-memory") == 1


SLOW_IMPORT = """
import os, time
print(os.getpid(), file=open("pids", "a"), flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)

def work(run):
    print(run.run_id, file=open("begun", "a"), flush=True)
    assert run.args != "fails"
"""


def test_a_workers_start_is_not_the_jobs_time_and_has_a_limit_of_its_own(agents, db, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_IMPORT)
    handlers = {"slow": {"python": "slow:work"}}
    late = enqueue(db, handler="slow")
    agents.once("--worker-start-timeout=200ms", handlers=handlers)
    assert "--worker-start-timeout" in run_row(db, late).error
    runs = [enqueue(db, handler="slow", args=args, timeout="1 s") for args in ("succeeds", "fails")]
    agents.start(handlers=handlers)
    wait_for(lambda: value(db, "SELECT now() > started_at + '1.1 s' FROM recurring.runs WHERE run_id = %s", runs[1]))
    (tmp_path / "go").touch()
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["succeeded"], ["failed"]]


@pytest.mark.parametrize("call", ["pause_all()", "set_queue('default', paused => true)", "cancel(1)"])
def test_an_attempt_that_waited_for_its_worker_does_not_begin_after_a_pause(agents, db, tmp_path, call):
    (tmp_path / "slow.py").write_text(SLOW_IMPORT)
    run = enqueue(db, handler="slow")
    agents.start(handlers={"slow": {"python": "slow:work"}})
    pids_in(tmp_path / "pids")
    db.execute(f"SELECT recurring.{call}")
    (tmp_path / "go").touch()
    wait_for(lambda: run_row(db, run).state != "running")
    assert run_row(db, run).state == ("cancelled" if "cancel" in call else "queued")
    assert not (tmp_path / "begun").exists()


def test_small_attempts_wait_for_a_worker_and_are_handed_back_at_a_stop(app, db, dsn, monkeypatch, tmp_path):
    for name, limit in {"CORES": 1, "_PATIENCE": 600, "_SMALL": 600}.items():
        monkeypatch.setattr(python_kind, name, limit)
    monkeypatch.setattr(python_pool, "CORES", 1)
    runs = [app.enqueue(db, "pid") for _ in range(20)]
    app.start(dsn, concurrency=4, stop_timeout=0)
    assert len({finished(db, run).result for run in runs}) == 1
    app.enqueue(db, "waits_for_file", str(tmp_path / "never"))
    pids_in(tmp_path / "never.pids")
    waiting = app.enqueue(db, "pid")
    wait_for(lambda: run_row(db, waiting).state == "running")
    app.stop()
    assert (run_row(db, waiting).state, outcomes(db, waiting)) == ("queued", None)


def test_an_attempt_that_waited_for_a_busy_worker_does_not_begin_after_a_pause(app, db, dsn, monkeypatch, tmp_path):
    monkeypatch.setattr(python_kind, "_PATIENCE", 600)
    for module in (python_kind, python_pool):
        monkeypatch.setattr(module, "CORES", 1)
    app.start(dsn)
    finished(db, app.enqueue(db, "pid"))
    app.enqueue(db, "waits_for_file", str(tmp_path / "go"))
    pids_in(tmp_path / "go.pids")
    waiting = app.enqueue(db, "pid")
    wait_for(lambda: value(db, "SELECT now() > started_at + '0.1 s' FROM recurring.runs WHERE run_id = %s", waiting))
    db.execute("SELECT recurring.pause_all()")
    (tmp_path / "go").touch()
    wait_for(lambda: run_row(db, waiting).state != "running")
    assert (run_row(db, waiting).state, outcomes(db, waiting)) == ("queued", None)


@pytest.fixture
def app(db, monkeypatch):
    """For an agent inside this process, whose limits a test can change."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import functions

    app = App("shop")
    app.handler()(functions.pid)
    app.handler()(functions.waits_for_file)
    yield app
    app.stop()


@pytest.mark.parametrize("limit", ["IDLE_SECONDS", "LIFETIME_SECONDS", "MOST_ATTEMPTS"])
def test_a_worker_retires(app, db, dsn, monkeypatch, limit):
    monkeypatch.setattr(python_pool if limit == "IDLE_SECONDS" else python_worker, limit, 0.01)
    app.start(dsn)
    worker = finished(db, app.enqueue(db, "pid")).result
    wait_for(lambda: gone(worker))


def test_long_attempts_get_a_worker_each_however_few_the_cores(app, db, dsn, monkeypatch, tmp_path):
    monkeypatch.setattr(python_pool, "_IMPORTS_AT_ONCE", 1)
    for _ in range(3):
        app.enqueue(db, "waits_for_file", str(tmp_path / "go"))
    app.start(dsn, stop_timeout=0)
    assert len(set(pids_in(tmp_path / "go.pids", 3))) == 3
