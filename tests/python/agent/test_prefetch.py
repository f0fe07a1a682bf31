"""The order of what was claimed ahead, in interleavings of two batches that a real burst meets only now and then."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.settings import Settings
from pg_recurring.agent.sql.prefetch import Prefetch
from pg_recurring.agent.sql.runner import SqlRunner


def claim(*run_ids):
    now = time.monotonic()
    return [Attempt(run_id, 1, "", "", None, None, now, place, now + 60) for place, run_id in enumerate(run_ids)]


def ids(attempts):
    return [attempt.run_id for attempt in attempts]


@pytest.fixture(autouse=True)
def no_timer_fires(monkeypatch):
    loop = asyncio.new_event_loop()
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    yield
    loop.close()


@pytest.fixture
def two_batches():
    """Runs 1 to 3 and 4 to 6 are lent, and 7 and 8 wait."""
    handed_back = []
    prefetch = Prefetch(2, handed_back.append)
    prefetch.resize(4)
    prefetch.put(claim(*range(1, 9)))
    return prefetch, prefetch.lend(), prefetch.lend(), handed_back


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


def test_a_run_that_could_not_start_takes_the_later_ones_back_with_it():
    handed_back = []
    first, *later = claim(1, 2, 3)
    active = SimpleNamespace(running={first: 0}, hand_back=handed_back.append)
    runner = SqlRunner(active, Settings(concurrency=1), lambda: None)
    runner.keep_spare(later, got_all=True)
    active.running.clear()
    runner.work_ended(Outcome(Ending.UNSTARTED))
    assert handed_back == later
