"""What operators and applications call, against ticks, workers and each other."""

import psycopg
import pytest

from faults import ledger
from faults.sessions import EFFECT, MINUTELY, minute, stale_token

MENDED = f"{EFFECT} -- mended"


@pytest.fixture
def job_id(scene, one):
    """The job "a", with one occurrence due."""
    job_id = one.schedule("a", MINUTELY, EFFECT, max_attempts=2, retry_delay="0")
    scene.now = minute(1)
    return job_id


def after(scene, first, second, call):
    """Make a call that has to wait for the first session's open transaction, and commit that."""
    with scene.waiting(second, call) as future:
        first.commit()
    return future.result()


def test_cancel_comes_too_late_for_a_run_that_is_completing(scene, one, two, job_id):
    attempt = one.take()
    one.begin()
    one.execute(attempt.run_id, attempt.token)
    scene.at_once(two, lambda: two.cancel(attempt.run_id))
    one.commit()
    assert two.cancel(attempt.run_id) is False
    assert two.work_off() == []
    assert (two.state(attempt.run_id), two.effects()) == ("succeeded", [attempt.run_id])


def test_a_cancelled_run_that_completes_first_has_succeeded(scene, one, two, job_id):
    attempt = one.take()
    two.begin()
    assert two.cancel(attempt.run_id)
    scene.at_once(one, lambda: one.execute(attempt.run_id, attempt.token))
    two.commit()
    assert (two.state(attempt.run_id), two.effects()) == ("succeeded", [attempt.run_id])


def test_a_cancelled_run_that_fails_is_not_retried(scene, one, two, job_id):
    attempt = one.take()
    two.begin()
    two.cancel(attempt.run_id)
    scene.at_once(one, lambda: one.fail(attempt.run_id, attempt.token, "no"))
    two.commit()
    assert two.work_off() == []
    assert (two.state(attempt.run_id), two.outcomes(attempt.run_id)) == ("cancelled", ["failed"])


def test_a_run_cancelled_as_it_is_claimed_keeps_its_turn_until_it_has_stopped(scene, one, two, job_id):
    one.tick()
    one.begin()
    (attempt,) = one.claim("worker")
    assert after(scene, one, two, lambda: two.cancel(attempt.run_id))
    assert one.heartbeat("worker", [attempt.token]) == [(attempt.token,)]
    scene.now = minute(2)
    assert two.work_off() == []
    one.fail(attempt.run_id, attempt.token, "stopped")
    assert two.take().scheduled_for == minute(2)


@pytest.mark.parametrize("end", ["complete", "fail", "lose"])
def test_a_job_scheduled_again_waits_for_its_earlier_self(scene, one, two, job_id, end):
    attempt = one.take()
    assert two.unschedule("a")
    new_id = two.schedule("a", MINUTELY, MENDED)
    scene.now = minute(2)
    manual = two.run_now("a")
    assert two.work_off() == []
    if end == "complete":
        one.execute(attempt.run_id, attempt.token)
    elif end == "fail":
        one.fail(attempt.run_id, attempt.token, "no")
    else:
        scene.now = minute(3)
    assert [(run.job_id, run.sql) for run in two.work_off()] == [(new_id, MENDED)] * 2
    assert two.state(manual) == "succeeded"
    assert len(two.outcomes(attempt.run_id)) == 1
    ledger.check_apart(ledger.recorded_spans(two.conn, ["a"]))
    assert two.unfinished() == []


def test_unschedule_cancels_what_a_tick_is_enqueueing(scene, one, two, job_id):
    one.begin()
    one.tick()
    assert after(scene, one, two, lambda: two.unschedule("a"))
    assert two.column("SELECT state FROM recurring.runs") == ["cancelled"]
    ledger.check_occurrences(two.conn, job_id, [minute(1)])


def test_unschedule_leaves_a_run_that_is_being_claimed(scene, one, two, job_id):
    one.tick()
    one.begin()
    (attempt,) = one.claim("worker")
    assert after(scene, one, two, lambda: two.unschedule("a"))
    one.execute(attempt.run_id, attempt.token)
    assert two.state(attempt.run_id) == "succeeded"


def test_unschedule_stops_the_retry_of_a_run_that_is_failing(scene, one, two, job_id):
    attempt = one.take()
    one.begin()
    one.fail(attempt.run_id, attempt.token, "no")
    unscheduling = scene.meanwhile(two, lambda: two.unschedule("a"))
    one.commit()
    assert unscheduling.result()
    assert (two.work_off(), two.unfinished()) == ([], [])


def test_unschedule_stops_a_follower_whose_run_is_being_added(scene, one, two, job_id):
    one.schedule("b", sql=EFFECT, after="a")
    attempt = one.take()
    two.begin()
    two.unschedule("b")
    scene.at_once(one, lambda: one.execute(attempt.run_id, attempt.token))
    assert scene.at_once(one, one.work_off) == []
    two.commit()
    assert (two.work_off(), two.unfinished()) == ([], [])


def test_a_job_cannot_be_removed_as_it_gains_a_follower(scene, one, two, job_id):
    one.begin()
    one.schedule("b", sql=EFFECT, after="a")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        after(scene, one, two, lambda: two.unschedule("a"))


def test_two_transactions_cannot_each_add_half_of_a_cycle(scene, one, two):
    one.schedule("a", "@manual", EFFECT), one.schedule("b", "@manual", EFFECT)
    one.begin()
    one.schedule("a", sql=EFFECT, after="b")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="cycle"):
        after(scene, one, two, lambda: two.schedule("b", sql=EFFECT, after="a"))


def test_pause_holds_back_what_a_tick_is_enqueueing(scene, one, two, job_id):
    one.begin()
    one.tick()
    after(scene, one, two, lambda: two.pause("a"))
    assert one.work_off() == []
    two.resume("a")
    assert one.take().scheduled_for == minute(1)


def test_pause_leaves_a_run_that_is_being_claimed_and_holds_back_its_retry(scene, one, two, job_id):
    one.tick()
    one.begin()
    (attempt,) = one.claim("worker")
    after(scene, one, two, lambda: two.pause("a"))
    one.fail(attempt.run_id, attempt.token, "no")
    assert one.work_off() == []
    two.resume("a")
    assert one.take().attempt == 2


def test_a_change_of_action_reaches_what_a_tick_is_enqueueing(scene, one, two, job_id):
    one.begin()
    one.tick()
    after(scene, one, two, lambda: two.schedule("a", MINUTELY, MENDED))
    assert one.take().sql == MENDED


def test_a_change_of_timing_that_waited_for_a_later_tick_repeats_nothing(scene, one, two):
    job_id = one.schedule("a", MINUTELY, EFFECT, missed="all")
    scene.now = minute(2)
    one.begin()
    assert one.tick() == 2
    scene.now = minute(1.5)
    after(scene, one, two, lambda: two.schedule("a", "*/2 * * * *", EFFECT, missed="all"))
    scene.now = minute(4)
    one.work_off()
    ledger.check_occurrences(one.conn, job_id, [minute(1), minute(2), minute(4)])


def test_set_calendar_does_not_enqueue_what_a_tick_is_enqueueing(scene, one, two):
    one.set_calendar("closed", "{}")
    job_id = one.schedule("a", "*/5 * * * *", EFFECT, missed="all", except_calendar="closed")
    scene.now = minute(5)
    one.begin()
    one.tick()
    after(scene, one, two, lambda: two.set_calendar("closed", [minute(10).date()]))
    scene.now = minute(20)
    one.work_off()
    ledger.check_occurrences(one.conn, job_id, [minute(5)])


def test_set_calendar_reaches_a_job_that_is_being_created(scene, one, two):
    one.set_calendar("closed", "{}")
    one.begin()
    one.schedule("a", "@daily", EFFECT, except_calendar="closed")
    after(scene, one, two, lambda: two.set_calendar("closed", [minute(10).date()]))
    assert two.column("SELECT next_run_at FROM recurring.jobs") == [minute(10 + 24 * 60)]


def test_two_updates_of_different_settings_both_hold(scene, one, two, job_id):
    one.begin()
    one.rows("UPDATE recurring.jobs SET priority = 1")
    after(scene, one, two, lambda: two.rows("UPDATE recurring.jobs SET queue = 'q'"))
    assert two.rows("SELECT priority, queue FROM recurring.jobs") == [(1, "q")]


@pytest.mark.parametrize("existing", [False, True])
def test_twenty_connections_declare_the_same_job(scene, one, existing):
    """All start behind a first declaration that is rolled back, so they really race."""
    if existing:
        one.schedule("a", "@daily", EFFECT)
    one.begin()
    one.schedule("a", "1 minute", EFFECT)
    sessions = [scene.session() for _ in range(20)]
    calls = [scene.meanwhile(each, lambda each=each: each.schedule("a", "1 minute", EFFECT)) for each in sessions]
    assert not any(call.done() for call in calls)
    one.rollback()
    assert {call.result() for call in calls} == set(one.column("SELECT job_id FROM recurring.jobs"))
    changes = one.column("SELECT action FROM recurring.changes WHERE job = 'a' ORDER BY change_id")
    assert changes == ["created", "updated"][: 1 + existing]
    scene.now = minute(2)
    assert len(one.work_off()) == 1


def test_two_files_applied_at_once_do_not_mix(scene, one, two):
    job = {"schedule": MINUTELY, "sql": EFFECT}
    one.begin()
    one.apply("app", {"a": job, "b": job})
    done = after(scene, one, two, lambda: two.apply("app", {"b": job, "c": job}))
    assert sorted(done) == [("a", "removed"), ("b", "unchanged"), ("c", "created")]


def test_a_job_that_apply_removes_under_a_tick_and_brings_back_loses_nothing(scene, one, two):
    jobs = {"a": {"schedule": MINUTELY, "sql": EFFECT, "missed": "all"}}
    one.apply("app", jobs)
    scene.now = minute(2)
    one.begin()
    one.tick()
    after(scene, one, two, lambda: two.apply("app", {}))
    scene.now = minute(4)
    two.apply("app", jobs)
    assert [attempt.scheduled_for for attempt in one.work_off()] == [minute(number) for number in (1, 2, 3, 4)]
    assert one.rows("SELECT * FROM recurring.skips") == []


@pytest.mark.parametrize("call", ["enqueue", "retry", "backfill"])
def test_a_repeated_call_adds_no_second_run(scene, one, two, call):
    one.schedule("a", MINUTELY, EFFECT)
    scene.now = minute(1)
    failed = one.take()
    one.fail(failed.run_id, failed.token, "no")
    make = {
        "enqueue": lambda session: session.enqueue(EFFECT, key="once"),
        "retry": lambda session: session.retry(failed.run_id),
        "backfill": lambda session: session.backfill("a", minute(1), minute(1)),
    }[call]
    one.begin()
    make(one)
    after(scene, one, two, lambda: make(two))
    assert len(two.work_off()) == 1


def test_pruning_under_a_running_attempt_brings_nothing_back(scene, one, two):
    one.schedule("a", MINUTELY, EFFECT, missed="all")
    scene.now = minute(3)
    done = one.work_off()
    scene.now = minute(4)
    attempt = one.take()
    two.begin()
    assert two.prune("0") == len(done) - 1
    scene.at_once(one, lambda: one.execute(attempt.run_id, attempt.token))
    two.commit()
    assert one.work_off() == []
    with stale_token():
        one.execute(done[0].run_id, done[0].token)
    assert len(one.effects()) == 4


def test_occurrences_that_wait_for_their_jitter_do_not_vanish(scene, one):
    """Removing the job records them as skipped; a short pause leaves them to run."""
    jobs = {name: one.schedule(name, "@daily", EFFECT, jitter="12 hours") for name in ("removed", "paused")}
    scene.now = minute(10)
    one.unschedule("removed")
    one.pause("paused"), one.resume("paused")
    scene.now = minute(10 + 12 * 60)
    assert [attempt.job for attempt in one.work_off()] == ["paused"]
    for job_id in jobs.values():
        ledger.check_occurrences(one.conn, job_id, [minute(10)])
