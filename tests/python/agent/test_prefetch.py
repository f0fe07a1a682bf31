"""The order of what was claimed ahead, in interleavings of two batches that a real burst meets only now and then."""

import asyncio
import time

import pytest

from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.sql.prefetch import Prefetch


def claim(*run_ids):
    now = time.monotonic()
    return [Attempt(run_id, 1, "", "", None, None, now, place, now + 60) for place, run_id in enumerate(run_ids)]


def ids(attempts):
    return [attempt.run_id for attempt in attempts]


@pytest.fixture
def two_batches(monkeypatch):
    """Runs 1 to 3 and 4 to 6 are lent, and 7 and 8 wait. The loop never runs, so no timer fires."""
    loop = asyncio.new_event_loop()
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    handed_back = []
    prefetch = Prefetch(2, handed_back.append)
    prefetch.resize(4)
    prefetch.put(claim(*range(1, 9)))
    yield prefetch, prefetch.lend(), prefetch.lend(), handed_back
    loop.close()


def test_the_rests_of_batches_wait_in_the_order_of_their_claims(two_batches):
    prefetch, first, second, handed_back = two_batches
    prefetch.put(claim(9))
    prefetch.take_back(first)
    prefetch.take_back(second)
    assert (ids(prefetch.held()), handed_back) == (list(range(1, 10)), [])


def test_all_that_could_overtake_a_run_goes_back_with_it(two_batches):
    prefetch, first, second, handed_back = two_batches
    under_way = claim(9)
    prefetch.give_up(first)
    prefetch.put(under_way)
    prefetch.take_back(second)
    assert (prefetch.held(), sorted(ids(handed_back))) == ([], list(range(1, 10)))


def test_claiming_ahead_goes_on_once_the_old_batches_have_ended(two_batches):
    prefetch, first, second, _ = two_batches
    prefetch.give_up(first)
    prefetch.resize(4)
    assert prefetch.wanted() == 0
    prefetch.take_back(second)
    prefetch.resize(4)
    assert prefetch.wanted() > 0
    prefetch.put(claim(1, 2))
    assert ids(prefetch.held()) == [1, 2]
