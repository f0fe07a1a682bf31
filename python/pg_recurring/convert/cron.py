"""Rewrites a cron expression of another tool so that our schedule language gives the same times.

A Dialect says how its tool reads each piece. A piece that we read alike keeps its spelling; any other is written out.
Nothing here computes an occurrence: that is the database's work.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pg_recurring.convert.conversion import LeftOut, quote

NICKNAMES = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@noon", "@hourly")
MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
LONGEST_EXPRESSION = 4096


@dataclass(frozen=True)
class Field:
    label: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def number(self, word: str) -> int:
        """Days from the month's end are negative."""
        for number, name in enumerate(self.names, self.low):
            if word in (name, name[:3]):
                return number
        if self is DAY and word in ("l", "last", "$"):
            return -1
        if re.fullmatch(r"-?[0-9]{1,9}" if self is DAY else r"[0-9]{1,9}", word):
            highest = {HOUR: 24, WEEKDAY: 7}.get(self, self.high)
            if self.low <= abs(int(word)) <= highest:
                return int(word)
        raise LeftOut(f"{quote(word)} is not a valid {self.label}")

    def fold(self, values: Iterable[int]) -> set[int]:
        """Hour 24 is hour 0, and weekday 7 is weekday 0."""
        return {self.low if value > self.high else value for value in values}

    def walk(self, first: int, last: int) -> list[int]:
        """The values from first to last, through the field's end if last comes earlier."""
        if first <= last:
            return list(range(first, last + 1))
        low, high = (-self.high, -1) if first < 0 else (self.low, self.high)
        return [*range(first, high + 1), *range(low, last + 1)]


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of the month", 1, 31)
MONTH = Field(
    "month",
    1,
    12,
    (
        *("january", "february", "march", "april", "may", "june"),
        *("july", "august", "september", "october", "november", "december"),
    ),
)
WEEKDAY = Field("weekday", 0, 6, ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"))
FIELDS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)


@dataclass(frozen=True)
class Span:
    """first-last/step, with None for each part that is not written. A star has no first."""

    first: int | None
    last: int | None
    step: int | None

    @property
    def backward(self) -> bool:
        return self.first is not None and self.last is not None and self.first > self.last >= 0


@dataclass(frozen=True)
class Piece:
    """One item of a field's list: its text in our language, and the values that it may match."""

    text: str
    values: frozenset[int]
    nth: int | None = None


class Dialect:
    """The defaults are our own language."""

    def values(self, field: Field, span: Span) -> list[int]:
        if span.first is None:
            return field.walk(field.low, field.high)[:: span.step]
        if span.last is None and span.step is None:
            return [span.first]
        if span.first < 0 and (span.last is None or span.last > 0):
            raise LeftOut("a range that starts from the month's end must also end from there")
        open_ended = span.last is None or span.last < 0 < span.first
        return field.walk(span.first, field.high if open_ended or span.last is None else span.last)[:: span.step]

    def piece(self, field: Field, text: str) -> Piece:
        if "~" in text:
            return _random_piece(field, text)
        if field is WEEKDAY and (special := _special_weekday(text)):
            return special
        span = parse_span(field, text)
        values = field.fold(self.values(field, span))
        if _plain(field, span) and values == field.fold(Dialect().values(field, span)):
            return Piece("*" if text == "?" else re.sub("^/", "*/", text), frozenset(values))
        return Piece(_write(values), frozenset(values))

    def pieces(self, field: Field, text: str) -> list[Piece]:
        return [self.piece(field, item) for item in text.split(",") if item]

    def both_days(self, day: list[Piece], weekday: list[Piece]) -> bool:
        """Whether day and weekday must both match, when neither is a lone star."""
        return _starred(day) or _starred(weekday)

    def months(self, month: list[Piece], day: list[Piece]) -> list[Piece]:
        """The months in which a weekday counts, where either day field may match."""
        return month


def parse_span(field: Field, text: str) -> Span:
    if text == "?" and field in (DAY, WEEKDAY):
        return Span(None, None, None)
    match = re.fullmatch(r"(?:\*|(-?[\w$]+)(?:-(-?\w+))?)?(?:/([0-9]{1,9}))?", text)
    if not match:
        raise LeftOut(f"{quote(text)} is not a valid {field.label}")
    first, last, step = match.groups()
    if step and not int(step):
        raise LeftOut(f"{quote(text)} has a step of 0")
    return Span(
        field.number(first) if first else None, field.number(last) if last else None, int(step) if step else None
    )


def rewrite(texts: Sequence[str], dialect: Dialect) -> str:
    """Five fields, or six with the second first, in our language."""
    if sum(map(len, texts)) > LONGEST_EXPRESSION:
        raise LeftOut(f"the schedule is longer than {LONGEST_EXPRESSION} characters")
    ampersand = texts[-1].endswith("&") or texts[-3].endswith("&")
    fields = {}
    for field, text in zip(FIELDS[-len(texts) :], texts, strict=True):
        fields[field] = dialect.pieces(field, text.lower().removesuffix("&" if field in (DAY, WEEKDAY) else ""))
    day, weekday = fields[DAY], fields[WEEKDAY]
    both = ampersand or _lone_star(day) or _lone_star(weekday) or dialect.both_days(day, weekday)
    if not both:
        fields[MONTH] = dialect.months(fields[MONTH], day)
    written = {field: ",".join(piece.text for piece in pieces if piece.values) for field, pieces in fields.items()}
    if not both:
        written[DAY], written[WEEKDAY] = _either(written[DAY], written[WEEKDAY])
    if empty := [field for field, text in written.items() if not text]:
        raise LeftOut(f"it never fires: no {empty[0].label} matches")
    if (both or written[WEEKDAY] == "*") and not _date_can_come(day, fields[MONTH], weekday if both else None):
        raise LeftOut("it never fires: there is no such date")
    if both and not (written[DAY].startswith("*") or written[WEEKDAY].startswith("*")):
        written[WEEKDAY] += "&"
    return " ".join(written.values())


def nickname(text: str) -> str:
    if text.lower() in ("@reboot", "@restart"):
        raise LeftOut(f"{text} is an event, not a time; start this work from a systemd unit or an entry point")
    if text.lower() not in NICKNAMES:
        raise LeftOut(f"{quote(text)} is not a schedule")
    return text.lower()


def star(field: Field) -> list[Piece]:
    return [Piece("*", frozenset(field.walk(field.low, field.high)))]


def _lone_star(pieces: list[Piece]) -> bool:
    return [piece.text for piece in pieces] == ["*"]


def _starred(pieces: list[Piece]) -> bool:
    return bool(pieces) and pieces[0].text.startswith("*")


def _either(day: str, weekday: str) -> tuple[str, str]:
    """Spell the two day fields so that either may match: for us, a leading star would require both."""
    if not day or not weekday:
        return (day or "*", weekday or "*") if day or weekday else ("", "")
    return re.sub(r"^\*", "1-31", day), re.sub(r"^\*", "0-6", weekday)


def _plain(field: Field, span: Span) -> bool:
    """False for the corners in which no two crons agree. Written out as numbers, they need no agreement."""
    if span.first is None or span == Span(span.first, None, None):
        return True
    if span.last is None:
        return field is not WEEKDAY and span.first <= field.high
    if span.first < 0:
        return span.first <= span.last
    past_the_end = max(span.first, span.last) > field.high
    return not (span.backward and (span.step or past_the_end)) and not (past_the_end and field is HOUR)


def _write(values: set[int]) -> str:
    runs: list[list[int]] = []
    for value in sorted(values):
        if runs and value == runs[-1][-1] + 1 and value > 0:
            runs[-1].append(value)
        else:
            runs.append([value])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)


def _special_weekday(text: str) -> Piece | None:
    """5#2, 5#last, 5L and 1%2+1."""
    if match := re.fullmatch(r"(\w+)#(-?[1-5]|l|last)|([0-7])l", text):
        nth = -1 if match[2] in (None, "l", "last") else int(match[2])
        return Piece(text, frozenset({WEEKDAY.number(match[1] or match[3])}), nth)
    if match := re.fullmatch(r"(\w+)%[1-9][0-9]?(\+[0-9]{1,2})?", text):
        return Piece(text, frozenset({WEEKDAY.number(match[1])}))
    return None


def _random_piece(field: Field, text: str) -> Piece:
    match = re.fullmatch(r"(\w*)~(\w*)(/[1-9][0-9]?)?", text)
    first = field.number(match[1]) if match and match[1] else field.low
    last = field.number(match[2]) if match and match[2] else field.high
    if not match or not 0 <= first <= last:
        raise LeftOut(f"{quote(text)} is not a valid {field.label}")
    return Piece(text, frozenset(field.walk(first, last)))


def _date_can_come(day: list[Piece], month: list[Piece], weekday: list[Piece] | None) -> bool:
    """Every date falls on every weekday in some year, so only 'the nth Friday' can rule one out."""
    lengths = {MONTH_LENGTHS[number - 1] for piece in month for number in piece.values}
    nths = {piece.nth for piece in weekday} if weekday else {None}
    for length in lengths | ({28} if 29 in lengths else set()):
        for value in {value for piece in day for value in piece.values if abs(value) <= length}:
            date = value if value > 0 else length + 1 + value
            if nths & {None, (date + 6) // 7, -((length - date) // 7 + 1)}:
                return True
    return False
