"""apply --app and check --app."""

import sys

import pytest

from support import rows

APP = """
    from pg_recurring import App

    print("imported")
    app = App("shop", time_zone="Europe/Berlin")

    @app.job({!r})
    def digest(run): ...
"""


@pytest.fixture
def app(write, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda schedule: write(APP.format(schedule), "shop_jobs.py")
    sys.modules.pop("shop_jobs", None)


def test_an_app_is_applied_beside_a_file_that_uses_its_handler(cli, write, app, db):
    app("0 7 * * * Asia/Tokyo")
    file = write("{source: extra, jobs: {again: {after: digest, handler: digest}}}")
    assert cli("check", "--app", "shop_jobs").stdout == "No errors: 1 job, 1 handler, 0 calendars.\n"
    assert [one["action"] for one in cli.json("apply", "--app", "shop_jobs:app", "--dry-run")] == ["created"]
    assert cli.json("jobs") == []
    cli("apply", "--app", "shop_jobs")
    cli("check", file, "--app", "shop_jobs")
    cli("apply", file, "--app", "shop_jobs")
    stored = rows(db, "SELECT name, source, time_zone FROM recurring.jobs ORDER BY name")
    assert stored == [("again", "extra", "UTC"), ("digest", "shop", "Asia/Tokyo")]


def test_mistakes_in_an_app_are_named(cli, write, app):
    app("0 25 * * *")
    assert """App('shop'): job "digest": invalid schedule""" in cli("check", "--app", "shop_jobs", code=1).stderr
    assert "is also used" in cli("apply", write("{source: shop, jobs: {}}"), "--app", "shop_jobs", code=1).stderr
    assert "No module named 'absent'" in cli("apply", "--app", "absent", code=1).stderr
