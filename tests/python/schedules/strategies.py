"""Valid schedules, and instants near real clock changes."""

import functools
import json
from datetime import datetime, timedelta

from hypothesis import strategies as st

from schedules.oracle import DAY, MONTHS, SECOND, UTC, WEEKDAYS, zone_named

# Each zone with a year in which its clocks change in a way of their own.
CHANGES = [
    ("Europe/Berlin", 2027),
    ("America/New_York", 2026),
    ("America/Santiago", 2024),  # at midnight, back into the day before
    ("America/Havana", 2024),  # at midnight, within the day
    ("America/Nuuk", 2024),  # a gap that ends at midnight
    ("Australia/Lord_Howe", 2024),  # by 30 minutes
    ("Pacific/Chatham", 2024),  # at :45
    ("Antarctica/Troll", 2024),  # by two hours
    ("Europe/Dublin", 2024),  # winter time is the exception
    ("Pacific/Apia", 2011),  # a day is skipped
    ("Pacific/Kwajalein", 1969),  # 23 hours repeat
]
ZONES = ["UTC", "+05:45", "-09:30", "Asia/Kolkata", "Pacific/Kiritimati", *(zone for zone, _ in CHANGES)]


@functools.cache
def clock_changes(zone_name, year):
    """The instants of a year at which a zone's offset changes, to the quarter of an hour."""
    zone, quarter = zone_named(zone_name), 900 * SECOND

    def changes(start, length):
        return start.astimezone(zone).utcoffset() != (start + length).astimezone(zone).utcoffset()

    days = (datetime(year, 1, 1, tzinfo=UTC) + n * DAY for n in range(365))
    quarters = (day + n * quarter for day in days if changes(day, DAY) for n in range(96))
    return [start + quarter for start in quarters if changes(start, quarter)]


fractions = st.sampled_from([0, 0, 1, 500_000, 999_999]).map(lambda n: timedelta(microseconds=n))
instants = st.builds(
    lambda second, fraction: datetime.fromtimestamp(second, UTC) + fraction, st.integers(10**9, 45 * 10**8), fractions
)
zones = st.sampled_from(ZONES)


@st.composite
def near_clock_change(draw):
    """A zone, and an instant from two days before one of its changes until two hours after it."""
    zone, year = draw(st.sampled_from(CHANGES))
    change = draw(st.sampled_from(clock_changes(zone, year)))
    distance = st.integers(-8, 8).map(lambda n: n * 900) | st.integers(-7200, 7200) | st.integers(-172800, 0)
    return zone, change + (draw(distance) - draw(st.integers(0, 1))) * SECOND + draw(fractions)


def joined(form, *parts):
    return st.builds(form.format, *parts)


def lists_of(items):
    return st.lists(items, min_size=1, max_size=3).map(",".join)


def standard_field(low, high):
    """What Debian cron reads."""
    values, steps = st.integers(low, high), st.integers(1, high + 2)
    ranges = st.tuples(values, values).map(lambda pair: f"{min(pair)}-{max(pair)}")
    items = st.one_of(values.map(str), ranges, joined("{}/{}", ranges, steps), joined("*/{}", steps))
    return st.just("*") | lists_of(items)


def extended_field(values, *specials):
    steps = st.integers(1, 12) | st.just(100)
    forms = ["{0}", "{0}", "{0}-{1}", "{0}-{1}/{2}", "{0}/{2}", "/{2}", "*/{2}", "{0},,{1}"]
    items = st.builds(str.format, st.sampled_from(forms), values, values, steps)
    return st.just("*") | lists_of(st.one_of(items, *specials))


sixty = st.integers(0, 59) | st.sampled_from([0, 30, 45])
hours = st.sampled_from([23, 24, 0, 1, 2, 3]) | st.integers(0, 24)
weekdays = st.integers(0, 7) | st.sampled_from([*WEEKDAYS, "Wednesday"])
from_end = st.integers(-31, -1) | st.sampled_from(["L", "last", "$"])
day_field = extended_field(
    st.integers(1, 31),
    from_end.map(str),
    joined("{}-{}/{}", from_end | st.integers(1, 31), from_end, st.integers(1, 4)),
    st.sampled_from(["LW", "FW", "?", "-9/4"]),
)
month_field = extended_field(st.integers(1, 12) | st.sampled_from([*MONTHS[1:], "SEPTEMBER"]))
weekday_field = extended_field(
    weekdays,
    joined("{}{}", weekdays, st.sampled_from(["L", "#L", "#last", "#1", "#2", "#5", "#-1", "#-2", "#-5"])),
    joined("{}%{}+{}", weekdays, st.integers(1, 9), st.integers(0, 12)),
)
both = st.sampled_from(["", "", "&"])
cron_dates = joined("{}{} {} {}{}", day_field, both, month_field, weekday_field, both)
cron_times = joined("{} {}", extended_field(sixty), extended_field(hours))
standard_cron = joined(
    "{} {} {} {} {}", *(standard_field(*bounds) for bounds in [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)])
)
daily_cron = joined(
    "{}{} * * {}", st.sampled_from(["", "", "30 ", "0,59 "]), cron_times, st.sampled_from(["*", "*", "0", "sat", "1-5"])
)
dated_cron = joined("{} {} {}", sixty, hours, cron_dates)

clock_times = joined("{}:{:02}{}", hours.map(lambda hour: hour % 24), sixty, st.sampled_from(["", "", ":01", ":59"]))
repeats = st.fixed_dictionaries(
    {"every": joined("PT{}S", st.sampled_from([450, 900, 2700, 3600, 3601, 5400, 7200, 86400, 90000]))},
    optional={"from": clock_times, "till": clock_times},
)


def windows(**dates):
    times = st.lists(clock_times, min_size=1, max_size=4)
    forms = [{"time": times}, {"repeat": repeats}, {"time": times, "repeat": repeats}]
    lists = {key: st.lists(st.integers(1, high), max_size=5) for key, high in dates.items()}
    return st.one_of(st.fixed_dictionaries(form, optional=lists) for form in forms).map(json.dumps)


daily_windows = windows(dow=7)
dated_windows = windows(mon=12, day=31, dow=7)
calendar_intervals = joined("{} {}", st.integers(1, 3), st.sampled_from(["days", "days", "weeks", "months", "years"]))
elapsed_intervals = st.sampled_from(["777 seconds", "45 minutes", "1 hours", "24 hours"])
schedules = st.one_of(daily_cron, dated_cron, daily_windows, dated_windows, calendar_intervals, elapsed_intervals)
