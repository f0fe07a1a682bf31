"""The `schedule:` list of qbt-rules, whose expressions croniter reads."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from pg_recurring.config.tree import Map, Seq
from pg_recurring.convert.conversion import Conversion, LeftOut, Note, fingerprint, quote
from pg_recurring.convert.cron import DAY, WEEKDAY, Dialect, Field, Piece, Span, nickname, rewrite, star

_ADVICE = (
    'Each job names its context as its handler. Add those handlers, or one named "*" that reads RECURRING_HANDLER.'
)


class Croniter(Dialect):
    def values(self, field: Field, span: Span) -> list[int]:
        if span.first is not None and (span.first == span.last or (field, span.first, span.last) == (WEEKDAY, 7, 0)):
            raise LeftOut(f"croniter's versions read the range {span.first}-{span.last} in different ways")
        if field is WEEKDAY and span.first == 7 and span.last is None:
            span = Span(0, None, span.step)
        return super().values(field, span)

    def pieces(self, field: Field, text: str) -> list[Piece]:
        if "*" in text.split(","):
            return star(field)
        if field is WEEKDAY:
            text = re.sub(r"\bl([0-7])\b", r"\1#l", text)
        mixed = 0 < text.count("#") <= text.count(",")
        if mixed or re.search(r"[~%]|(^|[,-])-", text) or (field is DAY and "w" in text):
            raise LeftOut(f"the {field.label} {quote(text)} cannot be converted")
        return super().pieces(field, text)

    def both_days(self, day: list[Piece], weekday: list[Piece]) -> bool:
        return any(piece.nth for piece in weekday)


def is_qbt(document: Any) -> bool:
    rules = document.get("schedule") if isinstance(document, Map) else None
    return isinstance(rules, Seq) and any(isinstance(rule, Map) and "context" in rule for rule in rules)


def convert_qbt(document: Any, origin: str, conversion: Conversion) -> None:
    rules = document.get("schedule") if isinstance(document, Map) else None
    if not isinstance(rules, Seq):
        return
    contexts = Counter(_text(rule, "context") for rule in rules)
    for index, rule in enumerate(rules):
        context, cron = _text(rule, "context"), _text(rule, "cron")
        place = f"{origin}:{rules.lines[index]}" + (f": {quote(context)}" if context else "")
        with conversion.entry(place) as note:
            if not context or not cron:
                raise LeftOut("it needs a cron and a context, both as text")
            if "${" in context + cron:
                raise LeftOut("it takes a value from the environment")
            schedule = read_schedule(cron)
            job = {"schedule": schedule, "time_zone": conversion.zone(place), "handler": context, "missed": "skip"}
            _note_other_keys(rule, note)
            conversion.add(context if contexts[context] == 1 else f"{context}-{fingerprint(schedule)}", job, note)
    conversion.advice.append(_ADVICE)


def _text(rule: Any, key: str) -> str:
    if not isinstance(rule, Map) or rule.get(key) is None or isinstance(rule[key], Map | Seq):
        return ""
    return str(rule.written.get(key, rule[key]))


def _note_other_keys(rule: Map, note: Note) -> None:
    for key in rule:
        if key not in ("cron", "context"):
            note(f"{quote(key)} is not carried over")


def read_schedule(text: str) -> str:
    words = text.split()
    if len(words) == 1 and words[0].startswith("@"):
        return nickname(words[0])
    if len(words) not in (5, 6):
        raise LeftOut(f"{quote(text)} is not a cron expression of five or six fields")
    # croniter puts the second last.
    return rewrite(words[5:] + words[:5], Croniter())
