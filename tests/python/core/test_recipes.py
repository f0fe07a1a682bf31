"""Each recipe of the manual does what it says."""

import json
import os
import re
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agents import finished
from pg_recurring.config import apply_configs, load_configs
from support import rows, value, wait_for
from tools.cluster import PROJECT, run

_, *SECTIONS = (PROJECT / "docs/recipes.md").read_text().split("\n## ")
RECIPES = {text.partition("\n")[0]: re.findall(r"^```\w+\n(.*?)^```", text, re.M | re.S) for text in SECTIONS}


def recipe(title):
    """Gives the test that recipe's blocks of code."""
    return pytest.mark.parametrize("code", [RECIPES[title]], ids=[title])


def run_now(db, agents, job, *options, **settings):
    run_id = value(db, "SELECT recurring.run_now(%s)", job)
    agents.once(*options, **settings)
    ended = finished(db, run_id)
    assert ended.state == "succeeded", (ended.error, ended.output)


def test_each_recipe_has_a_test():
    assert re.findall(r'^@recipe\("(.*)"\)', (PROJECT / __file__).read_text(), re.M) == list(RECIPES)


@recipe("Keep partitions ready")
def test_partitions(db, agents, code):
    old, new = rows(
        db,
        """SELECT to_char(now() AT TIME ZONE 'UTC' - interval '1 year', '"events_"YYYY_MM'),
        to_char(now() AT TIME ZONE 'UTC' + interval '1 month', '"events_"YYYY_MM')""",
    )[0]
    db.execute(f"""
        CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE {old} PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2020-01-01')""")
    db.execute(code[0])
    run_now(db, agents, "rotate-events")
    assert rows(db, "SELECT inhrelid::regclass::text FROM pg_inherits") == [(new,)]


@recipe("Delete in batches")
def test_batches(db, agents, code):
    db.execute("""
        CREATE TABLE sessions AS
        SELECT id, now() + CASE id WHEN 1 THEN interval '1 day' ELSE '-1 day' END AS expires_at
        FROM generate_series(1, 2500) id""")
    db.execute(code[0])
    run_now(db, agents, "expired-sessions")
    assert rows(db, "SELECT id FROM sessions") == [(1,)]


@recipe("Refresh views in order")
def test_views(db, agents, code):
    db.execute("""
        CREATE TABLE sales (amount integer);
        CREATE MATERIALIZED VIEW daily_sales AS SELECT sum(amount) FROM sales;
        CREATE MATERIALIZED VIEW best_days AS TABLE daily_sales;
        INSERT INTO sales VALUES (7)""")
    db.execute(code[0])
    run_now(db, agents, "daily-sales")
    assert rows(db, "TABLE best_days") == [(7,)]


@recipe("A nightly dump")
def test_dump(cluster, db, agents, tmp_path, code):
    (tmp_path / "recurring.yml").write_text(code[0])
    db.execute("CREATE TABLE orders ()")
    agents.once("--config=recurring.yml")
    run_now(db, agents, "nightly-dump", "--config=recurring.yml", env={"PATH": f"{cluster.bin}:{os.environ['PATH']}"})
    (dump,) = tmp_path.glob("shop-2*.dump")
    assert "TABLE public orders" in run(cluster.bin / "pg_restore", "--list", dump)


@recipe("Call a URL")
def test_url(db, agents, tmp_path, code):
    calls = []

    class Site(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.path, self.headers["Authorization"], self.headers["Idempotency-Key"]))
            self.send_response(503 if len(calls) == 1 else 200)
            self.end_headers()
            self.wfile.write(b"busy" if len(calls) == 1 else b"sent")

    (tmp_path / "recurring.yml").write_text(code[0].replace("max_attempts: 3", "max_attempts: 3, retry_delay: 0s"))
    apply_configs(db, load_configs([tmp_path / "recurring.yml"]))
    run_id = value(db, "SELECT recurring.run_now('digest')")
    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        variables = {"DIGEST_URL": f"http://127.0.0.1:{site.server_port}/digest", "DIGEST_TOKEN": "t", "no_proxy": "*"}
        agents.start("--config=recurring.yml", env=variables)
        assert finished(db, run_id).output == "sent"
        site.shutdown()
    assert calls == [("/digest", "Bearer t", str(run_id))] * 2


@recipe("An incremental rollup")
def test_rollup(db, agents, code):
    db.execute("""
        CREATE TABLE hourly_totals (hour timestamptz PRIMARY KEY, total integer);
        CREATE TABLE orders AS
        SELECT date_trunc('hour', now(), 'UTC') + n * interval '10 minutes' AS placed_at, 1 AS amount
        FROM generate_series(-60, 60) n""")
    db.execute(code[0])
    agents.once()
    assert rows(db, "SELECT total FROM hourly_totals ORDER BY hour LIMIT 3") == [(6,)] * 3


@recipe("Reminders in each user's zone")
def test_reminders(db, agents, code):
    db.execute("""
        CREATE TABLE users (id, time_zone) AS VALUES (1, 'Asia/Tokyo'), (2, 'UTC'), (3, 'America/Lima');
        CREATE TABLE outbox (user_id integer)""")
    db.execute(code[0])
    hours = "SELECT name, extract(hour FROM next_run_at AT TIME ZONE 'UTC') FROM recurring.jobs ORDER BY 1"
    assert rows(db, hours) == [("reminder 1", 0), ("reminder 3", 14)]
    run_now(db, agents, "reminder 3")
    assert (3,) in rows(db, "TABLE outbox")


@recipe("A message when something is wrong")
def test_message(db, agents, tmp_path, code):
    messages = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    file, program, setting = code
    (tmp_path / "recurring.yml").write_text(file)
    (tmp_path / "alerts.py").write_text(program)
    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        webhook = {"CHAT_WEBHOOK": f"http://127.0.0.1:{chat.server_port}", "no_proxy": "*"}
        db.execute("SELECT recurring.schedule('broken', '@manual', 'SELECT 1 / 0'), recurring.run_now('broken')")
        db.execute("SELECT recurring.fail(run_id, token, 'division by zero') FROM recurring.claim('test')")
        apply_configs(db, load_configs([tmp_path / "recurring.yml"]))
        db.execute(setting)
        agents.start("--config=recurring.yml", env=webhook)
        wait_for(lambda: messages, timeout=90)
        chat.shutdown()
    assert re.match("broken: .*division by zero", messages[0])


@recipe("A deploy freeze")
def test_freeze(db, code):
    apply = """SELECT recurring.apply('billing', '{"invoices": {"schedule": "1 minute", "sql": "SELECT 1"}}')"""
    db.execute(apply)
    db.execute("SELECT recurring.tick(), recurring.claim('test')")
    db.execute(code[0])
    db.execute(apply)
    assert timedelta(hours=1) < value(db, "SELECT paused_until - now() FROM recurring.jobs") <= timedelta(hours=2)
    assert [job for _, job in rows(db, code[1])] == ["invoices"]
