"""Command and Python handlers, well-behaved and not."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from agents import enqueue, finished, gone, outcomes, pids_in, run_row, shell
from pg_recurring.agent.handlers import keeper_process
from support import value, wait_for

FAMILY = "sleep 600 & echo $$ $! >> pids; wait"


def test_a_command_gets_its_arguments_and_its_run(agents, db, tmp_path):
    db.execute("""
        SELECT recurring.schedule('nächtlich', handler => 'show', args => '{"n": 1.50}', time_zone => 'Asia/Tokyo',
                                  start_at => date_trunc('second', now()))""")
    no_args = enqueue(db, handler="cat")
    words = enqueue(db, handler="other; rm", run_at="2020-01-02 03:04:05Z")
    (tmp_path / "sub").mkdir()
    show = shell("cat; echo; pwd; env | grep -E '^(RECURRING_|EXTRA)' | sort >&2", env={"EXTRA": "x"}, cwd="sub")
    anything = {"command": ["echo", "{run_id}/{job_id}", "{scheduled_for}", "{handler} $HOME *"]}
    agents.once(handlers={"show": show, "cat": {"command": ["cat"]}, "*": anything})
    run = run_row(db, value(db, "SELECT run_id FROM recurring.runs WHERE job IS NOT NULL"))
    utc, tokyo = (
        value(db, "SELECT %s AT TIME ZONE %s", run.scheduled_for, zone).isoformat() for zone in ("UTC", "Asia/Tokyo")
    )
    assert run.output.splitlines() == [
        '{"n": 1.50}',
        str(tmp_path / "sub"),
        "EXTRA=x",
        "RECURRING_ATTEMPT=1",
        "RECURRING_HANDLER=show",
        "RECURRING_JOB=nächtlich",
        f"RECURRING_JOB_ID={run.job_id}",
        "RECURRING_PRIORITY=100",
        "RECURRING_QUEUE=default",
        f"RECURRING_RUN_ID={run.run_id}",
        f"RECURRING_SCHEDULED_FOR={utc}Z",
        f"RECURRING_SCHEDULED_LOCAL={tokyo}",
    ]
    assert (run_row(db, no_args).state, run_row(db, no_args).output) == ("succeeded", None)
    assert run_row(db, words).output == f"{words}/ 2020-01-02T03:04:05Z {{handler}} $HOME *\n"


def test_how_a_command_ends(agents, db):
    handlers = {
        "fails": shell("echo working; echo disk full >&2; exit 3"),
        "tolerated": shell("exit 24", ok_exit=[0, 24]),
        "crashes": shell("kill -ABRT $$"),
        "missing": {"command": ["/no/such/program"]},
        "deaf": shell("exit 0"),
        "slow_reader": shell("sleep 0.2; wc -c"),
        "binary": {"command": ["printf", r"a\000b\377\303"]},
    }
    runs = {name: enqueue(db, handler=name, args="x" * 900_000) for name in [*handlers, "not_ours"]}
    agents.once(handlers=handlers)
    ended = {name: run_row(db, run) for name, run in runs.items()}
    assert ended["fails"].error == "exit status 3: disk full"
    assert ended["crashes"].error.startswith("killed by signal 6")
    assert ended["missing"].error.startswith("cannot start /no/such/program: [Errno 2]")
    assert ended["tolerated"].state == ended["deaf"].state == "succeeded"
    assert ended["slow_reader"].output == "900002\n"
    assert ended["binary"].output == "a\ufffdb\ufffd\ufffd"
    assert ended["not_ours"].state == "queued"


def test_output_that_the_databases_encoding_lacks_is_escaped(agents, cluster):
    cluster.psql("CREATE DATABASE latin OWNER app ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    cluster.psql("CREATE EXTENSION pg_recurring; SELECT recurring.enqueue(handler => 'price')", "latin", "app")
    agents.once(dsn=cluster.dsn("latin", "app"), handlers={"price": shell("printf 5€")})
    assert cluster.psql("SELECT state, output FROM recurring.runs", "latin", "app") == "succeeded|5\\u20ac\n"


def test_only_a_database_command_inherits_the_connection(agents, db, dsn, cluster):
    env = {
        "PGPASSWORD": "sesame",
        "DATABASE_URL": "postgresql://app:sesame@db/shop",
        "PG_RECURRING_WEB_TOKEN": "sesame",
    }
    psql = {
        "command": [str(cluster.bin / "psql"), "-XAtc", "SELECT current_user, recurring.run_id()"],
        "database": True,
    }
    plain, connected = enqueue(db, handler="plain"), enqueue(db, handler="psql")
    plain_handler = shell("env | grep -E '^(PG|DATABASE_URL|PLAIN)'")
    agents.once(handlers={"plain": plain_handler, "psql": psql}, env=env | {"PG_RECURRING_DSN": dsn, "PLAIN": "kept"})
    assert [line for line in run_row(db, plain).output.splitlines() if not line.startswith("PG_CONFIG")] == [
        "PLAIN=kept"
    ]
    assert run_row(db, connected).output == f"app|{connected}\n"


def test_a_password_is_withheld_however_it_is_written(agents, db):
    secrets = {
        "X_PARTLY_ENCODED": "pgsql://app:it's%40a%2fb@db/shop",
        "X_ESCAPED": r"host=db password='it\'s@a/b'",
        "X_UNKNOWN_URL": "postgresql+psycopg://app:from-pgpass@db/shop",
        "X_UNKNOWN_QUERY": "jdbc:postgresql://db/shop?user=app&password=from-pgpass",
        "X_UNKNOWN_PAIRS": "dbname=shop password=from-pgpass",
    }
    harmless = {"X_URL": "postgresql://app@db:5432/shop", "X_PAIRS": "dbname=shop", "X_MAIL": "smtp://me:own@mail"}
    names = shell("env | grep -o '^X_[A-Z_]*'")
    plain, trusted = enqueue(db, handler="plain"), enqueue(db, handler="trusted")
    handlers = {"plain": names, "trusted": names | {"database": True}}
    agents.once(handlers=handlers, env=secrets | harmless | {"PGPASSWORD": "it's@a/b"})
    assert set(run_row(db, plain).output.split()) == set(harmless)
    assert set(run_row(db, trusted).output.split()) == set(secrets | harmless)


def test_a_flood_of_output_costs_no_memory_and_holds_up_nothing(agents, db, tmp_path):
    flood = shell(
        "head -c 2000000000 /dev/zero; echo $$ > pids; while [ ! -e enough ]; do yes | head -c 9999999; done; echo end"
    )
    agent = agents.start(handlers={"flood": flood, "deaf": shell("sleep 600")})
    before = agent.resident_megabytes()
    run = enqueue(db, handler="flood")
    pids_in(tmp_path / "pids")
    assert outcomes(db, finished(db, enqueue(db, handler="deaf", args="x" * 900_000, timeout="0.1 s")).run_id) == [
        "timed_out"
    ]
    assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
    (tmp_path / "enough").touch()
    output = finished(db, run).output
    assert (len(output), output[-7:]) == (65536, "y\nyend\n")
    assert agent.resident_megabytes(peak=True) < before + 20


def test_a_timeout_sends_sigterm_and_then_sigkill_to_the_whole_group(agents, db, tmp_path):
    polite = shell("trap 'echo bye; exit 0' TERM; sleep 600 & wait")
    stubborn = shell(f"trap '' TERM; {FAMILY}")
    runs = [enqueue(db, handler=name, timeout="0.5 s") for name in ("polite", "stubborn")]
    agents.once("--lease=2s", handlers={"polite": polite, "stubborn": stubborn})
    assert [outcomes(db, run) for run in runs] == [["timed_out"], ["timed_out"]]
    assert run_row(db, runs[0]).output == "bye\n"
    assert gone(*pids_in(tmp_path / "pids", 2))


def test_cancel_reaches_a_handler_without_waiting_for_the_next_poll(agents, db, tmp_path):
    agents.start("--poll=1m", "--lease=10m", handlers={"family": shell(FAMILY)})
    run = enqueue(db, handler="family")
    pids = pids_in(tmp_path / "pids", 2)
    db.execute("SELECT recurring.cancel(%s)", [run])
    wait_for(lambda: gone(*pids), timeout=20)
    assert finished(db, run).state == "cancelled"


def test_what_a_handler_leaves_running_ends_with_its_attempt(agents, db, tmp_path):
    run = enqueue(db, handler="leaves")
    agents.once(handlers={"leaves": shell("sleep 600 & echo $! > pids; (sleep 0.1; echo last words) &")})
    assert (run_row(db, run).state, run_row(db, run).output) == ("succeeded", "last words\n")
    assert gone(*pids_in(tmp_path / "pids"))


def test_a_handler_outlives_many_leases_while_its_agent_renews_them(agents, db):
    run = enqueue(db, handler="long")
    agents.once("--lease=2s", handlers={"long": shell("sleep 2.5")})
    assert outcomes(db, run) == ["succeeded"]


@pytest.mark.parametrize("keeper_dies_first", [False, True])
def test_handlers_die_with_their_agent(agents, db, tmp_path, keeper_dies_first):
    enqueue(db, handler="family")
    agent = agents.start("--lease=10m", handlers={"family": shell(FAMILY)})
    pids = pids_in(tmp_path / "pids", 2)
    keeper = agent.keeper()
    if keeper_dies_first:
        keeper.kill()
        keeper = wait_for(lambda: (found := agent.keeper()) and found.pid != keeper.pid and found, timeout=20)
        finished(db, enqueue(db, "SELECT 1"))
        assert not gone(*pids)
    agent.kill()
    wait_for(lambda: gone(*pids, keeper.pid), timeout=20)


def test_a_frozen_agents_handler_is_killed_and_counts_as_lost(agents, db, tmp_path):
    run = enqueue(db, handler="family", rerun_lost=False)
    agent = agents.start("--lease=2s", handlers={"family": shell(FAMILY)})
    pids = pids_in(tmp_path / "pids", 2)
    agent.freeze()
    wait_for(lambda: gone(*pids), timeout=20)
    agent.thaw()
    assert finished(db, run).state == "failed"
    assert outcomes(db, run) == ["lost"]


@pytest.mark.parametrize("agent_dies", [False, True])
def test_the_keeper_finds_a_handler_that_it_was_never_told_the_id_of(agent_dies):
    command = [sys.executable, keeper_process.__file__, str(os.getpid()), str(os.getsid(0))]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as keeper,
        subprocess.Popen(["sleep", "20"], stdout=subprocess.PIPE, start_new_session=True) as handler,
    ):
        deadline = time.monotonic() + (600 if agent_dies else 0.5)
        keeper.stdin.write(f"token {deadline} 0 {os.fstat(handler.stdout.fileno()).st_ino}\n".encode())
        if agent_dies:
            keeper.stdin.close()
        assert handler.wait() == -signal.SIGKILL


def test_python_handlers(agents, db, tmp_path, effects):
    (tmp_path / "reports.py").write_text("""
import json

def daily(run):
    with run.connect() as conn:
        conn.execute("INSERT INTO effects (what) VALUES (recurring.run_id())")
    print(json.dumps([run.run_id, run.attempt, run.job, run.args, str(run.scheduled_for), str(run.timeout), run.queue]))

async def awaited(run):
    print("awaited")

def broken(run):
    raise KeyError("region")
""")
    names = ("daily", "awaited", "broken", "absent")
    runs = {
        name: enqueue(db, handler=name, args={"é": [1]}, run_at="2020-01-02 03:04:05.5Z", timeout="1 min")
        for name in names
    }
    agents.once(handlers={name: {"python": f"reports:{name}"} for name in names})
    daily, awaited, broken, absent = (run_row(db, runs[name]) for name in names)
    when = "2020-01-02 03:04:05.500000+00:00"
    assert json.loads(daily.output) == [daily.run_id, 1, None, {"é": [1]}, when, "0:01:00", "default"]
    assert effects() == [str(daily.run_id)]
    assert awaited.output == "awaited\n"
    assert broken.error == "KeyError: 'region'"
    assert 'reports.py", line 13, in broken' in broken.output
    assert "has no attribute 'absent'" in absent.error


def test_a_function_that_yields_does_not_pass_for_done(agents, db, tmp_path):
    (tmp_path / "lazy.py").write_text("def plain(run): yield\nasync def awaited(run): yield\n")
    runs = {name: enqueue(db, handler=name) for name in ("plain", "awaited")}
    agents.once(handlers={name: {"python": f"lazy:{name}"} for name in runs})
    for name, run_id in runs.items():
        assert run_row(db, run_id).state == "failed"
        assert f"lazy:{name} is a generator" in run_row(db, run_id).error
