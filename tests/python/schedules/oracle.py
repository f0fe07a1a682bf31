"""The rules of docs/schedules.md by brute force: sets, one date at a time, and zoneinfo. It reads valid text only."""

import calendar
import itertools
import json
import re
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

UTC = timezone.utc
DAY = timedelta(days=1)
SECOND = timedelta(seconds=1)
WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
MONTHS = [None, "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def zone_named(name):
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


def local(instant, zone):
    return instant.astimezone(zone).replace(tzinfo=None)


def passes(wall, zone):
    """The instants at which the clock shows a time: none, one or two."""
    guesses = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(instant for instant in guesses if local(instant, zone) == wall)


def first_pass(wall, zone):
    if found := passes(wall, zone):
        return found[0]
    wall = wall.replace(second=0, microsecond=0)
    while not (found := passes(wall, zone)):
        wall += 60 * SECOND
    return found[0]


def dates_between(first, last):
    return (first + n * DAY for n in range((last - first).days + 1))


def field_values(field, low, high, names=()):
    """Hour 24 and weekday 7 come out as they are; days from the month's end come out negative."""

    def number(word):
        return -1 if word in ("l", "last", "$") else names.index(word[:3]) if word.isalpha() else int(word)

    found = set()
    for item in filter(None, field.split(",")):
        start, stop, step = re.fullmatch(r"(-?[^-/]+)?(?:-(-?[^-/]+))?(?:/(\d+))?", item).groups()
        if start in (None, "*", "?"):
            values = range(low, high + 1)
        elif stop is None and step is None:
            values = [number(start)]
        else:
            first = number(start)
            bottom, top = (-31, -1) if first < 0 else (low, high)
            if stop is None:
                first = low if first > high else first
                last = 7 if names is WEEKDAYS else top
            else:
                last = 31 if first > 0 > number(stop) else number(stop)
            values = range(first, last + 1) if first <= last else [*range(first, top + 1), *range(bottom, last + 1)]
        found.update(values[:: int(step or 1)])
    return found


def weekday_matches(item, day):
    weekday = day.isoweekday() % 7
    term = re.fullmatch(r"(\w+?)(?:#(-?\d)|#?(l|last)|%(\d+)(?:\+(\d+))?)", item)
    if weekday not in {value % 7 for value in field_values(term[1] if term else item, 0, 6, WEEKDAYS)}:
        return False
    if not term:
        return True
    if term[4]:
        return (day - date(2018, 12, 31)).days // 7 % int(term[4]) == int(term[5] or 0) % int(term[4])
    alike = [other for other in month_of(day) if other.weekday() == day.weekday()]
    nth = int(term[2] or -1)
    return abs(nth) <= len(alike) and alike[nth - 1 if nth > 0 else nth] == day


def month_of(day):
    return [day.replace(day=n + 1) for n in range(calendar.monthrange(day.year, day.month)[1])]


def day_matches(item, day, holidays):
    if item in ("fw", "lw"):
        business = [other for other in month_of(day) if other.weekday() < 5 and other not in holidays]
        return day in (business[:1] if item == "fw" else business[-1:])
    return bool({day.day, day.day - 1 - calendar.monthrange(day.year, day.month)[1]} & field_values(item, 1, 31))


def cron_rule(text, holidays):
    """A test for dates, and pairs of (seconds after such a date's midnight, whether they are fixed times)."""
    second, minute, hour, days, month, weekdays = ["0", *(field.lstrip(",") for field in text.lower().split())][-6:]
    combine = all if any(field[0] in "*?" or field[-1] == "&" for field in (days, weekdays)) else any
    months = field_values(month, 1, 12, MONTHS)

    def allowed(day):
        return day.month in months and combine(
            [
                any(day_matches(item, day, holidays) for item in days.rstrip("&").split(",") if item),
                any(weekday_matches(item, day) for item in weekdays.rstrip("&").split(",") if item),
            ]
        )

    clock = itertools.product(field_values(hour, 0, 23), field_values(minute, 0, 59), field_values(second, 0, 59))
    return allowed, [([h % 24 * 3600 + m * 60 + s for h, m, s in clock], "*" not in (minute[0], hour[0]))]


def window_rule(text):
    window = json.loads(text)

    def seconds(spelled):
        return sum(int(part) * unit for part, unit in zip(spelled.split(":"), (3600, 60, 1), strict=False))

    def allowed(day):
        parts = {"mon": day.month, "day": day.day, "dow": day.isoweekday()}
        return all(not window.get(key) or value in window[key] for key, value in parts.items())

    groups = [([seconds(spelled) for spelled in window.get("time") or []], True)]
    if repeat := window.get("repeat"):
        opens, closes = seconds(repeat.get("from", "0:00")), seconds(repeat.get("till", "23:59:59"))
        every = int(repeat["every"].strip("PTS"))
        groups.append((range(opens, closes + 86400 * (closes < opens) + 1, every), every > 3600))
    return allowed, groups


def clock_instants(text, zone, after, until, holidays):
    allowed, groups = window_rule(text) if text[0] == "{" else cron_rule(text, holidays)
    offsets = {(end + n * DAY).astimezone(zone).utcoffset() for end, n in itertools.product((after, until), (-1, 0, 1))}
    earliest, latest = after.replace(tzinfo=None) + min(offsets), until.replace(tzinfo=None) + max(offsets)
    for day in filter(allowed, dates_between(earliest.date() - DAY, latest.date())):
        midnight = datetime.combine(day, time())
        low, high = (earliest - midnight).total_seconds(), (latest - midnight).total_seconds()
        for times, fixed in groups:
            for wall in (midnight + second * SECOND for second in times if low <= second <= high):
                yield from [first_pass(wall, zone)] if fixed else passes(wall, zone)


def interval_instants(text, zone, until, anchor):
    amount, unit = int(text.split()[0]), text.split()[1]
    origin, instant = local(anchor, zone), anchor
    for k in itertools.count(1):
        yield instant
        if instant > until:
            return
        if unit in ("months", "years"):
            year, month = divmod(origin.year * 12 + origin.month - 1 + k * amount * (12 if unit == "years" else 1), 12)
            day = min(origin.day, calendar.monthrange(year, month + 1)[1])
            instant = first_pass(origin.replace(year, month + 1, day), zone)
        elif unit in ("days", "weeks"):
            instant = first_pass(origin + timedelta(**{unit: k * amount}), zone)
        else:
            instant = anchor + timedelta(**{unit: k * amount})


def occurrences(text, zone_name, after, until, anchor=None, holidays=()):
    """The occurrences in (after, until]. An interval's anchor must not be later than `after`."""
    zone = zone_named(zone_name)
    if len(text.split()) == 2 and text[0] != "{":
        instants = interval_instants(text, zone, until, anchor)
    else:
        instants = clock_instants(text, zone, after, until, holidays)
    return sorted({at for at in instants if after < at <= until and local(at, zone).date() not in holidays})
