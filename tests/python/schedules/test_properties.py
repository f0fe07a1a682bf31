"""What holds for every schedule."""

import contextlib
import itertools
import json
from datetime import timedelta
from zoneinfo import ZoneInfo

import psycopg
from cronsim import CronSim
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from schedules import strategies
from schedules.asking import assume_it_fires, occurrences
from schedules.oracle import UTC
from support import value

places = strategies.near_clock_change() | st.tuples(strategies.zones, strategies.instants)


@settings(max_examples=200)
@given(strategies.schedules, places)
def test_results_strictly_increase(db, text, place):
    zone, after = place
    assume_it_fires(db, text)
    found = occurrences(db, text, after, 30, zone)
    assert found
    assert all(earlier < later for earlier, later in itertools.pairwise([after, *found]))


@settings(max_examples=200)
@given(strategies.schedules, places, st.floats(0, 1))
def test_asking_between_two_occurrences_gives_the_later(db, text, place, share):
    zone, start = place
    assume_it_fires(db, text)
    for earlier, later in itertools.pairwise(occurrences(db, text, start, 6, zone, start)):
        last_moment = later - timedelta(microseconds=1)
        for between in (earlier, min(earlier + (later - earlier) * share, last_moment), last_moment):
            assert value(db, "SELECT recurring.next_occurrence(%s, %s, %s, %s) = %s", text, between, zone, start, later)


@settings(max_examples=300)
@given(strategies.standard_cron, st.sampled_from(["UTC", "Asia/Kathmandu", "Pacific/Honolulu"]), strategies.instants)
def test_standard_cron_agrees_with_cronsim(db, text, zone, after):
    assume_it_fires(db, text)
    theirs = [at.astimezone(UTC) for at in itertools.islice(CronSim(text, after.astimezone(ZoneInfo(zone))), 5)]
    assume(theirs)
    assert occurrences(db, text, after, len(theirs), zone) == theirs


characters = st.characters(codec="utf-8", exclude_characters="\0")
pieces = st.sampled_from(
    [*'*?,-/~#%+&$@ .:{}"\\\t', "0", "1", "5", "7", "24", "31", "60", "9" * 12, "l", "lw", "mon", "feb", "P", "T", "m"]
)
junk = st.lists(pieces, min_size=1, max_size=5).map("".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | junk | st.text(characters) | strategies.clock_times,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["from", "till", "every", "x"]), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw):
    text = draw(strategies.schedules)
    place = draw(st.integers(0, len(text)))
    return text[:place] + draw(pieces | characters) + text[place + draw(st.integers(0, 2)) :]


@settings(max_examples=1200)
@given(
    st.one_of(
        st.text(characters),
        damaged(),
        st.lists(junk | st.just("*"), min_size=1, max_size=7).map(" ".join),
        st.builds(lambda place, item: " ".join([*"*" * place, item, *"*" * (4 - place)]), st.integers(0, 4), junk),
        st.dictionaries(st.sampled_from(["mon", "day", "dow", "time", "repeat"]), json_values).map(json.dumps),
    )
)
def test_any_text_gives_a_result_or_a_clean_refusal(db, text):
    db.execute("SET statement_timeout = '10s'")
    with contextlib.suppress(psycopg.errors.InvalidParameterValue):
        assert value(db, "SELECT recurring.describe(%s)", text)
    try:
        occurrences(db, text, "2027-01-01Z", 2, "Europe/Berlin")
    except psycopg.errors.InvalidParameterValue as error:
        refused = error.diag
        assert (refused.column_name, bool(refused.message_hint)) in [("schedule", True), ("time_zone", True)]
