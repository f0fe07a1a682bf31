"""The SQL against brute force, where the recorded cases are thin."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedules import oracle, strategies
from schedules.asking import assume_it_fires, instants
from schedules.oracle import DAY, SECOND

TIMING = "recurring._parse(%s, %s, NULL)"


def check(db, text, zone, after, length, anchor=None, holidays=frozenset()):
    """The series in a range, and the latest occurrence in it."""
    assume_it_fires(db, text)
    until, dates = after + length, sorted(holidays) or None
    expected = oracle.occurrences(text, zone, after, until, anchor, holidays)
    series = f"SELECT recurring._series({TIMING}, %s, %s, 1000000, %s, %s)"
    assert instants(db, series, text, zone, after, until, anchor, dates) == expected
    latest = f"SELECT recurring._latest({TIMING}, %s, %s, %s, %s)"
    since = after + timedelta(microseconds=1)
    assert instants(db, latest, text, zone, since, until, anchor, dates) == (expected[-1:] or [None])
    if expected:
        assert instants(db, latest, text, zone, expected[0], expected[0], anchor, dates) == expected[:1]


def holidays_around(instant, reach):
    """Runs of dates, as calendars have them."""
    runs = st.lists(st.tuples(st.integers(-2, reach), st.integers(1, 1 + reach // 10)), max_size=6)
    return runs.map(lambda found: {instant.date() + (start + n) * DAY for start, size in found for n in range(size)})


@settings(max_examples=400)
@given(strategies.daily_cron | strategies.daily_windows, strategies.near_clock_change())
def test_times_across_clock_changes(db, text, place):
    check(db, text, *place, 2.1 * DAY)


@settings(max_examples=100)
@given(strategies.extended_field(strategies.sixty), strategies.cron_times, strategies.near_clock_change())
def test_seconds_across_clock_changes(db, seconds, times, place):
    check(db, f"{seconds} {times} * * *", *place, 4000 * SECOND)


@settings(max_examples=250)
@given(strategies.dated_cron, strategies.zones, strategies.instants, st.data())
def test_cron_dates_with_holidays(db, text, zone, after, data):
    check(db, text, zone, after, 400 * DAY, holidays=data.draw(holidays_around(after, 400)))


@settings(max_examples=60)
@given(strategies.dated_windows, strategies.zones, strategies.instants, st.data())
def test_window_dates_with_holidays(db, text, zone, after, data):
    check(db, text, zone, after, 40 * DAY, holidays=data.draw(holidays_around(after, 40)))


@settings(max_examples=150)
@given(strategies.schedules, strategies.near_clock_change(), st.data())
def test_holidays_across_clock_changes(db, text, place, data):
    zone, after = place
    check(db, text, zone, after, 3 * DAY, after, data.draw(holidays_around(after, 3)))


@settings(max_examples=300)
@given(strategies.calendar_intervals | strategies.elapsed_intervals, strategies.near_clock_change(), st.data())
def test_intervals_that_land_on_clock_changes(db, text, place, data):
    zone, target = place
    anchor = target - data.draw(st.sampled_from([0, 1, 2, 14, 31, 61, 365])) * DAY
    after = max(anchor, target - data.draw(st.integers(-7200, 172800)) * SECOND)
    check(db, text, zone, after, (5 if text.endswith(("seconds", "minutes")) else 70) * DAY, anchor)


@pytest.mark.parametrize(("zone", "year"), strategies.CHANGES)
def test_wall_times_become_first_passes(db, zone, year):
    rules, changes = oracle.zone_named(zone), strategies.clock_changes(zone, year)
    assert changes
    walls = [oracle.local(change, rules) + n * 899.5 * SECOND for change in changes for n in range(-100, 100)]
    found = instants(db, "SELECT recurring._instant(unnest(%s::timestamp[]), %s)", walls, zone)
    assert found == [oracle.first_pass(wall, rules) for wall in walls]


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("*/5 * * * 1-6", 50),
        ("0-59/2 0-3,23 * * *", 70),
        ('{"time": ["2:10", "12:01"], "repeat": {"from": "1:00", "every": "PT420S"}}', 50),
        ('{"dow": [1, 2, 3, 5, 6], "repeat": {"from": "12:00", "till": "11:00", "every": "PT300S"}}', 50),
        ('{"time": ["11:30"], "repeat": {"from": "12:00", "till": "11:00", "every": "PT300S"}}', 50),
        ("7 minutes", 50),
    ],
)
@pytest.mark.parametrize("closed", [0, 3])
def test_long_series_are_the_same_in_bulk(db, text, days, closed):
    zone, anchor = "Australia/Lord_Howe", strategies.clock_changes("Australia/Lord_Howe", 2024)[closed // 3]
    after = anchor - (days - 7.3) * DAY
    holidays = {anchor.date() + (2 + n) * DAY for n in range(closed)}
    check(db, text, zone, after, days * DAY, after, holidays)
    query = f"SELECT recurring._series({TIMING}, %s, 'infinity', 5555, NULL, NULL)"
    assert (
        instants(db, query, text, zone, after)
        == oracle.occurrences(text, zone, after, after + days * DAY, after)[:5555]
    )
