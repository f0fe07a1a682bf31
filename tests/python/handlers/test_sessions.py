"""Everything in a handler's session ends with it, and a shortage of descriptors makes runs wait."""

import resource
import subprocess
import sys

import pytest

from agents import enqueue, finished, gone, outcomes, pids_in, shell, sleeping_backend
from support import rows, wait_for

# timeout(1) puts itself and its command into a process group of their own.
OTHER_GROUP = "timeout 600 sh -c 'echo $$ >> pids; exec sleep 600' > /dev/null 2>&1"


def test_attempts_do_not_overlap_through_another_process_group(agents, db, tmp_path):
    script = f"exec 9> lock; flock --wait 0.1 9 || echo overlap >> overlaps; {OTHER_GROUP}; echo done"
    run = enqueue(db, handler="work", timeout="0.5 s", max_attempts=2, retry_delay="0 s")
    agents.once(handlers={"work": shell(script)})
    assert outcomes(db, run) == ["timed_out"] * 2
    assert not (tmp_path / "overlaps").exists()
    assert gone(*pids_in(tmp_path / "pids"))


def test_another_group_ends_when_the_handler_exits(agents, db, tmp_path):
    run = enqueue(db, handler="work")
    agents.once(handlers={"work": shell(f"{OTHER_GROUP} & while [ ! -s pids ]; do sleep 0.01; done")})
    assert finished(db, run).state == "succeeded"
    assert gone(*pids_in(tmp_path / "pids"))


@pytest.mark.parametrize(("fault", "lease"), [("kill", "10m"), ("freeze", "2s")])
def test_the_keeper_kills_the_whole_session(agents, db, tmp_path, fault, lease):
    enqueue(db, handler="work")
    agent = agents.start(f"--lease={lease}", handlers={"work": shell(f"{OTHER_GROUP}; echo done")})
    pids = pids_in(tmp_path / "pids")
    getattr(agent, fault)()
    wait_for(lambda: gone(*pids), timeout=20)


def test_a_killed_handlers_statement_ends_before_its_failure_is_recorded(agents, db, cluster):
    run = enqueue(db, handler="psql")
    psql = {"command": [str(cluster.bin / "psql"), "-Xc", "SELECT pg_sleep(600)"], "database": True}
    agents.start(handlers={"psql": psql})
    backend = sleeping_backend(db)
    db.execute("SELECT recurring.cancel(%s)", [run])
    finished(db, run)
    assert rows(db, "SELECT FROM pg_stat_activity WHERE pid = %s", backend) == []


@pytest.mark.parametrize("already_open", [0, 70])
def test_runs_wait_for_descriptors(db, dsn, tmp_path, already_open):
    """With most descriptors taken by the program around it, the agent meets the limit sooner than it reckons."""
    (tmp_path / "agent.json").write_text('{"handlers": {"nap": {"command": ["sleep", "0.1"]}}}')
    db.execute("SELECT recurring.enqueue(handler => 'nap', rerun_lost => false) FROM generate_series(1, 60)")
    program = f"import os; [os.dup(2) for _ in range({already_open})]; from pg_recurring.cli import main; main()"
    agent = subprocess.Popen(
        [sys.executable, "-c", program, "agent", "--dsn", dsn, "--config=agent.json", "--concurrency=60", "--once"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    assert agent.wait(60) == 0
    assert rows(db, "SELECT state, attempt, count(*) FROM recurring.runs GROUP BY 1, 2") == [("succeeded", 1, 60)]
