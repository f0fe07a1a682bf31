"""A transaction that someone leaves open holds up its own job at most. When it ends, that job goes on."""

import pytest

from faults import ledger
from faults.sessions import EFFECT, MINUTELY, minute

FILE = {"schedule": MINUTELY, "sql": EFFECT, "except_calendar": "closed", "max_attempts": 2, "retry_delay": "0s"}

CALLS = {
    "change": lambda user, run_id: user.rows("UPDATE recurring.jobs SET schedule = '*/1 * * * *' WHERE name = 'a'"),
    "unschedule": lambda user, run_id: user.unschedule("a"),
    "apply": lambda user, run_id: user.apply("app", {"a": FILE | {"priority": 1}}),
    "pause": lambda user, run_id: user.pause("a"),
    "pause_all": lambda user, run_id: user.pause_all(),
    "set_calendar": lambda user, run_id: user.set_calendar("closed", "{2030-01-01}"),
    "backfill": lambda user, run_id: user.backfill("a", minute(-1), minute(0)),
    "cancel": lambda user, run_id: user.cancel(run_id),
    "prune": lambda user, run_id: user.prune("0"),
    "tick": lambda user, run_id: user.tick(),
    "claim": lambda user, run_id: user.claim("slow"),
}


def others_go_on(scene, worker):
    for number in (2, 3, 4):
        scene.now = minute(number)
        assert "other" in [attempt.job for attempt in scene.at_once(worker, worker.work_off)]


@pytest.mark.parametrize("stage", ["queued", "running", "retrying"])
def test_other_jobs_go_on(scene, one, two, stage):
    for name, call in CALLS.items():
        print("left open:", name)
        one.set_calendar("closed", "{}")
        one.apply("app", {"a": FILE})
        scene.now = minute(1)
        one.tick()
        (job_id, run_id) = one.rows("SELECT job_id, run_id FROM recurring.runs")[0]
        if stage != "queued":
            attempt = one.take()
        if stage == "retrying":
            one.fail(run_id, attempt.token, "no")
        one.schedule("other", MINUTELY, EFFECT)

        two.begin()
        call(two, run_id)
        others_go_on(scene, one)
        two.rollback()

        scene.now = minute(5)
        one.work_off()
        assert one.unfinished() == []
        ledger.check_occurrences(one.conn, job_id, [minute(number) for number in range(1, 6)])
        ledger.check_effects(one.conn)
        scene.clear()


def test_a_cancel_that_met_a_failing_attempt_holds_up_nothing_else(scene, one, two):
    one.schedule("a", "@manual", EFFECT, max_attempts=2, retry_delay="0")
    one.schedule("other", MINUTELY, EFFECT)
    run_id = one.run_now("a")
    attempt = one.take()
    one.begin()
    one.fail(run_id, attempt.token, "no")
    two.begin()
    scene.at_once(two, lambda: two.cancel(run_id))
    one.commit()
    others_go_on(scene, one)
    two.rollback()
    assert one.state(run_id) == "succeeded"


def test_a_claimed_backfill_holds_up_nothing_else(scene, one, two):
    one.schedule("a", "@daily", EFFECT)
    one.schedule("other", MINUTELY, EFFECT)
    one.backfill("a", minute(-24 * 60), minute(0))
    one.tick()
    two.begin()
    assert len(two.claim("slow")) == 1
    one.run_now("a")
    others_go_on(scene, one)
    two.rollback()
    assert [attempt.job for attempt in one.work_off()] == ["a", "a"]


@pytest.mark.parametrize("call", ["schedule", "apply", "run_now", "follow"])
def test_these_do_not_even_hold_up_their_own_job(scene, one, two, call):
    jobs = {"a": {"schedule": MINUTELY, "sql": EFFECT}}
    one.apply("app", jobs)
    two.begin()
    {
        "schedule": lambda: two.schedule("a", MINUTELY, EFFECT),
        "apply": lambda: two.apply("app", jobs),
        "run_now": lambda: two.run_now("a"),
        "follow": lambda: two.schedule("b", sql=EFFECT, after="a"),
    }[call]()
    scene.now = minute(1)
    assert [attempt.job for attempt in scene.at_once(one, one.work_off)] == ["a"]


def test_an_open_cancel_keeps_no_worker_from_recording(scene, one, two):
    for _ in range(2):
        one.enqueue(handler="h", max_attempts=2, retry_delay="1 hour")
    succeeding, failing = one.claim("worker", 2)
    two.begin()
    assert two.cancel(succeeding.run_id)
    assert two.cancel(failing.run_id)
    scene.at_once(one, lambda: one.complete(succeeding.run_id, succeeding.token))
    scene.at_once(one, lambda: one.fail(failing.run_id, failing.token, "no"))
    assert scene.at_once(one, one.work_off) == []
    two.commit()
    assert one.work_off() == []
    assert (one.state(succeeding.run_id), one.state(failing.run_id)) == ("succeeded", "cancelled")


@pytest.mark.parametrize("holder", ["the job", "a ready run", "an older snapshot"])
def test_a_failure_pauses_its_job_without_waiting(scene, one, two, holder):
    one.schedule("a", MINUTELY, EFFECT, missed="all", overlap="allow", queue="q", pause_on_failure=True)
    scene.now = minute(2)
    one.tick()
    (attempt,) = one.claim("worker")
    if holder == "an older snapshot":
        one.begin("REPEATABLE READ")
        two.backfill("a", minute(0), minute(0))
    else:
        two.begin()
        two.backfill("a", minute(0), minute(0)) if holder == "the job" else two.set_queue("q", 5)
    scene.at_once(one, lambda: one.fail(attempt.run_id, attempt.token, "no"))
    if holder == "an older snapshot":
        one.commit()
    assert scene.at_once(one, one.work_off) == []
    two.rollback()
    scene.now = minute(3)
    assert one.work_off() == []
    assert one.rows("SELECT paused, paused_by_run FROM recurring.jobs") == [(True, attempt.run_id)]
