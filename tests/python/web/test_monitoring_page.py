"""The examples of docs/monitoring.md, with real agents."""

import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from agents import Agents
from support import rows, value, wait_for
from tools.cluster import PROJECT


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / "docs" / "monitoring.md").read_text(), re.M | re.S)


def test_several_agents_send_one_message(db, dsn, admin, dbname, tmp_path):
    admin.execute(f"CREATE ROLE monitoring_{dbname}")
    for block in blocks("sql"):
        db.execute(block.replace("'monitoring'", f"'monitoring_{dbname}'"))
    db.execute(
        "SELECT recurring.schedule('nightly-backup', '@manual', 'SELECT 1'), recurring.run_now('nightly-backup')"
    )
    db.execute("SELECT recurring.fail(run_id, token, 'no room'), recurring.register('a') FROM recurring.claim('a')")
    with Agents(tmp_path, dsn) as agents:
        for agent in [agents.spawn() for _ in range(3)]:
            agent.wait_for_log("connected to")
        [(news,)] = wait_for(lambda: rows(db, "SELECT news FROM trouble"))
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE origin = 'on_problem'") == 1
    [shown] = map(json.loads, blocks("json"))
    assert news["appeared"][0].keys() == shown["appeared"][0].keys()
    assert {**news, "appeared": None} == {**shown, "appeared": None}


def test_the_ping_is_sent_only_while_all_is_well(db, dsn, tmp_path):
    pings = []

    class Monitor(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pings.append(self.path)

    [line] = blocks("sh")
    with HTTPServer(("127.0.0.1", 0), partial(Monitor, directory=tmp_path)) as monitor:
        threading.Thread(target=monitor.serve_forever, daemon=True).start()
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PG_RECURRING_DSN": dsn,
            "PING_URL": f"http://127.0.0.1:{monitor.server_port}/",
        }
        assert subprocess.run(line, shell=True, env=environment).returncode == 0
        db.execute("SELECT recurring.schedule('nobody-runs-this', '@daily', 'SELECT 1')")
        assert subprocess.run(line, shell=True, env=environment).returncode == 2
        monitor.shutdown()
    assert pings == ["/"]
