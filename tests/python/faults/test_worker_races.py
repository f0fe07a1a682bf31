"""Ticks, claims and the ends of attempts against each other, one step at a time."""

import psycopg
import pytest

from faults import ledger
from faults.sessions import EFFECT, MINUTELY, minute, stale_token
from support import value, wait_for


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_two_ticks_at_once_enqueue_an_occurrence_once(scene, one, two, end):
    job_id = one.schedule("a", MINUTELY, EFFECT, missed="all", overlap="allow")
    scene.now = minute(3)
    one.begin()
    assert one.tick() == 3
    assert scene.at_once(two, two.tick) == 0
    getattr(one, end)()
    assert two.tick() == (0 if end == "commit" else 3)
    ledger.check_occurrences(one.conn, job_id, [minute(1), minute(2), minute(3)])


def test_two_claims_at_once_take_different_runs(scene, one, two):
    first, second = one.enqueue(EFFECT), one.enqueue(EFFECT)
    one.begin()
    assert [attempt.run_id for attempt in one.claim("one")] == [first]
    assert [attempt.run_id for attempt in scene.at_once(two, lambda: two.claim("two", 2))] == [second]


def test_two_claims_at_once_start_one_run_of_a_job(scene, one, two):
    one.schedule("a", "@manual", EFFECT)
    first = one.run_now("a")
    one.begin()
    assert [attempt.run_id for attempt in one.claim("one", 2)] == [first]
    second = two.run_now("a")
    assert scene.at_once(two, lambda: two.claim("two", 2)) == []
    one.rollback()
    assert [attempt.run_id for attempt in two.work_off()] == [first, second]


def test_a_tick_that_holds_a_job_back_does_not_miss_the_end_of_its_run(scene, one, two):
    one.schedule("a", MINUTELY, EFFECT)
    scene.now = minute(1)
    attempt = one.take()
    scene.now = minute(2)
    one.begin()
    assert one.tick() == 0
    scene.at_once(two, lambda: two.execute(attempt.run_id, attempt.token))
    assert scene.at_once(two, two.work_off) == []
    one.commit()
    assert two.take().scheduled_for == minute(2)


def test_a_tick_does_not_take_back_a_run_that_is_being_claimed(scene, one, two):
    job_id = one.schedule("a", MINUTELY, EFFECT)
    scene.now = minute(1)
    one.tick()
    scene.now = minute(2)
    one.begin()
    (attempt,) = one.claim("worker")
    tick = scene.meanwhile(two, two.tick)
    one.commit()
    tick.result()
    assert two.claim("worker") == []
    one.execute(attempt.run_id, attempt.token)
    assert two.take().scheduled_for == minute(2)
    ledger.check_occurrences(one.conn, job_id, [minute(1), minute(2)])


def test_a_recovered_attempt_can_do_nothing_more(scene, one, two):
    one.enqueue(EFFECT)
    lost = one.take()
    scene.now = minute(2)
    rerun = two.take()
    assert one.heartbeat("worker", [lost.token]) == [(lost.token,)]
    for late_call in (one.execute, one.complete, one.release, lambda *key: one.fail(*key, "late")):
        with stale_token():
            late_call(lost.run_id, lost.token)
    two.execute(rerun.run_id, rerun.token)
    assert two.outcomes(lost.run_id) == ["lost", "succeeded"]
    assert two.effects() == [lost.run_id]


def test_recovery_first_undoes_the_work_of_a_late_complete(scene, one, two):
    run_id = one.enqueue(handler="h")
    attempt = one.take()
    one.begin()
    one.rows("INSERT INTO effects VALUES (%s)", run_id)
    scene.now = minute(2)
    two.begin()
    two.tick()
    with scene.waiting(one, lambda: one.complete(run_id, attempt.token)) as completing:
        two.commit()
    with stale_token():
        completing.result()
    one.commit()
    assert (two.effects(), two.outcomes(run_id)) == ([], ["lost"])


@pytest.mark.parametrize("call", ["complete", "heartbeat"])
def test_recovery_leaves_an_attempt_whose_worker_is_just_speaking(scene, one, two, call):
    run_id = one.enqueue(handler="h")
    attempt = one.take()
    scene.now = minute(2)
    one.begin()
    if call == "complete":
        one.complete(run_id, attempt.token)
    else:
        assert one.heartbeat("worker", [attempt.token]) == []
    scene.at_once(two, two.tick)
    one.commit()
    scene.now = minute(3)
    two.tick()
    assert two.outcomes(run_id) == ["succeeded" if call == "complete" else None]


def test_recovery_ends_the_transaction_of_a_worker_that_never_commits(scene, one, two):
    run_id = one.enqueue(EFFECT)
    attempt = one.take()
    one.begin()
    one.execute(run_id, attempt.token)

    def rerun():
        scene.now += minute(2) - minute(0)
        return two.work_off()

    wait_for(rerun, timeout=10)
    with pytest.raises(psycopg.OperationalError):
        one.commit()
    assert (two.effects(), two.outcomes(run_id)) == ([run_id], ["lost", "succeeded"])


def test_an_attempt_is_not_executed_twice_at_once(scene, one, two):
    run_id = one.enqueue(EFFECT)
    attempt = one.take()
    one.begin()
    one.execute(run_id, attempt.token)
    with stale_token():
        scene.at_once(two, lambda: two.execute(run_id, attempt.token))
    one.commit()
    assert two.effects() == [run_id]


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_follower_commits_with_the_success_before_it(scene, one, two, end):
    one.schedule("a", "@manual", EFFECT)
    one.schedule("b", sql=EFFECT, after="a")
    one.run_now("a")
    attempt = one.take()
    one.begin()
    one.execute(attempt.run_id, attempt.token)
    assert scene.at_once(two, two.work_off) == []
    getattr(one, end)()
    assert [attempt.job for attempt in two.work_off()] == (["b"] if end == "commit" else [])
    ledger.check_followers(two.conn, "a", "b")


class TestASlowClaim:
    """It has read the real clock, and goes on only after another transaction has come and gone."""

    @pytest.fixture
    def overtaken(self, scene, one, two):
        scene.now = None

        def claim_around(action):
            one.begin()
            one.rows("LOCK TABLE recurring._owners")
            with scene.waiting(two, lambda: two.claim("worker")) as claiming:
                action()
                one.commit()
            return claiming.result() or two.claim("worker")

        return claim_around

    def test_it_starts_nothing_whose_window_has_closed_meanwhile(self, one, overtaken):
        run_id = one.enqueue(EFFECT, start_within="500 ms")
        closed = "SELECT clock_timestamp() > scheduled_for + '500 ms' FROM recurring.runs"
        assert overtaken(lambda: wait_for(lambda: one.column(closed)[0])) == []
        assert one.state(run_id) == "failed"

    def test_strands_no_manual_run(self, one, overtaken):
        one.schedule("a", "@manual", EFFECT)
        assert [attempt.job for attempt in overtaken(lambda: one.run_now("a"))] == ["a"]

    def test_strands_no_retry(self, one, overtaken):
        one.enqueue(EFFECT, max_attempts=2, retry_delay="0")
        failed = one.take()
        assert [attempt.attempt for attempt in overtaken(lambda: one.fail(failed.run_id, failed.token, "no"))] == [2]

    def test_records_no_start_before_the_last_attempt_ended(self, one, overtaken):
        one.schedule("a", "@manual", EFFECT)
        one.run_now("a"), one.run_now("a")
        first = one.take()
        (second,) = overtaken(lambda: one.complete(first.run_id, first.token))
        one.complete(second.run_id, second.token)
        ledger.check_apart(ledger.recorded_spans(one.conn, ["a"]))


def test_a_hand_back_does_not_end_a_tick_that_tried_to_recover_it(scene, one, two):
    run_id = one.enqueue(handler="h")
    attempt = one.take()
    scene.now = minute(2)
    one.begin()
    one.fail(run_id, attempt.token, "holds the run's lock")
    two.begin()
    scene.at_once(two, two.tick)
    one.rollback()
    one.release(run_id, attempt.token)
    two.commit()
    assert value(two.conn, "SELECT outcome FROM recurring.attempts") == "lost"
