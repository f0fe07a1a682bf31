"""on_conflict => 'replace' in an open transaction, while the run that has the key moves on."""

import pytest

from faults.sessions import EFFECT, minute


def replace(session):
    return session.enqueue(EFFECT, key="k", on_conflict="replace", max_attempts=3, retry_delay="0")


def test_the_running_run_ends_before_the_replacement_commits(scene, one, two):
    first = replace(one)
    attempt = one.take()
    two.begin()
    second = replace(two)
    scene.at_once(one, lambda: one.execute(attempt.run_id, attempt.token))
    scene.at_once(one, one.work_off)
    two.commit()
    one.work_off()
    assert one.effects() == [first, second]


def test_it_also_waits_for_an_attempt_that_began_before_it_committed(scene, one, two):
    first = replace(one)
    attempt = one.take()
    two.begin()
    second = replace(two)
    one.fail(attempt.run_id, attempt.token, "no")
    again = one.take()
    two.commit()
    assert two.work_off() == []
    scene.now = minute(1)
    assert two.work_off() == []
    one.execute(again.run_id, again.token)
    one.work_off()
    assert one.effects() == [first, second]


@pytest.mark.parametrize("earlier", ["none", "running", "finished"])
def test_two_replacements_at_once_leave_one_run_to_come(scene, one, two, earlier):
    if earlier != "none":
        replace(one)
        one.take() if earlier == "running" else one.work_off()
    one.begin()
    added = replace(one)
    with scene.waiting(two, lambda: replace(two)) as future:
        one.commit()
    assert future.result() == added
    assert one.column("SELECT run_id FROM recurring.runs WHERE state = 'queued'") == [added]


def test_a_run_that_is_claimed_meanwhile_gets_a_successor(scene, one, two):
    first = replace(one)
    one.begin()
    (attempt,) = one.claim("worker")
    with scene.waiting(two, lambda: replace(two)) as future:
        one.commit()
    assert two.work_off() == []
    one.execute(attempt.run_id, attempt.token)
    two.work_off()
    assert one.effects() == [first, future.result()]
