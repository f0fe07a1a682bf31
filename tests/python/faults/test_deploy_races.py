"""A pipeline changes while one of its steps is running."""

from datetime import timedelta

import pytest

HOURLY = {"schedule": "@hourly", "sql": "SELECT 1"}
SHORT = {"extract": HOURLY, "invoice": {"after": "extract", "sql": "SELECT 1"}}
LONG = SHORT | {"check": SHORT["invoice"], "invoice": {"after": "check", "sql": "SELECT 1"}}


@pytest.mark.parametrize("running", ["extract", "check"])
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_step_that_goes_by_the_old_links_loses_and_doubles_nothing(scene, one, two, running, isolation):
    one.apply("shop", LONG)
    scene.now += timedelta(minutes=10)
    attempt = one.take(lease="1 hour")
    if running == "check":
        one.complete(attempt.run_id, attempt.token)
        attempt = one.take(lease="1 hour")
    two.begin(isolation)
    two.complete(attempt.run_id, attempt.token)
    scene.at_once(one, lambda: one.apply("shop", SHORT))
    one.work_off()
    two.commit()
    scene.now += timedelta(minutes=1)
    one.work_off()
    assert one.column("SELECT state FROM recurring.runs WHERE job = 'invoice'") == ["succeeded"]
