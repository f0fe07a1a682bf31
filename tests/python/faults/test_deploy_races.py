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


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_step_that_moves_to_another_branch_runs_once(scene, one, two, isolation, ending):
    """The new leader succeeds while the old one has given the step its run, but has not committed."""
    branches = {"old": HOURLY, "new": HOURLY | {"queue": "later"}}
    one.apply("shop", branches | {"invoice": {"after": "old", "sql": "SELECT 1"}})
    scene.now += timedelta(minutes=10)
    attempt = one.take(lease="1 hour", queues="{default}")
    two.begin(isolation)
    two.complete(attempt.run_id, attempt.token)
    scene.at_once(one, lambda: one.apply("shop", branches | {"invoice": {"after": "new", "sql": "SELECT 1"}}))
    one.work_off()
    getattr(two, ending)()
    if ending == "rollback":
        two.fail(attempt.run_id, attempt.token, "boom")
    scene.now += timedelta(minutes=1)
    one.work_off()
    assert one.column("SELECT state FROM recurring.runs WHERE job = 'invoice'") == ["succeeded"]


def test_an_occurrence_that_falls_due_during_the_deploy_is_not_lost(scene, one, two):
    one.apply("shop", LONG)
    two.begin()
    two.apply("shop", SHORT)
    scene.now += timedelta(minutes=10)
    scene.at_once(one, one.work_off)
    two.commit()
    scene.now += timedelta(minutes=1)
    one.work_off()
    assert one.column("SELECT state FROM recurring.runs WHERE job = 'invoice'") == ["succeeded"]
