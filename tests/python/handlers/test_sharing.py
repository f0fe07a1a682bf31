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


@pytest.mark.parametrize(
    "function",
    [
        "stubborn",
        "in_a_thread",
        "in_a_process",
        "in_multiprocessing",
        "in_a_process_pool",
        "in_a_killed_shells_process",
    ],
)
def test_work_that_will_not_end_is_killed_with_its_worker_and_the_others_are_lost(db, start, add, tmp_path, function):
    [neighbour], [culprit] = add("waits"), add(function)
    start("--lease=4s")
    pids = pids_in(tmp_path / "pids", 2)
    db.execute("SELECT recurring.cancel(%s)", [culprit])
    assert finished(db, culprit).state == "cancelled"
    assert gone(*pids, *(pids_in(tmp_path / "child") if "process" in function else []))
    assert f"run {culprit} of work would not stop" in finished(db, neighbour).error
    assert outcomes(db, neighbour) == ["lost"]


def test_a_timeout_also_ends_a_thread_that_an_attempt_has_left(db, start, add):
    [neighbour], [culprit] = add("waits"), add("leaves_thread", timeout="1.5 s")
    start("--lease=4s")
    assert gone(finished(db, culprit).result)
    assert f"run {culprit} of work would not stop" in finished(db, neighbour).error


def test_a_crash_loses_every_attempt_but_an_exit_or_a_thread_costs_the_others_nothing(db, start, add, tmp_path):
    [patient] = add("waits")
    agent = start("--lease=8s", "--concurrency=1")
    [worker] = pids_in(tmp_path / "pids")
    for function in ("exits", "exits_in_a_task"):
        assert finished(db, add(function)[0]).error == "SystemExit: 3"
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
    assert outcomes(db, finished(db, add("cancels_the_workers_task")[0]).run_id) == ["lost"]


def test_connections_are_opened_on_demand_bounded_and_clean(db, start, add):
    start("--concurrency=1", "--worker-connections=3")
    backends = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    for run in add("quick", 20):
        finished(db, run)
    assert value(db, backends) == 2
    runs = [finished(db, run) for run in add("session", 60)]
    assert len({run.result["pid"] for run in runs}) == 3
    assert [(run.result["run_id"], run.result["before"]) for run in runs] == [(run.run_id, "4MB") for run in runs]
    assert finished(db, add("quotes")[0]).result == "\"a b\" = 'it''s'"
    assert "execute one first" in finished(db, add("asks_for_the_backend")[0]).error
    assert "use run.async_connection" in finished(db, add("uses_the_blocking_connection")[0]).error


def test_at_the_connection_limit_a_lookup_takes_an_idle_connection_or_its_attempt_is_lost(
    db, admin, dbname, start, add, tmp_path
):
    [holder] = add("holds_a_connection")
    start("--concurrency=1")
    pids_in(tmp_path / "pids")
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT 1")
    refused = finished(db, add("looks_up", rerun_lost=False)[0])
    assert (outcomes(db, refused.run_id), "too many connections" in refused.error) == (["lost"], True)
    (tmp_path / "go").touch()
    finished(db, holder)
    assert outcomes(db, finished(db, add("looks_up")[0]).run_id) == ["succeeded"]


def test_transactional_attempts_commit_each_with_its_own_success(db, start, add, effects, route):
    runs, [untouched] = add("writes", 40, transactional=True), add("quick", transactional=True)
    [swallows] = add("writes_and_swallows_the_timeout", transactional=True, timeout="0.5 s")
    start("--worker-connections=2", once=True, dsn=route)
    succeeded = [run for run in runs if run % 3]
    assert sorted(map(int, effects())) == succeeded
    assert [run_row(db, run).result for run in runs] == [run if run % 3 else None for run in runs]
    assert (outcomes(db, untouched), outcomes(db, swallows)) == (["succeeded"], ["timed_out"])


def test_a_timeout_ends_the_wait_for_a_connection_to_commit_with(db, start, add, tmp_path):
    [holder] = add("holds_a_connection")
    start("--lease=8s", "--concurrency=1", "--worker-connections=1")
    pids_in(tmp_path / "pids")
    assert outcomes(db, finished(db, add("quick", transactional=True, timeout="0.2 s")[0]).run_id) == ["timed_out"]
    (tmp_path / "go").touch()
    assert finished(db, holder).state == "succeeded"


def test_output_is_kept_from_any_thread_and_of_any_size(db, start, add):
    runs = add("prints_in_threads", 3)
    agent = start("--concurrency=1")
    assert [finished(db, run).output for run in runs] == [f"executor {run}\nthread {run}\n" for run in runs]
    assert finished(db, add("prints_much")[0]).output == "x" * (65536 - 3) + "end"
    assert agent.resident_megabytes(peak=True) < 80


def test_what_attempts_have_changed_in_the_process_is_put_back_after_the_last_or_the_worker_retires(db, start, add):
    start()
    functions = ["changes_the_process", "changes_the_process", "closes_its_output", "quick"]
    first, second, closing, after = (finished(db, add(function)[0]).result for function in functions)
    assert first == second == [closing, [1, ""]]
    assert after != closing


def test_one_function_in_two_apps_with_different_hooks_gets_a_worker_for_each(agents, db, tmp_path):
    (tmp_path / "two.py").write_text(
        "from pg_recurring import App\ndef hook(run): print('hooked'); yield\nasync def work(run): print('work')\n"
        "bare, hooked = App('bare'), App('hooked')\nhooked.around(hook)\n"
        "for app in bare, hooked: app.handler(app.source, concurrency=2)(work)"
    )
    agents.start("--app=two:bare", "--app=two:hooked")
    assert [finished(db, enqueue(db, handler=name)).output for name in ("bare", "hooked")] == [
        "work\n",
        "hooked\nwork\n",
    ]


def test_beside_a_handler_for_any_name_the_runs_of_two_functions_all_start(agents, db, tmp_path):
    work = {"python": "side_by_side:work", "cwd": str(Path(__file__).parent), "env": {"FOLDER": str(tmp_path)}}
    for handler in ["one", "two"] * 20:
        enqueue(db, handler=handler, args="waits")
    agents.start("--concurrency=2", "--poll=1m", handlers={"*": work | {"concurrency": 100}})
    pids_in(tmp_path / "pids", 40)


def test_beside_a_handler_for_any_name_no_more_wait_for_a_worker_than_there_are_slots(agents, db, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, time\nprint(os.getpid(), file=open('pids', 'a'), flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\nasync def work(run): pass"
    )
    runs = [enqueue(db, handler="work") for _ in range(30)]
    agents.start("--concurrency=3", handlers={"work": {"python": "slow:work", "concurrency": 10}, "*": shell("true")})
    pids_in(tmp_path / "pids")
    assert running(db) == 3
    (tmp_path / "go").touch()
    assert {finished(db, run).state for run in runs} == {"succeeded"}


def test_when_all_attempts_end_together_the_backlog_does_not_wait_for_a_tick(db, start, add):
    """Beside a backlog, ticks are a quarter of a second apart. One quicker round is enough to tell."""
    add("ends_with_two_others", 30)
    start("--concurrency=2", concurrency=3)
    wait_for(lambda: value(db, "SELECT count(finished_at) >= 24 FROM recurring.runs"))
    rounds = "SELECT finished_at - lag(finished_at, 6) OVER (ORDER BY finished_at) AS two FROM recurring.runs"
    assert value(db, f"SELECT min(two) < '0.24 s' FROM ({rounds}) rounds")


def test_a_backlog_of_quick_attempts_is_claimed_for_all_places_and_not_slot_by_slot(db, start, add):
    add("quick", 1000)
    start("--concurrency=1", once=True)
    claims, runs = rows(
        db, "SELECT count(DISTINCT started_at), count(*) FROM recurring.runs WHERE state = 'succeeded'"
    )[0]
    assert (runs, claims < 100) == (1000, True), claims


def test_programs_that_end_leave_the_worker_warm(db, start, add):
    start("--concurrency=1")
    assert (
        len({finished(db, run).result for run in add("runs_programs", 10)} | {finished(db, add("quick")[0]).result})
        == 1
    )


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


def test_a_pause_holds_for_attempts_that_have_waited_for_a_blocked_event_loop(db, start, add):
    start("--concurrency=4")
    finished(db, add("quick")[0])
    with db.transaction():
        [pauses], others = add("pauses_and_blocks"), add("quick", 3)
    finished(db, pauses)
    wait_for(lambda: running(db) == 0)
    assert [run_row(db, run).state for run in others] == ["queued"] * 3

    blocking = add("blocks", 3)
    db.execute("SELECT recurring.resume_all()")
    assert [outcomes(db, finished(db, run).run_id) for run in others + blocking] == [["succeeded"]] * 6


def test_the_second_check_of_an_attempt_does_not_count_towards_its_timeout(db, admin, start, add):
    start()
    finished(db, add("quick")[0])
    admin.execute("""CREATE OR REPLACE FUNCTION recurring.begin_attempt(run_id bigint, token uuid) RETURNS boolean
                     RETURN pg_sleep(1.5) IS NOT NULL""")
    with db.transaction():
        _, [held_up] = add("blocks"), add("quick", timeout="1.5 s")
    finished(db, held_up)
    assert outcomes(db, held_up) == ["succeeded"]


def test_an_event_loop_that_is_always_blocked_still_gets_through_its_attempts(db, start, add, tmp_path):
    add("keeps_blocking")
    start("--concurrency=1")
    [worker] = pids_in(tmp_path / "pids")
    assert [finished(db, run).result for run in add("quick", 2)] == [worker] * 2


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


@pytest.mark.parametrize(("handler", "concurrency"), [("work", 100), ("work", 1), ("true", 1)])
def test_a_run_whose_time_zone_the_server_has_lost_fails_and_says_so(db, start, tmp_path, handler, concurrency):
    db.execute(
        """SELECT recurring.schedule('a', '@yearly', handler => %s, args => '"waits"', time_zone => 'Asia/Tokyo')""",
        [handler],
    )
    run = value(db, "SELECT recurring.run_now('a')")
    db.execute("UPDATE recurring._definitions SET rule.zone = 'Gone/Away'")
    start(concurrency=concurrency, once=True)
    row = run_row(db, run)
    assert (row.state, row.error) == ("failed", "the server no longer knows the time zone Gone/Away")
    assert not (tmp_path / "pids").exists()
