"""No part of a tick's upkeep waits for a row that another transaction has locked. It is done once that one ends."""

from datetime import timedelta

import pytest

from faults.sessions import EFFECT, MINUTELY, START, minute

TABLES = ["_agents", "_leases", "_runs", "_jobs", "_history", "_changes", "_wakeups", "_cancel_requests", "_keys"]


def lock_all(session, table):
    session.begin()
    assert session.rows(f"SELECT 1 FROM recurring.{table} FOR UPDATE"), f"{table} has no row to lock"


def leave_a_row_in_each_table(session):
    session.register("worker")
    session.enqueue(EFFECT, key=str(session.rows("SELECT recurring._now()")))
    session.work_off()
    session.run_now("a")
    session.cancel(session.take().run_id)
    session.enqueue(EFFECT, run_at=START + timedelta(days=900))


@pytest.mark.parametrize("days", [2, -200], ids=["pruning", "repair"])
def test_a_sweep_waits_for_no_lock(scene, one, two, days):
    for table in TABLES:
        print("locked:", table)
        one.configure("keep_history", "1 hour")
        one.schedule("a", MINUTELY, EFFECT, keep_history="1 minute")
        one.schedule("frozen", MINUTELY, EFFECT)
        one.pause("frozen", until=minute(600))
        one.tick()
        scene.now = minute(1) + timedelta(days=max(0, -days))
        leave_a_row_in_each_table(one)

        lock_all(two, table)
        for _ in range(3 if days > 0 else 1):  # Pruning believes a step forward only after two more.
            scene.now += timedelta(days=days)
            scene.at_once(one, one.tick)
        two.rollback()

        scene.now += timedelta(minutes=2)
        one.work_off()
        one.tick()
        assert (
            one.column("SELECT action FROM recurring.changes WHERE changed_at > %s AND job = %s", scene.now, "a") == []
        )
        assert one.column("SELECT paused FROM recurring.jobs WHERE name = 'frozen'") == [days < 0]
        scene.clear()


def test_a_failure_during_an_open_purge_leaves_no_report(scene, one, two):
    one.schedule("alarm", "@manual", EFFECT)
    one.schedule("a", MINUTELY, EFFECT, on_failure="alarm")
    scene.now = minute(1)
    attempt = one.take()
    two.begin()
    two.unschedule("a", purge=True)
    scene.at_once(one, lambda: one.fail(attempt.run_id, attempt.token, "a secret"))
    two.commit()
    one.work_off()
    one.tick()
    assert one.column("SELECT job FROM recurring.runs") == []


def test_an_open_purge_holds_up_no_other_job(scene, one, two):
    one.schedule("a", MINUTELY, EFFECT)
    one.schedule("other", MINUTELY, EFFECT)
    scene.now = minute(1)
    one.work_off()
    two.begin()
    two.unschedule("a", purge=True)
    scene.now = minute(5)
    assert [attempt.job for attempt in scene.at_once(one, one.work_off)] == ["other"]
