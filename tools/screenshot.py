"""Makes docs/dashboard.png: python -m tools.screenshot

A made-up shop's jobs go through tick, claim, complete and fail for some days of the test clock.
"""

from __future__ import annotations

import heapq
import random
from datetime import datetime, timedelta, timezone
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from pg_recurring import Client
from tools.cluster import PROJECT, Cluster
from tools.dashboard import chromium, dashboard

NOW = datetime(2027, 3, 10, 14, 7, tzinfo=timezone.utc)
BERLIN = {"time_zone": "Europe/Berlin"}
OFFICE_HOURS = {"dow": [1, 2, 3, 4, 5], "repeat": {"from": "08:00", "till": "18:00", "every": "PT30M"}}
# Name -> the seconds that a run takes, the share of attempts that fail, and the arguments of schedule.
JOBS: dict[str, tuple[float, float, dict[str, Any]]] = {
    "backup": (5400, 0, {"schedule": "0 2 * * *", "handler": "backup", "timeout": "3 hours"}),
    "backup-check": (600, 0, {"after": "backup", "handler": "restore"}),
    "exchange-rates": (2, 0.07, {"schedule": "@hourly", "handler": "fetch", "args": {"base": "EUR"}}),
    "expire-carts": (0.1, 0, {"schedule": "*/30 * * * *", "sql": "DELETE FROM carts WHERE expires_at < now()"}),
    "invoices": (90, 0, {"schedule": "0 18 LW * *", "handler": "invoices", "missed": "all", **BERLIN}),
    "poll-suppliers": (8, 0.1, {"schedule": OFFICE_HOURS, "handler": "fetch", "max_attempts": 2, **BERLIN}),
    "refresh-search": (1500, 0, {"schedule": "0 */2 * * *", "sql": "REFRESH MATERIALIZED VIEW CONCURRENTLY search"}),
    "sales-report": (40, 0, {"schedule": "0 7 * * mon-fri", "handler": "report", **BERLIN}),
}


def live_through(conn: psycopg.Connection[Any], days: int) -> None:
    client, chance = Client(conn), random.Random(4)
    now = NOW - timedelta(days=days)
    under_way: list[tuple[datetime, int, Any]] = []
    client.configure("test_clock", "on")
    set_clock(conn, now)
    for name, (_, _, arguments) in JOBS.items():
        client.schedule(name, **arguments)
    while now < NOW:
        set_clock(conn, now)
        while under_way and under_way[0][0] <= now:
            _, run_id, run = heapq.heappop(under_way)
            if chance.random() < JOBS[run.job][1]:
                client.fail(run_id, run.token, "the supplier answered 503 Service Unavailable")
            else:
                client.complete(run_id, run.token, f"{chance.randrange(20, 900)} rows")
        client.tick("worker-1")
        for run in client.claim("worker-1", max_count=8, lease="1 day"):
            took = timedelta(seconds=JOBS[run.job][0] * chance.uniform(0.75, 1.3))
            heapq.heappush(under_way, (now + took, run.run_id, run))
        now = min([now + client.next_wake("1 day") + timedelta(milliseconds=20), *(end for end, _, _ in under_way)])
    set_clock(conn, NOW)
    for number in (1, 2):
        client.register(f"worker-{number}", host=f"app{number}", pid=4100 + number)
    conn.execute("RESET recurring.now")
    client.configure("test_clock", "off")


def set_clock(conn: psycopg.Connection[Any], now: datetime) -> None:
    conn.execute("SELECT set_config('recurring.now', %s, false)", [now.isoformat()])


def main() -> None:
    with Cluster({"fsync": "off"}) as cluster:
        with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
            conn.execute("CREATE ROLE app LOGIN")
            conn.execute("CREATE DATABASE shop OWNER app")
        dsn = cluster.dsn("shop", "app")
        with psycopg.connect(dsn, autocommit=True) as conn:
            conn.execute("CREATE EXTENSION pg_recurring")
            live_through(conn, days=21)
        stopped = make_conninfo(dsn, options=f"-c recurring.now={NOW.isoformat()}")
        with dashboard(stopped) as served, chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 600}, timezone_id="Europe/Berlin")
            page.goto(served.sign_in_link)
            page.screenshot(path=PROJECT / "docs" / "dashboard.png", full_page=True)


if __name__ == "__main__":
    main()
