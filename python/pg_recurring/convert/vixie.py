"""Cron expressions as Debian's cron reads them, and as pg_cron does, which took its parser from there."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pg_recurring.convert.conversion import LeftOut, Note, Remark, quote
from pg_recurring.convert.cron import DAY, Dialect, Field, Piece, Span, nickname, rewrite

_WORD = r"(?:[0-9]+|[a-z]{3})(?![a-z0-9])"
_ITEM = rf"(?:(?:\*|{_WORD}-{_WORD})(?:/[0-9]+(?![a-z0-9])|(?!/))|{_WORD}(?![-/]))"
# The parser stops at the first character that it does not expect, and skips the rest of the field without a word.
_UNDERSTOOD = re.compile(rf"{_ITEM}(?:,{_ITEM})*(?!,)")


class Vixie(Dialect):
    tool = "Debian's cron"

    def __init__(self, note: Note) -> None:
        self.note = note

    def values(self, field: Field, span: Span) -> list[int]:
        if span.backward:
            self.note(
                Remark(f"{self.tool} matches nothing in a backward range ({field.label} {span.first} to {span.last})")
            )
            return []
        return super().values(field, span)

    def pieces(self, field: Field, text: str) -> list[Piece]:
        understood = _UNDERSTOOD.match(text)
        if "~" in text or not understood:
            return self.foreign(field, text)
        if understood[0] != text:
            self.note(
                Remark(f"{self.tool} reads the {field.label} {quote(text)} as {quote(understood[0])}, and so does this")
            )
        return super().pieces(field, understood[0])

    def foreign(self, field: Field, text: str) -> list[Piece]:
        """A field that Debian refuses comes from another cron (cronie, BusyBox), and is read as that one would."""
        pieces = Dialect().pieces(field, text)
        self.note(f"{self.tool} does not know the {field.label} {quote(text)}; check it with `pg-recurring next`")
        return pieces


class PgCron(Vixie):
    tool = "pg_cron"

    def __init__(self, note: Note, match_both_days: bool | None = False) -> None:
        """`match_both_days` is the setting cron.match_dom_and_dow, or None if it could not be read."""
        super().__init__(note)
        self.match_both_days = match_both_days

    def both_days(self, day: list[Piece], weekday: list[Piece]) -> bool:
        if super().both_days(day, weekday):
            return True
        if self.match_both_days is None:
            self.note(
                "either the day or the weekday may match. This role may not read cron.match_dom_and_dow: "
                "if that is on, put & after the weekday"
            )
        return bool(self.match_both_days)

    def values(self, field: Field, span: Span) -> list[int]:
        if span.backward and field.high - field.low >= 8:
            # Its newer versions fill whole bytes of a bit mask, which wraps some ranges and cuts others short.
            raise LeftOut(f"pg_cron's versions read the backward range {span.first}-{span.last} in different ways")
        return super().values(field, span)

    def foreign(self, field: Field, text: str) -> list[Piece]:
        if field is DAY and text == "$":
            return [self.piece(field, "l")]
        if "~" in text and (understood := _UNDERSTOOD.match(text)):
            self.note(
                Remark(f"pg_cron reads the {field.label} {quote(text)} as {quote(understood[0])}, and so does this")
            )
            return self.pieces(field, understood[0])
        raise LeftOut(f"pg_cron does not know the {field.label} {quote(text)}, and its versions refuse or misread it")


def read(words: Sequence[str], dialect: Vixie) -> str:
    """A nickname, or five fields."""
    if len(words) == 1 and words[0].startswith("@"):
        return nickname(words[0])
    if len(words) != 5:
        raise LeftOut(f"{quote(' '.join(words))} is not a cron expression of five fields")
    return rewrite(words, dialect)
