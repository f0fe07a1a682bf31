"""Waking, claiming, --once, several agents, stopping and the log."""

import json
import signal

import psutil
import psycopg

from agents import enqueue, gone, outcomes, pids_in, run_row, shell, sleeping_backend
from support import rows, value, wait_for

GATED = "echo $$ >> pids; while [ ! -e open ]; do sleep 0.02; done"


def test_it_wakes_for_a_notify_and_for_the_next_due_instant(agents, db):
    agents.start("--poll=1m")
    db.execute("SELECT recurring.schedule('soon', '* * * * * *', 'SELECT 1', max_runs => 1)")
    later = enqueue(db, "SELECT 1", run_at=value(db, "SELECT now() + interval '0.5 s'"))
    retried = enqueue(db, "SELECT 1 / 0", max_attempts=2, retry_delay="0.2 s")
    wait_for(
        lambda: value(db, "SELECT bool_and(finished_at IS NOT NULL) AND count(*) = 3 FROM recurring.runs"), timeout=20
    )
    assert run_row(db, later).started_at >= run_row(db, later).scheduled_for
    assert outcomes(db, retried) == ["failed", "failed"]


def test_several_agents_run_each_job_once(agents, db, effects):
    team = [agents.spawn("--concurrency=3") for _ in range(3)]
    for agent in team:
        agent.wait_for_log("connected to")
    job = "INSERT INTO effects (what) SELECT recurring.args() FROM pg_sleep(0.005)"
    db.execute(
        "SELECT recurring.schedule('job ' || n, '1 hour', %s, args => to_jsonb(n)) FROM generate_series(1, 300) n",
        [job],
    )
    wait_for(lambda: len(effects()) >= 300)
    assert value(db, "SELECT count(*) FROM recurring.agents WHERE alive") == 3
    assert [agent.stop() for agent in team] == [0, 0, 0]
    assert sorted(map(int, effects())) == list(range(1, 301))
    assert value(db, "SELECT count(DISTINCT agent) FROM recurring.runs") > 1
    assert value(db, "SELECT count(*) FROM recurring.agents WHERE alive") == 0


def test_it_takes_only_what_it_has_room_for_from_its_own_queues(agents, db, tmp_path):
    ours = [enqueue(db, handler="gated", queue="reports") for _ in range(5)]
    other = enqueue(db, "SELECT 1")
    agent = agents.spawn("--once", "--queue=reports", "--concurrency=2", handlers={"gated": shell(GATED)})
    pids_in(tmp_path / "pids", 2)
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE state = 'running'") == 2
    assert rows(db, "SELECT pid, queues, handlers FROM recurring.agents") == [(agent.pid, ["reports"], ["gated"])]
    (tmp_path / "open").touch()
    assert agent.wait() == 0
    assert [run_row(db, run).state for run in [*ours, other]] == ["succeeded"] * 5 + ["queued"]


def test_once_follows_a_pipeline_and_leaves_the_future_alone(agents, db, effects):
    add = "INSERT INTO effects (what) VALUES ('{}')".format
    db.execute("SELECT recurring.schedule('extract', '1 hour', %s)", [add("extract")])
    db.execute("SELECT recurring.schedule('report', sql => %s, after => 'extract')", [add("report")])
    enqueue(db, add("tomorrow"), run_at=value(db, "SELECT now() + interval '1 day'"))
    agents.once()
    assert effects() == ["extract", "report"]


def test_a_locked_due_row_does_not_make_it_spin(agents, db, dsn):
    db.execute("SELECT recurring.schedule('held', '1 hour', 'SELECT 1')")
    with psycopg.connect(dsn) as other:
        other.execute("SELECT recurring.tick()")
        agents.once()
        other.rollback()
    wait_for(lambda: value(db, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()") == 1)
    assert value(db, "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()") < 200
    assert value(db, "SELECT count(*) FROM recurring.runs") == 0


def test_a_connection_limit_slows_jobs_down_and_fails_none(agents, db, admin, dbname):
    runs = [enqueue(db, "SELECT pg_sleep(0.01)", rerun_lost=False) for _ in range(20)]
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT 5")
    agent = agents.once()
    assert "too many connections" in agent.log
    assert [outcomes(db, run) for run in runs] == [["succeeded"]] * 20


def test_sigterm_lets_work_finish_and_claims_no_more(agents, db, tmp_path):
    run = enqueue(db, handler="gated")
    agent = agents.start(handlers={"gated": shell(GATED)})
    pids_in(tmp_path / "pids")
    keeper = agent.keeper()
    agent.signal(signal.SIGTERM)
    agent.wait_for_log("stopping")
    late = enqueue(db, "SELECT 1")
    (tmp_path / "open").touch()
    assert agent.wait() == 0
    assert (run_row(db, run).state, run_row(db, late).state) == ("succeeded", "queued")
    assert gone(keeper.pid)


def test_what_outlasts_the_stop_timeout_is_stopped_and_handed_back(agents, db, tmp_path):
    again = enqueue(db, handler="polite", rerun_lost=True)
    never_twice = enqueue(db, handler="polite")
    sql = enqueue(db, "SELECT pg_sleep(600)")
    polite = shell("trap 'exit 0' TERM; echo $$ >> pids; sleep 600 & wait")
    agent = agents.start("--stop-timeout=100ms", handlers={"polite": polite})
    pids = [*pids_in(tmp_path / "pids", 2), sleeping_backend(db)]
    assert agent.stop() == 0
    assert [outcomes(db, run) for run in (again, never_twice, sql)] == [["lost"]] * 3
    assert [run_row(db, run).state for run in (again, never_twice, sql)] == ["retrying", "failed", "retrying"]
    wait_for(lambda: gone(*pids))


def test_a_second_signal_does_not_wait(agents, db, tmp_path):
    run = enqueue(db, handler="gated")
    agent = agents.start("--stop-timeout=1h", handlers={"gated": shell(GATED)})
    pids_in(tmp_path / "pids")
    agent.signal(signal.SIGINT)
    agent.wait_for_log("stopping")
    assert agent.stop() == 0
    assert outcomes(db, run) == ["lost"]


def test_logs_show_control_characters_instead_of_sending_them(agents, db):
    sql = "DO $$ BEGIN RAISE E'red \\x1b[31m\\rforged\\nsecond line'; END $$"
    enqueue(db, sql)
    assert "failed after" in (log := agents.once("--log-level=warning").log)
    assert log.endswith(": red \\x1b[31m\\rforged\n")
    assert log.count("\n") == 1
    run = enqueue(db, sql)
    records = [json.loads(line) for line in agents.once("--log-format=json").log.splitlines()]
    [record] = [record for record in records if record.get("run_id") == run]
    assert (record["level"], record["outcome"], record["error"]) == ("warning", "failed", "red \x1b[31m\rforged")


def test_it_stays_small_and_leaks_nothing(agents, db):
    agent = agents.start(handlers={"true": {"command": ["true"]}})
    process = psutil.Process(agent.pid)

    def burst():
        db.execute("SELECT recurring.enqueue('SELECT 1') FROM generate_series(1, 1000)")
        db.execute("SELECT recurring.enqueue(handler => 'true') FROM generate_series(1, 60)")
        wait_for(lambda: not value(db, "SELECT count(*) FROM recurring.runs WHERE finished_at IS NULL"))
        return agent.resident_megabytes(), process.num_fds()

    (memory, files), (memory_later, files_later) = burst(), burst()
    assert memory_later < memory + 1
    assert files_later < files + 20
    assert process.children() == [agent.keeper()]
