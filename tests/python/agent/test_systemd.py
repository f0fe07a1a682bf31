"""The unit, as systemd's own tools read it, and the agent's messages to its manager."""

import os
import re
import socket
import subprocess
import sys

import pytest

from agents import enqueue, finished, shell


@pytest.fixture
def manager(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(30)
        yield manager


def unit(folder, *options):
    command = [sys.executable, "-m", "pg_recurring", "systemd-unit", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    (folder / "pg-recurring.service").write_text(done.stdout)
    return done


def analyze(folder, *command):
    command = ["systemd-analyze", *command, folder / "pg-recurring.service"]
    env = os.environ | {"SYSTEMD_LOG_LEVEL": "info"}
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)


def hear(manager, message):
    for _ in range(200):
        if manager.recv(100) == message:
            return
    pytest.fail(f"no {message}")


@pytest.mark.parametrize("options", [[], ["--user=app", "--app=jobs:app", "--queue=50% 'of' \"$all\"\n\\"]])
def test_the_unit_is_valid_and_hardened(tmp_path, options):
    unit(tmp_path, *options)
    verified = analyze(tmp_path, "verify", "--recursive-errors=no")
    assert (verified.returncode, verified.stdout) == (0, "")
    score = re.search(r"exposure level for .*: ([\d.]+)", analyze(tmp_path, "security", "--offline=true").stdout)
    assert float(score[1]) <= 2.2


def test_the_unit_has_the_options_and_no_password(tmp_path):
    dsn = "postgresql://app:sesame@db/shop"
    done = unit(tmp_path, "--dsn", dsn, "--config=r.yml", "--stop-timeout=5m", "--queue=a", "--queue=$5%", "--no-apply")
    assert "sesame" not in done.stdout + done.stderr
    assert "password was left out" in done.stderr
    assert (
        f' -m pg_recurring agent "--dsn=user=app dbname=shop host=db" --config={tmp_path}/r.yml'
        ' --queue=a "--queue=$$5%%" --stop-timeout=300s --no-apply\n'
    ) in done.stdout
    assert {"Type=notify", "KillMode=mixed", "OOMPolicy=continue", "TimeoutStopSec=320"} <= set(done.stdout.split())


def test_it_is_ready_and_feeds_the_watchdog_while_it_waits_for_a_server(agents, manager, tmp_path):
    agent = agents.spawn(
        dsn=f"host={tmp_path}", env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "150000"}
    )
    for message in (b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"):
        hear(manager, message)
    assert agent.stop() == 0
    hear(manager, b"STOPPING=1")


def test_handlers_do_not_inherit_the_managers_socket(agents, manager, db):
    agents.spawn(handlers={"look": shell("echo ${NOTIFY_SOCKET-none}")}, env={"NOTIFY_SOCKET": manager.getsockname()})
    hear(manager, b"READY=1")
    assert finished(db, enqueue(db, handler="look")).output == "none\n"


def test_it_is_never_ready_with_wrong_credentials(agents, manager, cluster):
    agent = agents.spawn(dsn=cluster.dsn(user="nobody_at_all"), env={"NOTIFY_SOCKET": manager.getsockname()})
    assert agent.wait() == 1
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(100)
