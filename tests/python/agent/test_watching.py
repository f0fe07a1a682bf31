"""What an agent shows of itself and of its runs: check-ins, live output, its log and its liveness file."""

import json

from agents import enqueue, finished, run_row, shell
from support import rows, wait_for

STEPS = "echo first; while [ ! -e open ]; do sleep 0.02; done; printf 'second\\n\\033[0mlast'"


def test_an_agent_is_alive_only_while_it_checks_in(agents, db):
    killed, stopped, running = (agents.start("--lease=1s") for _ in range(3))
    once = agents.once()
    killed.kill()
    stopped.stop()
    expected = {killed.pid: "late", stopped.pid: "stopped", running.pid: "alive", once.pid: "stopped"}
    wait_for(lambda: dict(rows(db, "SELECT pid, state FROM recurring.agents")) == expected, timeout=20)
    assert rows(db, "SELECT pid FROM recurring.agents WHERE alive") == [(running.pid,)]


def test_a_timers_agent_raises_no_alarm_until_a_start_is_missed(agents, db):
    db.execute("SELECT recurring.schedule('j', '@yearly', 'SELECT 1')")
    agents.once()
    assert rows(db, "SELECT problem FROM recurring.health") == []
    db.execute("SELECT set_config('recurring.now', (now() + interval '121 seconds')::text, false)")
    assert ("no_agent",) in rows(db, "SELECT problem FROM recurring.health")


def test_output_is_there_while_a_handler_runs_and_survives_its_agent(agents, db):
    run = enqueue(db, handler="steps", rerun_lost=False)
    agent = agents.start("--lease=1s", handlers={"steps": shell(STEPS)})
    wait_for(lambda: run_row(db, run).output == "first\n", timeout=20)
    agent.kill()
    wait_for(lambda: (run_row(db, run).waiting_for or "").startswith("its agent, which is late"), timeout=20)
    wait_for(lambda: db.execute("SELECT recurring.tick()") and run_row(db, run).finished_at)
    assert (run_row(db, run).state, run_row(db, run).output) == ("failed", "first\n")


def test_live_output_does_not_break_a_serializable_job(agents, db, admin, dbname):
    admin.execute(f"ALTER DATABASE {dbname} SET default_transaction_isolation = serializable")
    db.execute("SELECT pg_advisory_lock(7)")
    run = enqueue(db, "DO $$ BEGIN RAISE NOTICE 'begun'; PERFORM pg_advisory_xact_lock(7); END $$")
    agents.start("--poll=100ms")
    wait_for(lambda: run_row(db, run).output == "NOTICE: begun\n", timeout=20)
    db.execute("SELECT pg_advisory_unlock(7)")
    wait_for(lambda: "begun" in finished(db, run).output, timeout=20)
    assert (run_row(db, run).attempt, run_row(db, run).output.count("begun")) == (1, 1)


def test_output_is_forwarded_line_by_line_whatever_the_log_level(agents, db, tmp_path):
    run = enqueue(db, handler="steps")
    agent = agents.spawn("--forward-output", "--log-level=error", handlers={"steps": shell(STEPS)})
    agent.wait_for_log(f"run {run} of steps | first")
    (tmp_path / "open").touch()
    agent.wait_for_log("last")
    assert [line.partition(" | ")[2] for line in agent.log.splitlines()] == ["first", "second", "\\x1b[0mlast"]
    assert finished(db, run).output == "first\nsecond\n\x1b[0mlast"
    agent.stop()

    run = enqueue(db, handler="long")
    log = agents.once(
        "--forward-output", "--log-format=json", handlers={"long": shell("yes € | head -n 90000 | tr -d '\\n'")}
    ).log
    records = [record for record in map(json.loads, log.splitlines()) if "output" in record]
    assert "".join(record["output"] for record in records) == "€" * 90000
    assert {record["run_id"] for record in records} == {run}


def test_the_liveness_file_stays_fresh_while_jobs_fail_and_a_server_is_away(agents, db, tmp_path):
    run, file = enqueue(db, "SELECT 1 / 0"), tmp_path / "alive"
    agents.start("--liveness-file", file, "--dsn", f"host={tmp_path}")
    assert finished(db, run).state == "failed"
    touched = file.stat().st_mtime
    wait_for(lambda: file.stat().st_mtime > touched, timeout=20)
    refused = agents.spawn("--liveness-file", tmp_path / "absent/alive")
    assert (refused.wait(), "cannot write --liveness-file" in refused.log) == (1, True)
