"""Each tool's cron expressions, rewritten. The expected days are what that tool's own code gives."""

import datetime

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_recurring.convert import fugit, qbt, vixie
from pg_recurring.convert.conversion import LeftOut
from support import rows

FEBRUARY = set(range(1, 29))
MONDAYS = {1, 8, 15, 22}
ODD_DAYS = set(range(1, 29, 2))


def from_fugit(text, note=lambda _: None):
    return fugit.read_schedule(text, note)[0]


def from_debian(text, note=lambda _: None):
    return vixie.read(text.split(), vixie.Vixie(note))


from_croniter = qbt.read_schedule


def weekdays(*numbers):
    """The days of February 2027, which starts on a Monday, with those cron weekdays."""
    return {day for day in FEBRUARY if day % 7 in numbers}


@pytest.fixture(scope="module")
def calendar(cluster):
    with psycopg.connect(cluster.dsn("installed", "app"), autocommit=True) as conn:
        yield conn


@pytest.mark.parametrize(
    ("read", "text", "days"),
    [
        (from_fugit, "0 9 */2 * 1", ODD_DAYS | MONDAYS),
        (from_debian, "0 9 */2 * 1", ODD_DAYS & MONDAYS),
        (from_croniter, "0 9 */2 * 1", ODD_DAYS | MONDAYS),
        (from_fugit, "0 9 1-31 * 1", MONDAYS),
        (from_debian, "0 9 1-31 * 1", FEBRUARY),
        (from_croniter, "0 9 1-31 * 1", FEBRUARY),
        (from_fugit, "0 9 */1 * 1", MONDAYS),
        (from_fugit, "0 9 5,* * 1", MONDAYS),
        (from_fugit, "0 9 * * *,1", MONDAYS),
        (from_debian, "0 9 * * *,1", FEBRUARY),
        (from_croniter, "0 9 3 * 1,*", {3}),
        (from_fugit, "0 9 * * 1/2", MONDAYS),
        (from_croniter, "0 9 * * 1/2", weekdays(1, 3, 5)),
        (from_fugit, "0 9 3 * */3", {3} | weekdays(0, 3, 6)),
        (from_debian, "0 9 3 * */3", {3}),
        (from_fugit, "0 9 */2 * 1&", ODD_DAYS & MONDAYS),
        (from_fugit, "0 9 1-7& * 3", {3}),
        (from_fugit, "0 9 * * fri-mon", weekdays(5, 6, 0, 1)),
        (from_fugit, "0 9 * * 5-1/2", FEBRUARY),
        (from_debian, "0 9 * * fri-mon,3", weekdays(3)),
        (from_debian, "0 9 10 * sat-sun", {10}),
        (from_fugit, "0 9 * * 1#2", {8}),
        (from_debian, "0 9 * * 1#2", MONDAYS),
        (from_croniter, "0 9 1-10 * 1#2", {8}),
        (from_croniter, "0 9 * * L5", {26}),
        (from_fugit, "0 9 -3--1 * *", {26, 27, 28}),
        (from_fugit, "0 9 30 1,2 1", set()),
        (from_debian, "0 9 * FEB Monday", MONDAYS),
    ],
)
def test_the_days_stay_the_same(calendar, read, text, days):
    query = "SELECT t AT TIME ZONE 'UTC' FROM recurring.occurrences(%s, '2027-02-01Z', 28) t WHERE t < '2027-03-01Z'"
    assert rows(calendar, query, read(text)) == [(datetime.datetime(2027, 2, day, 9),) for day in sorted(days)]


@pytest.mark.parametrize("read", [from_fugit, from_debian, from_croniter])
@pytest.mark.parametrize("text", ["*/15 * * * *", "5-55/10 0,12 1,15 jan-jun mon-fri", "47 6 * * 7", "@hourly"])
def test_what_all_read_alike_keeps_its_spelling(read, text):
    assert read(text) == text


def test_seconds_come_first():
    assert from_fugit("30 0 9 * * *") == from_croniter("0 9 * * * 30") == "30 0 9 * * *"


@pytest.mark.parametrize(
    ("phrase", "cron"),
    [
        ("every day at five", "0 5 * * *"),
        ("Every Day at 12am", "0 0 * * *"),
        ("every weekday at 9:30 pm", "30 21 * * mon-fri"),
        ("every Monday and friday at noon", "0 12 * * mon,fri"),
        ("every day at 8, 12 and 17", "0 8,12,17 * * *"),
        ("every day at 6:15 and 6:45", "15,45 6 * * *"),
        ("every 10 seconds", "*/10 * * * * *"),
        ("every minute", "* * * * *"),
        ("every 5m", "*/5 * * * *"),
        ("every 2M", "0 0 1 */2 *"),
        ("every 2 hours at minute 12", "12 */2 * * *"),
        ("every 15 minutes from 8am to 6pm", "*/15 8-17 * * *"),
        ("every hour from 9 to 17 on monday", "0 9-17 * * mon"),
        ("every month on the 1st and 15th at 3am", "0 3 1,15 * *"),
        ("every last of the month", "0 0 l * *"),
        ("every week", "0 0 * * 0"),
        ("every year", "0 0 1 1 *"),
    ],
)
def test_phrases(phrase, cron):
    assert from_fugit(phrase, note=pytest.fail) == cron


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("every day at 9 in Asia/Tokyo", "Asia/Tokyo"),
        ("0 9 * * * america/new_york", "America/New_York"),
        ("0 9 * * * -0800", "-08:00"),
        ("0 9 * * *", None),
    ],
)
def test_a_zone_at_the_end(text, zone):
    assert fugit.read_schedule(text, pytest.fail) == ("0 9 * * *", zone)


@pytest.mark.parametrize(
    ("read", "text", "cron", "said"),
    [
        (from_fugit, "every 90 minutes", "*/90 * * * *", "not evenly spaced"),
        (from_fugit, "every day at 16:15 and 18:30", "15 16 * * *", "never fires this phrase at 18:30"),
        (from_fugit, "~ 3 * * *", "~ 3 * * *", "picks its value"),
        (from_debian, "0 22-4,12 * * *", "0 12 * * *", "backward range"),
        (from_debian, "*5 * * * *", "* * * * *", 'as "*"'),
        (from_debian, "0/20 * * * *", "0/20 * * * *", "does not know"),
        (from_debian, "0~29 * * * *", "0~29 * * * *", "does not know"),
    ],
)
def test_a_surprise_is_named(read, text, cron, said):
    notes = []
    assert read(text, notes.append) == cron
    assert said in notes[0]


@pytest.mark.parametrize(
    ("read", "text", "reason"),
    [
        (from_fugit, "0 0 30 2 *", "no such date"),
        (from_fugit, "0 0 1 * 1#2&", "no such date"),
        (from_fugit, "*/0 * * * *", "step of 0"),
        (from_fugit, "60 * * * *", "not a valid minute"),
        (from_fugit, "0 0 * * * Mars/Olympus", "not a known time zone"),
        (from_fugit, "0 0 * *", "five or six"),
        (from_fugit, "every other blue moon", "write it as a cron expression"),
        (from_fugit, "every 2 weeks", "write it as a cron expression"),
        (from_debian, "0 22-4 * * *", "never fires"),
        (from_debian, "0 0 * * sat-sun", "never fires"),
        (from_debian, "@reboot", "not a time"),
        (from_croniter, "0 0 15W * *", "cannot be converted"),
        (from_croniter, "5-5 0 * * *", "different ways"),
    ],
)
def test_what_cannot_be_carried_has_a_reason(read, text, reason):
    with pytest.raises(LeftOut, match=reason):
        read(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), (90, 90), ("1h30m", 5400), ("1.5h", 5400), ("2 days", 172800), ("1M", 2592000), ("PT5M", 300)],
)
def test_durations(text, seconds):
    assert fugit.read_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "0.5s", "-1h", "1.hour.ago", "5x", "999999y"])
def test_bad_durations(text):
    with pytest.raises(LeftOut):
        fugit.read_duration(text)


WORDS = st.sampled_from(["0", "1", "2", "7", "24", "30", "31", "feb", "sun", "L", "-1", "-30", "*", "*", "?", "$", ""])
JOINS = st.sampled_from(["-", "-", ",", ",", "/", "/", "#", "%", "~", "&"])
FIELDS = st.just("*") | st.builds(
    "".join, st.tuples(WORDS) | st.tuples(WORDS, JOINS, WORDS, st.just("") | st.just("/2"))
)


@settings(max_examples=1000)
@given(st.sampled_from([from_fugit, from_debian, from_croniter]), st.integers(0, 3), FIELDS, FIELDS)
def test_the_database_takes_whatever_is_carried_over(calendar, read, position, first, second):
    fields = ["*"] * 5
    fields[position], fields[4 if position == 2 else position + 1] = first, second
    try:
        schedule = read(" ".join(fields))
    except LeftOut:
        return
    assert rows(calendar, "SELECT recurring.next_occurrence(%s, '2027-01-01Z', name => 'job') IS NULL", schedule) == [
        (False,)
    ]
