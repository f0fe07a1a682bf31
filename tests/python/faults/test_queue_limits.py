"""A queue's limit is exact, however claims interleave."""

import psycopg
import pytest

from faults.sessions import EFFECT
from support import value, wait_for


def test_a_claim_that_has_not_committed_counts(scene, one, two):
    one.set_queue("heavy", 1)
    first, second, light = (one.enqueue(EFFECT, queue=queue) for queue in ("heavy", "heavy", "light"))
    one.begin()
    (attempt,) = one.claim("one", 1)
    assert (attempt.run_id, [other.run_id for other in scene.at_once(two, lambda: two.claim("two", 1))]) == (
        first,
        [light],
    )
    one.commit()
    assert two.claim("two", 10) == []
    one.execute(attempt.run_id, attempt.token)
    assert [other.run_id for other in two.claim("two", 10)] == [second]


def test_an_open_set_queue_delays_no_other_queue(scene, one, two):
    one.set_queue("heavy", 5)
    _, light = one.enqueue(EFFECT, queue="heavy", priority=1), one.enqueue(EFFECT, queue="light")
    one.begin()
    one.set_queue("heavy", 1)
    assert [attempt.run_id for attempt in scene.at_once(two, lambda: two.claim("two", 1))] == [light]


def test_a_run_that_set_queue_did_not_see_is_limited_too(one, two):
    one.begin()
    for _ in range(3):
        one.enqueue(EFFECT, queue="heavy")
    two.set_queue("heavy", 1)
    one.commit()
    assert len(two.claim("two", 10)) == 1


def test_an_older_snapshot_may_not_claim_from_a_limited_queue(one):
    one.set_queue("heavy", 1)
    one.enqueue(EFFECT, queue="heavy")
    one.begin("REPEATABLE READ")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="transaction_isolation"):
        one.claim("one")


def test_agents_and_work_keep_to_it_together(agents, db):
    db.execute("""
        CREATE TABLE spans (during tstzrange);
        CREATE FUNCTION toil() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE
            began timestamptz := clock_timestamp();
        BEGIN
            PERFORM pg_sleep(0.005);
            INSERT INTO spans VALUES (tstzrange(began, clock_timestamp()));
        END $$;
        SELECT recurring.set_queue('heavy', 2)""")
    for _ in range(2):
        agents.start("--poll=1m")  # So only NOTIFY can tell one that the other has made room.
    db.execute("SELECT recurring.enqueue('SELECT toil()', queue => 'heavy') FROM generate_series(1, 200)")
    db.execute("CALL recurring.work('1 second')")
    wait_for(lambda: value(db, "SELECT count(*) = 200 FROM spans"), timeout=45)
    at_once = "SELECT max((SELECT count(*) FROM spans b WHERE b.during @> lower(a.during))) FROM spans a"
    assert value(db, at_once) == 2


def test_a_locked_run_does_not_hold_up_its_queue(scene, one, two):
    one.set_queue("heavy", 1)
    first, second, _ = (one.enqueue(EFFECT, queue="heavy") for _ in range(3))
    one.begin()
    one.cancel(first)
    assert [attempt.run_id for attempt in scene.at_once(two, lambda: two.claim("two", 5))] == [second]


def test_claims_that_overlap_share_a_rate(scene, one, two):
    one.set_queue("api", max_rate=3, per="1 hour")
    for _ in range(6):
        one.enqueue(EFFECT, queue="api")
    one.begin()
    assert len(one.claim("one", 2)) == 2
    assert scene.at_once(two, lambda: two.claim("two", 5)) == []
    one.commit()
    assert len(two.claim("two", 5)) == 1


def test_agents_wake_for_each_start_that_a_rate_allows(agents, db):
    db.execute("SELECT recurring.set_queue('api', max_rate => 5, per => '0.3 seconds')")
    for _ in range(2):
        agents.start("--poll=1m")  # So only the queue's timer can wake them.
    began = value(db, "SELECT now()")
    db.execute("SELECT recurring.enqueue('SELECT 1', queue => 'api') FROM generate_series(1, 30)")
    wait_for(lambda: value(db, "SELECT count(*) = 30 FROM recurring.runs WHERE state = 'succeeded'"), timeout=20)
    starts = value(db, "SELECT array_agg(started_at ORDER BY started_at) FROM recurring.runs")
    assert [n for n, start in enumerate(starts) if (start - began).total_seconds() < n // 5 * 0.3] == []
