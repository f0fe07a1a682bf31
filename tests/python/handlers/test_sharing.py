"""Attempts of an async function that share one worker."""

from pathlib import Path

import pytest

from agents import enqueue, finished, gone, outcomes, pids_in, run_row, shell, sleeping_backend
from pg_recurring import App
from pg_recurring.base.errors import ConfigError, RecurringError
from pg_recurring.config import load_configs
from support import rows, value, wait_for


@pytest.fixture
def start(agents, tmp_path):
    def start(*options, concurrency=100, once=False, **settings):
        work = {"python": "side_by_side:work", "cwd": str(Path(__file__).parent), "env": {"FOLDER": str(tmp_path)}}
        handlers = {"work": work | {"concurrency": concurrency}, "true": shell("true")}
        return (agents.once if once else agents.start)(*options, handlers=handlers, **settings)

    return start


@pytest.fixture
def add(db):
    def add(function, count=1, **options):
        with db.transaction():
            return [enqueue(db, handler="work", args=function, **options) for _ in range(count)]

    return add


def running(db):
    return value(db, "SELECT count(*) FROM recurring.runs WHERE state = 'running'")


def test_200_waiting_jobs_need_two_workers_and_each_keeps_what_is_its_own(db, start, add, tmp_path):
    runs = add("waits", 230)
    start("--concurrency=2", "--poll=100ms")
    workers = set(pids_in(tmp_path / "pids", 200))
    assert wait_for(lambda: run_row(db, runs[0]).output) == f"printed {runs[0]}\n"
    assert (len(workers), running(db)) == (2, 200)
    (tmp_path / "go").touch()
    for run in (finished(db, run) for run in runs):
        assert run.output == f"printed {run.run_id}\nlogged {run.run_id}\nthread é {run.run_id}\n"
        assert (run.result[0] in workers, run.result[1:], run.attempt) == (True, [None, run.run_id], 1)


def test_a_shared_worker_takes_one_slot_and_gives_it_up_for_a_more_urgent_run(db, start, add, tmp_path):
    add("waits", 3)
    start("--concurrency=1", concurrency=5)
    pids_in(tmp_path / "pids", 3)
    assert finished(db, add("quick")[0]).state == "succeeded"
    with db.transaction():
        urgent, [later] = enqueue(db, handler="true", priority=1), add("quick")
        [joins] = add("quick", priority=0)
    finished(db, joins)
    assert [run_row(db, run).state for run in (urgent, later)] == ["queued", "queued"]
    (tmp_path / "go").touch()
    assert finished(db, urgent).finished_at <= finished(db, later).started_at


def test_a_timeout_or_a_cancel_ends_only_that_task(db, start, add, tmp_path):
    [neighbour], [cancelled], [in_database] = add("waits"), add("sleeps"), add("sleeps_in_database")
    start()
    [worker, _] = pids_in(tmp_path / "pids", 2)
    backend = sleeping_backend(db)
    [timed] = add("sleeps", timeout="0.2 s")
    db.execute("SELECT recurring.cancel(%s), recurring.cancel(%s)", [cancelled, in_database])
    for run, outcome in {timed: "timed_out", cancelled: "cancelled"}.items():
        assert finished(db, run).output.startswith("finally\nchild ended\n")
        assert outcomes(db, run) == [outcome]
    assert finished(db, in_database).state == "cancelled"
    assert not value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'", backend)
    (tmp_path / "go").touch()
    assert (finished(db, neighbour).result[0], outcomes(db, neighbour)) == (worker, ["succeeded"])


@pytest.mark.parametrize("function", ["stubborn", "in_a_thread", "in_a_process"])
def test_work_that_will_not_end_is_killed_with_its_worker_and_the_others_are_lost(db, start, add, tmp_path, function):
    [neighbour], [culprit] = add("waits"), add(function)
    start("--lease=4s")
    pids = pids_in(tmp_path / "pids", 2)
    db.execute("SELECT recurring.cancel(%s)", [culprit])
    assert finished(db, culprit).state == "cancelled"
    assert gone(*pids, *(pids_in(tmp_path / "child") if function == "in_a_process" else []))
    assert f"run {culprit} of work would not stop" in finished(db, neighbour).error
    assert outcomes(db, neighbour) == ["lost"]


def test_a_crash_loses_every_attempt_but_an_exit_or_a_thread_costs_the_others_nothing(db, start, add, tmp_path):
    [patient] = add("waits")
    agent = start("--lease=8s", "--concurrency=1")
    [worker] = pids_in(tmp_path / "pids")
    assert finished(db, add("exits")[0]).error == "SystemExit: 3"
    [leaves] = add("leaves_thread")
    seen = "SELECT FROM recurring.agents WHERE seen_at > %s + interval '1.2 s'"
    began = wait_for(lambda: run_row(db, leaves).started_at)
    wait_for(lambda: rows(db, seen, began))
    assert (run_row(db, leaves).state, gone(worker)) == ("running", False)
    (tmp_path / "go").touch()
    assert finished(db, patient).state == finished(db, leaves).state == "succeeded"
    assert gone(worker)
    agent.wait_for_log('left the thread "left" running')

    [sleeper] = add("sleeps")
    pids_in(tmp_path / "pids", 2)
    [crash] = add("crashes")
    assert "killed by signal 6" in finished(db, sleeper).error
    assert outcomes(db, sleeper) == outcomes(db, finished(db, crash).run_id) == ["lost"]


def test_connections_are_opened_on_demand_bounded_and_clean(db, start, add):
    start("--concurrency=1", "--worker-connections=3")
    backends = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    for run in add("quick", 20):
        finished(db, run)
    assert value(db, backends) == 2
    runs = [finished(db, run) for run in add("session", 60)]
    assert len({run.result["pid"] for run in runs}) == 3
    assert [(run.result["run_id"], run.result["before"]) for run in runs] == [(run.run_id, "4MB") for run in runs]
    assert "use run.async_connection" in finished(db, add("uses_the_blocking_connection")[0]).error


def test_transactional_attempts_commit_each_with_its_own_success(db, start, add, effects, route):
    runs, [untouched] = add("writes", 40, transactional=True), add("quick", transactional=True)
    [swallows] = add("writes_and_swallows_the_timeout", transactional=True, timeout="0.5 s")
    start("--worker-connections=2", once=True, dsn=route)
    succeeded = [run for run in runs if run % 3]
    assert sorted(map(int, effects())) == succeeded
    assert [run_row(db, run).result for run in runs] == [run if run % 3 else None for run in runs]
    assert (outcomes(db, untouched), outcomes(db, swallows)) == (["succeeded"], ["timed_out"])


def test_a_queues_limit_and_a_pause_hold_for_free_places(db, start, add, tmp_path):
    db.execute("SELECT recurring.set_queue('narrow', 3)")
    add("waits", 10, queue="narrow")
    start()
    pids_in(tmp_path / "pids", 3)
    finished(db, add("quick")[0])
    assert running(db) == 3
    db.execute("SELECT recurring.pause_all()")
    (tmp_path / "go").touch()
    wait_for(lambda: running(db) == 0)
    assert len(pids_in(tmp_path / "pids")) == 3


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_lost_agents_shared_worker_is_gone_before_the_rerun(db, start, add, tmp_path, fault):
    runs = add("waits", 3, rerun_lost=True)
    lost = start("--lease=3s")
    first = pids_in(tmp_path / "pids", 3)
    getattr(lost, fault)()
    start()
    pids_in(tmp_path / "pids", 4)
    assert gone(*first)
    (tmp_path / "go").touch()
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["lost", "succeeded"]] * 3


def test_only_an_async_function_in_a_kept_worker_can_have_a_concurrency(agents, db, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import functions

    app = App("shop")
    app.job("@daily", concurrency=100)(functions.sleeps_async)
    assert app.config().handlers["sleeps_async"].concurrency == 100
    for declare, problem in {
        lambda: app.handler(concurrency=2)(functions.pid): "only an `async def` function",
        lambda: app.handler(concurrency=0)(functions.blocks_async): "from 1 to 1000, not 0",
        lambda: App("shop", reuse=False).handler(concurrency=2)(functions.blocks_async): "rules out",
    }.items():
        with pytest.raises(RecurringError, match=problem):
            declare()
    (tmp_path / "bad.yml").write_text("handlers:\n  dump:\n    command: [pg_dump]\n    concurrency: 2\n")
    with pytest.raises(ConfigError, match=r"4.*rules out command"):
        load_configs([tmp_path / "bad.yml"], {})
    run = enqueue(db, handler="plain")
    agents.once(handlers={"plain": {"python": "functions:pid", "cwd": str(Path(__file__).parent), "concurrency": 2}})
    assert "only an `async def` function" in run_row(db, run).error
