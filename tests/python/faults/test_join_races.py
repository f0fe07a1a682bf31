"""A job with after_all gets exactly one run, however its leaders' commits and the ticks interleave."""

import psycopg
import pytest

from faults.sessions import EFFECT, MINUTELY, minute

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


def diamond(scene, session):
    """Returns the claimed attempts of the two middle jobs."""
    session.schedule("a", MINUTELY, EFFECT)
    session.schedule("b", None, EFFECT, after="a")
    session.schedule("c", None, EFFECT, after="a")
    session.schedule("d", None, EFFECT, after_all="{b,c}")
    scene.now = minute(1)
    first = session.take()
    session.execute(first.run_id, first.token)
    return session.claim("worker", 2)


def runs_of_the_join(session):
    return session.column("SELECT state FROM recurring.runs WHERE job = 'd'")


def test_leaders_that_commit_together(scene, one, two):
    ticker = scene.session()
    for level in LEVELS:
        for tick_between in (False, True):
            b, c = diamond(scene, one)
            one.begin(level)
            two.begin(level)
            one.execute(b.run_id, b.token)
            scene.at_once(two, lambda c=c: two.execute(c.run_id, c.token))
            one.commit()
            if tick_between:
                assert scene.at_once(ticker, ticker.work_off) == []
            two.commit()
            ticker.work_off()
            assert runs_of_the_join(one) == ["succeeded"], (level, tick_between)
            scene.clear()


def test_a_leader_commits_while_a_tick_counts_the_other(scene, one, two):
    b, c = diamond(scene, one)
    one.execute(b.run_id, b.token)
    two.begin()
    two.tick()
    scene.at_once(one, lambda: one.execute(c.run_id, c.token))
    assert scene.at_once(one, one.work_off) == []
    two.commit()
    one.work_off()
    assert runs_of_the_join(one) == ["succeeded"]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_two_ticks_at_once(scene, one, two, ending):
    for attempt in diamond(scene, one):
        one.execute(attempt.run_id, attempt.token)
    two.begin()
    two.tick()
    assert scene.at_once(one, one.work_off) == []
    getattr(two, ending)()
    one.work_off()
    assert runs_of_the_join(one) == ["succeeded"]


def test_two_transactions_cannot_each_add_half_of_a_cycle(scene, one, two):
    for name in "rxy":
        one.schedule(name, "@manual", EFFECT)
    one.begin()
    one.schedule("x", None, EFFECT, after_all="{r,y}")
    with scene.waiting(two, lambda: two.schedule("y", None, EFFECT, after_all="{r,x}")) as second:
        one.commit()
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="cycle"):
        second.result()
