"""History made on the test clock, and a client for a dashboard whose clock stands at NOW."""

import html
import re
from datetime import timedelta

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


def http_client(dsn, token="", **access):
    """The application in this process: no socket is opened."""
    app = create_app(dsn, Access(token, **access))
    return TestClient(app, base_url="http://127.0.0.1:8432", follow_redirects=False)


def words(response, status=200):
    """What a page says."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
