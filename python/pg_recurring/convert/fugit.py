"""Schedules as fugit reads them, for all the Ruby schedulers."""

from __future__ import annotations

import re
from fractions import Fraction

from pg_recurring.convert.conversion import LeftOut, Note, Remark, quote
from pg_recurring.convert.cron import (
    HOUR,
    MONTH,
    MONTH_LENGTHS,
    WEEKDAY,
    Dialect,
    Field,
    Piece,
    Span,
    nickname,
    parse_span,
    rewrite,
    star,
)
from pg_recurring.convert.phrases import phrase_to_cron
from pg_recurring.convert.zones import find_zone

_DAY = 86400
_LONGEST_DURATION = 200
# Only m and M tell letter case apart. A month is always 30 days and a year 365.
_UNITS = (
    (r"M|months?", 30 * _DAY),
    (r"m|min(ute)?s?", 60),
    (r"(?i)y|years?", 365 * _DAY),
    (r"(?i)w|weeks?", 7 * _DAY),
    (r"(?i)d|days?", _DAY),
    (r"(?i)h|hours?", 3600),
    (r"(?i)|s|sec(ond)?s?", 1),
)
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(?![0-9.]) *([A-Za-z]*)(?:[ ,]|and\b)*")


class Fugit(Dialect):
    def __init__(self, note: Note) -> None:
        self.note = note

    def piece(self, field: Field, text: str) -> Piece:
        piece = super().piece(field, text)
        if field is WEEKDAY:
            self.note_versions(text, piece)
        return piece

    def note_versions(self, text: str, piece: Piece) -> None:
        """Two kinds of weekday have changed their meaning between versions of the gems."""
        if cycle := re.fullmatch(r"(\w+)%([0-9]+)(?:\+([0-9]+))?", text):
            weeks, shift = int(cycle[2]), int(cycle[3] or 0)
            # Before et-orbi 1.4, every day but Monday was in a week with the next higher number.
            earlier = int(piece.values != {1})
            # Before fugit 1.7, the offset also counted the other way.
            older = {(-shift - earlier) % weeks: "fugit before 1.7", (shift - earlier) % weeks: "et-orbi before 1.4"}
            for old, gem in older.items():
                if old != shift % weeks:
                    self.note(
                        f"{quote(text)} depends on the gem's version. It is kept as the newest reads it; "
                        f'under {gem} it meant our "{cycle[1]}%{weeks}+{old}"'
                    )
        elif "/" in text and "~" not in text and (span := parse_span(WEEKDAY, text)).backward:
            days = range(span.first or 0, (span.last or 0) + 8, span.step or 1)
            self.note(
                f"{quote(text)} depends on the gem's version. It is dropped, as by fugit before 1.12.3, so alone it "
                f'means every day; for a newer one, write "{",".join(WEEKDAY.names[day % 7][:3] for day in days)}"'
            )

    def values(self, field: Field, span: Span) -> list[int]:
        if field is WEEKDAY and span.step and span.first is not None:
            # A stepped weekday neither wraps nor runs on to the week's end: 1/2 is Monday alone.
            return list(range(span.first, (span.first if span.last is None else span.last) + 1, span.step))
        if field is HOUR and span.first == 24 and (span.last is not None or span.step):
            raise LeftOut("a range cannot start at hour 24")
        return super().values(field, span)

    def pieces(self, field: Field, text: str) -> list[Piece]:
        items = [item for item in text.split(",") if item]
        pieces = super().pieces(field, text)
        if field is WEEKDAY:
            # A star in a list of weekdays adds nothing, and a list that comes to nothing is a star.
            named = [piece for piece in pieces if piece.text != "*" and piece.values]
            return named or (star(field) if items else [])
        return star(field) if any(_whole(field, item) for item in items) else pieces

    def both_days(self, day: list[Piece], weekday: list[Piece]) -> bool:
        return False

    def months(self, month: list[Piece], day: list[Piece]) -> list[Piece]:
        """fugit drops a listed month that is too short for every listed day, and its weekdays with it."""
        earliest = min(value for piece in day for value in piece.values) if day else 1
        listed = {number for piece in month for number in piece.values}
        kept = {number for number in listed if earliest <= MONTH_LENGTHS[number - 1]}
        if kept == listed or month == star(MONTH):
            return month
        return [Piece(str(number), frozenset({number})) for number in sorted(kept)]


def _whole(field: Field, item: str) -> bool:
    """fugit takes 1-31 and */1 for a star, which in a day field leaves the choice to the weekday."""
    if "~" in item:
        return False
    span = parse_span(field, item)
    if span.first is None:
        return span.step in (None, 1)
    to_the_end = span.last == field.high or (span.last is None and span.step == 1) or (span.last or 0) < 0
    return field.low == 1 and span.first == 1 and to_the_end and span.step in (None, 1)


def read_schedule(text: str, note: Note) -> tuple[str, str | None]:
    """A cron expression or a phrase such as 'every day at 5pm', as our schedule and the zone that it names."""
    words = text.split()
    zone = find_zone(words[-1]) if len(words) > 1 else None
    if zone:
        words.pop()
    if len(words) == 1 and words[0].startswith("@"):
        return nickname(words[0]), zone
    if not words or re.search(r"(?i)^[a-z]|\bevery\b", " ".join(words)):
        words = phrase_to_cron(" ".join(words), note).split()
    if len(words) not in (5, 6):
        raise LeftOut(f"{quote(text)} is not five or six cron fields and, if any, a known time zone")
    if len(words) == 6 and re.fullmatch(r"[A-Z]\w+/[A-Z].*|[A-Z]{1,2}[DS]T", words[-1]):
        raise LeftOut(f"{quote(words[-1])} is not a known time zone")
    if any("~" in word for word in words):
        note(Remark("~ picks its value from the job's name, so the time no longer changes with each restart"))
    return rewrite(words, Fugit(note)), zone


def read_duration(value: object) -> int:
    """The seconds in a duration of rufus-scheduler, such as '1h30m', '2 days' or 90."""
    text = str(value).strip()
    if iso := re.fullmatch(r"P([0-9YMWD]*)(?:T([0-9.HMS]+))?", text):
        text = iso[1] + (iso[2] or "").lower()
    seconds, position = Fraction(0), 0
    while position < _LONGEST_DURATION and (amount := _AMOUNT.match(text, position)):
        unit = next((size for pattern, size in _UNITS if re.fullmatch(pattern, amount[2])), None)
        if unit is None:
            break
        seconds += Fraction(amount[1]) * unit
        position = amount.end()
    if not text or position < len(text):
        raise LeftOut(f"{quote(str(value))} is not a duration such as '30s' or '1h30m'")
    if seconds.denominator != 1 or seconds > 100 * 365 * _DAY:
        raise LeftOut(f"{quote(str(value))} is not a whole number of seconds, up to 100 years")
    return int(seconds)
