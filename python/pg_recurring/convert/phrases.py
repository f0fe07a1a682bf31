"""fugit's schedules in English: 'every weekday at 9:30am', 'every 15 minutes from 8am to 6pm'.

fugit turns a phrase into a cron expression, not an interval: 'every 5 hours' starts afresh each midnight. Phrases
that it reads in ways their words do not suggest are refused here rather than guessed at.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from pg_recurring.convert.conversion import LeftOut, Note, Remark, quote
from pg_recurring.convert.cron import LONGEST_EXPRESSION, WEEKDAY

_HOUR_WORDS = (
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
)
_HOURS = {word: hour for hour, word in enumerate(_HOUR_WORDS)} | {"noon": 12, "midnight": 0}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")

_AND = r"(?: ?, ?(?:and |or )?| and | or )"
_WEEKDAY = rf"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in WEEKDAY.names)})\b"
_WEEKDAY_RANGE = rf"{_WEEKDAY}(?:(?: ?- ?| to | through ){_WEEKDAY})?"
_DATE = rf"(?:[0-9]{{1,2}}(?:st|nd|rd|th)|last|{'|'.join(_ORDINALS)})\b"
_NOON_OR_MIDNIGHT = r"(?:12(?::00)?|twelve) ?(?:noon|midday|midnight)"
_TIME = rf"(?:{_NOON_OR_MIDNIGHT}|[0-9]{{1,2}}(?::[0-5][0-9])?|{'|'.join(_HOURS)})(?: ?[ap]m)?\b"
_NUMBER = r"[0-9]{1,2}\b"
_CYCLES = {"s": 60, "m": 60, "h": 24}


def _list_of(item: str) -> str:
    return rf"{item}(?:{_AND}{item})*"


_CLAUSES = {
    name: re.compile(rf"(?:{pattern})(?: ?, ?| |$)")
    for name, pattern in {
        "weekdays": rf"(?:every|on|from) ({_list_of(_WEEKDAY_RANGE)})|every weekday",
        "dates": rf"every ({_list_of(_DATE)}) of the month|on the ({_DATE}(?:{_AND}(?:the )?{_DATE})*)"
        rf"|on days? ({_list_of(_NUMBER)})",
        "every": r"every (?:([0-9]{1,2}) ?)?(seconds?|sec|s|minutes?|min|m|hours?|h|days?|d|months?|week|year)",
        "minutes": rf"(?:at minutes?|at mins?|on minute) ({_list_of(_NUMBER)})",
        "between": rf"from ({_TIME}) to ({_TIME})",
        "times": rf"(?:at )?({_list_of(_TIME)})",
    }.items()
}


class _NotUnderstood(Exception):
    pass


@dataclass
class _Phrase:
    """What the clauses said. `every` maps a unit (s, m, h, d, month, week, year) to its count."""

    every: dict[str, int] = field(default_factory=dict)
    weekdays: str = ""
    dates: str = ""
    minutes: str = ""
    between: tuple[int, int] | None = None
    times: list[tuple[int, int]] = field(default_factory=list)


def phrase_to_cron(text: str, note: Note) -> str:
    # 'every 2M' is months; nothing else depends on letter case. The zone is gone, but its 'in' may be left.
    words = re.sub(r" (in|on)$", "", re.sub(r"(?<=[0-9 ])M\b", "months", text).lower())
    try:
        phrase = _read(words)
        expression = f"{_time_fields(phrase, note)} {_day_fields(phrase)}"
    except _NotUnderstood:
        raise LeftOut(f"{quote(text)} is not a phrase that can be converted; write it as a cron expression") from None
    for unit, count in phrase.every.items():
        if count > 1 and (unit == "d" or _CYCLES.get(unit, 12) % count):
            note(Remark(f"fugit reads {quote(text)} as {quote(expression)}, which is not evenly spaced; that is kept"))
    return expression


def _read(text: str) -> _Phrase:
    phrase, position, seen = _Phrase(), 0, set()
    if not text or len(text) > LONGEST_EXPRESSION:
        raise _NotUnderstood
    while position < len(text):
        matches = ((name, pattern.match(text, position)) for name, pattern in _CLAUSES.items())
        name, match = next((pair for pair in matches if pair[1]), ("", None))
        if not match or (name in seen and name != "every"):
            raise _NotUnderstood
        seen.add(name)
        _take(phrase, name, match)
        position = match.end()
    return phrase


def _take(phrase: _Phrase, clause: str, match: re.Match[str]) -> None:
    said = next((group for group in match.groups() if group), "")
    items = re.split(_AND, said)
    if clause == "weekdays":
        ranges = ("-".join(name[:3] for name in re.findall(_WEEKDAY, item)) for item in items)
        phrase.weekdays = ",".join(ranges) or "mon-fri"
    elif clause == "dates":
        phrase.dates = ",".join(_date(item.removeprefix("the ")) for item in items)
    elif clause == "minutes":
        phrase.minutes = ",".join(items)
    elif clause == "times":
        phrase.times = [_time(item) for item in items]
    elif clause == "between":
        (first, first_minute), (last, last_minute) = _time(match[1]), _time(match[2])
        if first_minute or last_minute or first >= last:
            raise _NotUnderstood
        phrase.between = first, last
    else:
        unit = match[2].removesuffix("s") if match[2].startswith(("month", "week", "year")) else match[2][0]
        count = int(match[1] or 1)
        if unit in phrase.every or not count or (count > 1 and unit in ("week", "year")):
            raise _NotUnderstood
        phrase.every[unit] = count


def _date(word: str) -> str:
    if word in _ORDINALS:
        return str(_ORDINALS.index(word) + 1)
    return "L" if word == "last" else word.rstrip("stndrh")


def _time(text: str) -> tuple[int, int]:
    if re.fullmatch(_NOON_OR_MIDNIGHT, text):
        return (0 if text.endswith("midnight") else 12), 0
    half = text[-2:] if text.endswith(("am", "pm")) else ""
    word, _, minute = text.removesuffix(half).strip().partition(":")
    hour = _HOURS[word] if word in _HOURS else int(word)
    if half == "pm" and hour < 12:
        hour += 12
    elif half == "am" and hour == 12:
        hour = 0
    return hour, int(minute or 0)


def _step(count: int) -> str:
    return "*" if count == 1 else f"*/{count}"


def _time_fields(phrase: _Phrase, note: Note) -> str:
    units = [unit for unit in phrase.every if unit in _CYCLES]
    unit, count = (units[0], phrase.every[units[0]]) if units else ("", 1)
    if len(units) + bool(phrase.times) > 1:
        raise _NotUnderstood
    if phrase.between:
        first, last = phrase.between
        if phrase.times or phrase.minutes or unit == "s" or (unit == "h" and count > 1):
            raise _NotUnderstood
        # Minutes stop before the last hour begins; whole hours include it.
        return f"{_step(count)} {first}-{last - 1}" if unit == "m" else f"0 {first}-{last}"
    if phrase.minutes:
        if phrase.times or unit in ("s", "m"):
            raise _NotUnderstood
        return f"{phrase.minutes} {_step(count)}"
    if phrase.times:
        return _listed_times(phrase.times, note)
    if unit == "s" and (phrase.weekdays or phrase.dates or len(phrase.every) > 1):
        raise _NotUnderstood
    return {"s": f"{_step(count)} * *", "m": f"{_step(count)} *", "h": f"0 {_step(count)}", "": "0 0"}[unit]


def _listed_times(times: list[tuple[int, int]], note: Note) -> str:
    """One expression holds only minutes that share their hours. fugit keeps the first such group and drops the rest."""
    hours_of: dict[int, set[int]] = {}
    for hour, minute in times:
        hours_of.setdefault(minute, set()).add(hour)
    hours = hours_of[times[0][1]]
    minutes = [minute for minute, its_hours in hours_of.items() if its_hours == hours]
    if dropped := [f"{hour}:{minute:02}" for hour, minute in times if minute not in minutes]:
        note(Remark(f"fugit never fires this phrase at {', '.join(dropped)}, nor does this job; add another for that"))
    return f"{','.join(map(str, sorted(minutes)))} {','.join(map(str, sorted(hours)))}"


def _day_fields(phrase: _Phrase) -> str:
    every = phrase.every
    periods = every.keys() - _CYCLES.keys()
    if len(periods) > 1 or (every.get("d", 1) > 1 and (phrase.dates or phrase.weekdays)):
        raise _NotUnderstood
    if ("d" in every or "year" in every) and phrase.dates:
        raise _NotUnderstood
    day = phrase.dates or _step(every.get("d", 1))
    if "year" in every or ("month" in every and not phrase.dates and not phrase.weekdays):
        day = "1"
    month = "1" if "year" in every else _step(every.get("month", 1))
    return f"{day} {month} {phrase.weekdays or ('0' if 'week' in every else '*')}"
