"""What differs between two texts, word by word."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal, NamedTuple

from pg_recurring.web.formats import shortened

# Matching takes up to the square of the number of words. Past this, all from the first to the last edit is one edit.
MAX_WORDS = 2000
CONTEXT, LONGEST_EDIT, MAX_PIECES = 40, 200, 30

_WORD = re.compile(r"\w{1,40}|\s{1,40}|.", re.DOTALL)


class Piece(NamedTuple):
    kind: Literal["same", "del", "ins"]
    text: str


def compare(was: str, became: str) -> list[Piece]:
    """All of both texts, in order. Without the "ins" pieces it is the first text, and without the "del" the second."""
    old, new = _WORD.findall(was), _WORD.findall(became)
    head = _common_start(old, new)
    old, new = old[len(head) :], new[len(head) :]
    tail = _common_start(old[::-1], new[::-1])[::-1]
    old, new = old[: len(old) - len(tail)], new[: len(new) - len(tail)]
    pieces = [Piece("same", "".join(head)), *_edits(old, new), Piece("same", "".join(tail))]
    return [piece for piece in pieces if piece.text]


def _common_start(old: Sequence[str], new: Sequence[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))]


def _edits(old: Sequence[str], new: Sequence[str]) -> list[Piece]:
    if len(old) + len(new) > MAX_WORDS:
        return [Piece("del", "".join(old)), Piece("ins", "".join(new))]
    pieces = []
    # A lone space in common would cut one edit into many.
    for kind, a, b, c, d in SequenceMatcher(str.isspace, old, new).get_opcodes():
        removed, added = "".join(old[a:b]), "".join(new[c:d])
        pieces += [Piece("same", added)] if kind == "equal" else [Piece("del", removed), Piece("ins", added)]
    return pieces


def excerpt(pieces: Sequence[Piece]) -> list[Piece]:
    """The edits with a little of the text around them. An ellipsis stands for what is left out."""
    kept = []
    for number, (kind, text) in enumerate(pieces[:MAX_PIECES]):
        if kind != "same":
            text = shortened(text, LONGEST_EDIT)
        elif len(text) > 2 * CONTEXT:
            text = f"{text[:CONTEXT] if number else ''}…{text[-CONTEXT:] if number < len(pieces) - 1 else ''}"
        kept.append(Piece(kind, text))
    return [*kept, Piece("same", "…")] if len(pieces) > MAX_PIECES else kept
