"""Random RRULEs give the same occurrences as python-dateutil, away from clock changes."""

from datetime import datetime, timedelta, timezone
from itertools import islice, takewhile
from random import Random
from zoneinfo import ZoneInfo

import psycopg
import pytest
from dateutil.rrule import rrulestr

from schedules.asking import instants, occurrences

WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
# How far from the start each frequency is compared. dateutil walks there step by step.
REACH_IN_DAYS = {
    "YEARLY": 15000,
    "MONTHLY": 4000,
    "WEEKLY": 1500,
    "DAILY": 800,
    "HOURLY": 100,
    "MINUTELY": 4,
    "SECONDLY": 0.1,
}
ZONES = ["UTC", "Asia/Kolkata", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe"]
RULES = 36


def random_parts(random, frequency):
    def some(values, chance):
        return random.sample(values, random.randint(1, min(4, len(values)))) if random.random() < chance else None

    def both_ends(highest):
        return [*range(1, highest + 1), *range(-highest, 0)]

    is_long = frequency in ("YEARLY", "MONTHLY")
    parts = {
        "FREQ": [frequency],
        "INTERVAL": [random.choice([1, 1, 2, 3, 5, 7, 25])],
        "WKST": [random.choice(WEEKDAYS)],
    }
    parts["BYHOUR"] = some(range(24), 0.3)
    parts["BYMINUTE"] = some(range(60), 0.3)
    parts["BYSECOND"] = some(range(60), 0.3)
    parts["BYDAY"] = some(WEEKDAYS, 0.4)
    if REACH_IN_DAYS[frequency] >= 100:
        parts["BYMONTH"] = some(range(1, 13), 0.3)
        parts["BYMONTHDAY"] = some(both_ends(31), 0.3 * (frequency != "WEEKLY"))
        parts["BYYEARDAY"] = some(both_ends(366), 0.15 * (frequency in ("YEARLY", "HOURLY")))
    if frequency == "YEARLY":
        # dateutil miscounts the weeks of the neighbouring years, so test_rrule.py has the cases for weeks 52 and 53.
        parts["BYWEEKNO"] = some([1, -1, *both_ends(51)], 0.3)
    if is_long and parts["BYDAY"] and not parts.get("BYWEEKNO") and random.random() < 0.5:
        highest = 52 if frequency == "YEARLY" and not parts["BYMONTH"] else 5
        parts["BYDAY"] = [f"{random.choice(both_ends(highest))}{day}" for day in parts["BYDAY"]]
    if any(values for name, values in parts.items() if name.startswith("BY")):
        parts["BYSETPOS"] = some(both_ends(random.choice([1, 3, 12])), 0.3)
    if parts.get("BYWEEKNO"):
        # dateutil takes no weekday from the start, and cuts a week in two at New Year.
        parts["BYDAY"] = parts["BYDAY"] or WEEKDAYS
        if parts["INTERVAL"] != [1] or parts["BYSETPOS"]:
            parts["BYWEEKNO"] = [2 * week if abs(week) == 1 else week for week in parts["BYWEEKNO"]]
    return {name: ",".join(map(str, dict.fromkeys(values))) for name, values in parts.items() if values}


def random_start(random, parts):
    start = datetime(1960, 1, 1) + timedelta(seconds=random.randrange(150 * 365 * 86400))
    if parts["FREQ"] == "WEEKLY" and "BYSETPOS" in parts:
        # dateutil counts the first week's positions from DTSTART. The RFC counts them from the week's start.
        start -= timedelta(days=(start.weekday() - WEEKDAYS.index(parts["WKST"])) % 7)
    return start


def written(parts):
    return ";".join(f"{name}={value}" for name, value in parts.items())


def is_near_a_clock_change(wall, zone):
    return len({(wall + timedelta(days=days)).replace(tzinfo=zone).utcoffset() for days in (-1, 1)}) > 1


@pytest.mark.parametrize("frequency", REACH_IN_DAYS)
def test_occurrences_are_those_of_dateutil(db, frequency):
    random = Random(frequency)
    compared = 0
    for _ in range(RULES):
        parts = random_parts(random, frequency)
        start = random_start(random, parts)
        reach = timedelta(days=REACH_IN_DAYS[frequency])
        zone = ZoneInfo(random.choice(ZONES))
        ending = random.choice(["COUNT", "UNTIL", None, None])
        if ending == "COUNT":
            parts["COUNT"] = random.choice([1, 2, 10, 40, 300])
        elif ending == "UNTIL":
            parts["UNTIL"] = f"{start + random.random() * reach:%Y%m%dT%H%M%S}"
        schedule = f"DTSTART;TZID={zone}:{start:%Y%m%dT%H%M%S}\nRRULE:{written(parts)}"
        try:
            ours = occurrences(db, schedule, "-infinity", 60)
        except psycopg.errors.InvalidParameterValue as error:
            # dateutil would search such a rule up to the year 9999. test_rrule.py has cases of both refusals.
            if "never fires" in str(error) or "400 years" in str(error):
                continue
            raise
        if not ours or ours[0] > (start + reach).replace(tzinfo=zone):
            continue

        rule = rrulestr(written(parts), dtstart=start)
        walls = list(islice(takewhile(lambda wall, end=start + reach: wall <= end, rule), 400))
        if any(is_near_a_clock_change(wall, zone) for wall in walls):
            schedule, zone = schedule.replace(str(zone), "UTC"), timezone.utc
        left_out = random.sample(walls, random.randint(0, min(3, len(walls) - 1)))
        schedule += "".join(f"\nEXDATE:{wall:%Y%m%dT%H%M%S}" for wall in left_out)
        expected = [wall.replace(tzinfo=zone).astimezone(timezone.utc) for wall in walls if wall not in left_out]
        end = (walls[-1] if len(walls) == 400 else start + reach).replace(tzinfo=zone)

        # From the start, from somewhere in the middle, and over the last occurrences.
        for skipped in (0, random.randrange(len(expected)), max(len(expected) - 3, 0)):
            after = expected[skipped - 1] if skipped else "-infinity"
            found = [at for at in occurrences(db, schedule, after, 25) if at <= end]
            assert found == expected[skipped : skipped + 25], schedule
        latest = "SELECT recurring._latest(recurring._parse(%s, NULL, NULL), '1900-01-01Z', %s, NULL, NULL)"
        assert instants(db, latest, schedule, end) == expected[-1:], schedule
        compared += 1
    assert compared > RULES / 3
