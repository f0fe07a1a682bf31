"""Cron expressions as Debian's cron reads them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pg_recurring.convert.conversion import LeftOut, Note, Remark, quote
from pg_recurring.convert.cron import Dialect, Field, Piece, Span, nickname, rewrite

_WORD = r"(?:[0-9]+|[a-z]{3})(?![a-z0-9])"
_ITEM = rf"(?:(?:\*|{_WORD}-{_WORD})(?:/[0-9]+(?![a-z0-9])|(?!/))|{_WORD}(?![-/]))"
# The parser stops at the first character that it does not expect, and skips the rest of the field without a word.
_UNDERSTOOD = re.compile(rf"{_ITEM}(?:,{_ITEM})*(?!,)")


class Vixie(Dialect):
    def __init__(self, note: Note) -> None:
        self.note = note

    def values(self, field: Field, span: Span) -> list[int]:
        if span.backward:
            self.note(
                Remark(f"Debian's cron matches nothing in a backward range ({field.label} {span.first} to {span.last})")
            )
            return []
        return super().values(field, span)

    def pieces(self, field: Field, text: str) -> list[Piece]:
        understood = _UNDERSTOOD.match(text)
        if "~" in text or not understood:
            return self.foreign(field, text)
        if understood[0] != text:
            self.note(
                Remark(
                    f"Debian's cron reads the {field.label} {quote(text)} as {quote(understood[0])}, and so does this"
                )
            )
        return super().pieces(field, understood[0])

    def foreign(self, field: Field, text: str) -> list[Piece]:
        """A field that Debian refuses comes from another cron (cronie, BusyBox), and is read as that one would."""
        pieces = Dialect().pieces(field, text)
        self.note(f"Debian's cron does not know the {field.label} {quote(text)}; check it with `pg-recurring next`")
        return pieces


def read(words: Sequence[str], dialect: Vixie) -> str:
    """A nickname, or five fields."""
    if len(words) == 1 and words[0].startswith("@"):
        return nickname(words[0])
    if len(words) != 5:
        raise LeftOut(f"{quote(' '.join(words))} is not a cron expression of five fields")
    return rewrite(words, dialect)
