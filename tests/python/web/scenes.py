"""History made on the test clock, and a client for a dashboard whose clock stands at NOW."""

import html
import re
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families
from psycopg.conninfo import make_conninfo
from starlette.testclient import TestClient

from pg_recurring import Client
from pg_recurring.web.access import Access
from pg_recurring.web.app import create_app
from tools.screenshot import NOW, set_clock

TOKEN = "correct-horse-battery-staple"
OWN_PAGE = {"Origin": "http://127.0.0.1:8432", "Sec-Fetch-Site": "same-origin"}


class Scene(Client):
    def __init__(self, conn, dsn):
        super().__init__(conn)
        self.dsn = make_conninfo(dsn, options=f"-c recurring.now={NOW.isoformat()}")
        self.configure("test_clock", "on")
        self.go()

    def go(self, **from_now):
        set_clock(self.conn, NOW + timedelta(**from_now))

    def start(self):
        self.tick()
        [run] = self.claim("worker", lease="2 days")
        return run

    def finish(self, error=None, output=None, **from_now):
        """Start the one run that is due, and end it at another time. Returns its id."""
        run = self.start()
        self.go(**from_now)
        if error:
            self.fail(run.run_id, run.token, error, output)
        else:
            self.complete(run.run_id, run.token, output)
        return run.run_id

    def many_jobs(self, count):
        self.apply("many", {f"job-{n:03}": {"schedule": "@daily", "sql": "SELECT 1"} for n in range(count)})


def http_client(dsn, token="", *, signed_in=False, **access):
    """The application in this process: no socket is opened."""
    app = create_app(dsn, Access(token, **access))
    headers = {"Authorization": f"Bearer {token}"} if signed_in else {}
    return TestClient(app, base_url="http://127.0.0.1:8432", headers=headers, follow_redirects=False)


def words(response, status=200):
    """What a page says."""
    said = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
    assert response.status_code == status, said
    return said


def samples(client):
    response = client.get("/metrics")
    assert response.status_code == 200
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def scrape(client):
    """(name without the prefix, label values in the order of their names) -> value"""
    return {
        (name.removeprefix("pg_recurring_"), *(labels[key] for key in sorted(labels))): value
        for name, labels, value, *_ in samples(client)
    }
