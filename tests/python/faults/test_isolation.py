"""Jobs and operators above READ COMMITTED, whose snapshot is older than what they act on."""

from contextlib import suppress

import pytest
from psycopg.errors import SerializationFailure

from faults import ledger
from faults.sessions import EFFECT, MINUTELY, minute

MENDED = f"{EFFECT} -- mended"


def try_and_commit(session, call):
    """A serialization failure is a right answer: the caller tries again."""
    try:
        call()
        session.commit()
    except SerializationFailure:
        session.rollback()
        call()


def test_a_serializable_job_outlives_all_that_happens_around_it(scene, one, two):
    one.schedule("a", MINUTELY, EFFECT)
    scene.now = minute(1)
    attempt = one.take()
    one.begin("SERIALIZABLE")
    scene.now = minute(2)
    two.heartbeat("worker", [attempt.token])
    two.tick()
    two.schedule("a", "*/2 * * * *", MENDED, paused=True)
    two.run_now("a")
    two.cancel(attempt.run_id)
    two.prune("0")
    one.execute(attempt.run_id, attempt.token)
    one.commit()
    assert two.outcomes(attempt.run_id) == ["succeeded"]


def execute_side_by_side(worker, attempts, sessions):
    """All read their run before any ends. Returns how many met a serialization failure."""
    failures = 0
    for session, attempt in zip(sessions, attempts, strict=False):
        session.begin("SERIALIZABLE")
        session.rows("SET LOCAL application_name = %s", f"pg_recurring run {attempt.run_id}/{attempt.attempt}")
        assert session.scheduled_for() == attempt.scheduled_for
    for session, attempt in zip(sessions, attempts, strict=False):
        try:
            session.execute(attempt.run_id, attempt.token)
            session.commit()
        except SerializationFailure:
            session.rollback()
            worker.fail(attempt.run_id, attempt.token, "conflict", error_code="40001")
            failures += 1
    return failures


def test_serializable_jobs_side_by_side_do_not_abort_each_other(scene, one):
    for number in range(8):
        one.schedule(f"job-{number}", MINUTELY, EFFECT)
    scene.now = minute(1)
    one.tick()
    attempts = one.claim("worker", 8)
    assert execute_side_by_side(one, attempts, [scene.session() for _ in attempts]) == 0
    assert len(one.effects()) == 8


def test_serializable_jobs_with_followers_all_succeed(scene, one):
    for number in range(8):
        one.schedule(f"job-{number}", MINUTELY, EFFECT)
        one.schedule(f"after-{number}", sql=EFFECT, after=f"job-{number}", queue="later")
    scene.now = minute(1)
    one.tick()
    sessions = [scene.session() for _ in range(8)]
    assert execute_side_by_side(one, one.claim("worker", 8, queues=["default"]), sessions) == 0
    one.work_off()
    assert one.column("SELECT state FROM recurring.runs") == ["succeeded"] * 16
    ledger.check_effects(one.conn)


def test_an_old_snapshot_does_not_enqueue_an_occurrence_again(scene, one, two):
    job_id = one.schedule("a", MINUTELY, EFFECT, missed="all")
    scene.now = minute(1)
    for call in (two.tick, lambda: two.schedule("a", "@daily", EFFECT), lambda: two.unschedule("a")):
        two.begin("REPEATABLE READ")
        one.work_off()
        with suppress(SerializationFailure):
            call()
        two.commit()
        scene.now += minute(1) - minute(0)
    ledger.check_occurrences(one.conn, job_id, [minute(1), minute(2), minute(3)])


def test_an_old_snapshot_does_not_hold_a_job_back_for_ever(scene, one, two):
    one.schedule("a", MINUTELY, EFFECT)
    scene.now = minute(1)
    attempt = one.take()
    two.begin("REPEATABLE READ")
    one.execute(attempt.run_id, attempt.token)
    one.work_off()
    scene.now = minute(2)
    try_and_commit(two, two.tick)
    assert one.take().scheduled_for == minute(2)


def test_an_old_snapshot_does_not_backfill_twice(one, two):
    one.schedule("a", MINUTELY, EFFECT)
    two.begin("REPEATABLE READ")
    assert one.backfill("a", minute(-1), minute(0)) == 2
    try_and_commit(two, lambda: two.backfill("a", minute(-1), minute(0)))
    assert len(one.work_off()) == 2


class TestRunsThatAnOldSnapshotCannotSee:
    @pytest.fixture(autouse=True)
    def runs(self, one, two):
        """Two runs of the follower "b" come after the snapshot. The first is ready to be claimed."""
        one.schedule("a", "@manual", EFFECT, overlap="allow")
        one.schedule("b", sql=EFFECT, after="a")
        one.run_now("a"), one.run_now("a")
        two.begin("REPEATABLE READ")
        for attempt in one.claim("worker", 2):
            one.execute(attempt.run_id, attempt.token)
        one.tick()

    def test_are_paused(self, one, two):
        try_and_commit(two, lambda: two.pause("b"))
        assert one.work_off() == []
        two.resume("b")
        assert len(one.work_off()) == 2

    def test_get_the_new_action(self, one, two):
        try_and_commit(two, lambda: two.schedule("b", sql=MENDED, after="a"))
        assert [attempt.sql for attempt in one.work_off()] == [MENDED] * 2

    def test_are_cancelled_with_their_job(self, one, two):
        try_and_commit(two, lambda: two.unschedule("b"))
        assert (one.work_off(), one.unfinished()) == ([], [])
