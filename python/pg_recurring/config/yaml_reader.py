"""Reading YAML safely, with line numbers.

libyaml only scans; the values are built here, by YAML 1.2's core schema, so `12:30`, `no` and `2027-01-01` stay text
and fractions stay exact. No tag constructs an object.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

import yaml

from pg_recurring.base import jsontext
from pg_recurring.base.errors import ConfigError, Problem
from pg_recurring.config.tree import Map, Seq
from pg_recurring.config.yaml_syntax import explain

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
# What a value costs beyond its text, when aliases are counted against MAX_BYTES.
_VALUE_BYTES = 16

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_OTHER_BASE = re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400}")
_FRACTION = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,9})?")
_CORE_TAG = "tag:yaml.org,2002:"
_JSON_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)


def core_scalar(text: str) -> Any:
    """The value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if _INTEGER.fullmatch(text):
        return jsontext.integer(text)
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    return Decimal(text) if _FRACTION.fullmatch(text) else text


def read_text(path: Path) -> str:
    """A UTF-8 file of at most MAX_BYTES, without its byte-order mark."""

    def refuse(message: str, hint: str | None = None, line: int | None = None) -> NoReturn:
        raise ConfigError([Problem(str(path), line, message, hint)]) from None

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        refuse(f"cannot read the file: {error.strerror}")
    if len(data) > MAX_BYTES:
        refuse("the file is larger than 64 MiB", "Split it into several files.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        refuse("the file is not UTF-8", "Save it as UTF-8.", error.object.count(b"\n", 0, error.start) + 1)


def parse_yaml(
    text: str, origin: str, *, repeats: list[Problem] | None = None, scalar: Callable[[str], Any] = core_scalar
) -> Any:
    """The one document in `text`, as Map, Seq and scalars; None if there is none. Raises ConfigError.

    A repeated key is an error, unless `repeats` is given: then it is added there, and the last value counts.
    `scalar` gives the value of an unquoted scalar, for files that were written for another dialect.
    """
    documents = parse_documents(text, origin, repeats=repeats, scalar=scalar)
    if len(documents) > 1:
        line = getattr(documents[1], "line", None)
        raise ConfigError([Problem(origin, line, "a second YAML document starts here", "Remove the --- before it.")])
    return documents[0] if documents else None


def parse_documents(
    text: str, origin: str, *, repeats: list[Problem] | None = None, scalar: Callable[[str], Any] = core_scalar
) -> list[Any]:
    """As parse_yaml, for each document that is not empty."""
    builder = _Builder(_join_surrogates(text), origin, scalar)
    documents = builder.documents()
    if repeats is not None:
        repeats += builder.repeats
    elif builder.repeats:
        raise ConfigError(builder.repeats)
    return documents


def _join_surrogates(text: str) -> str:
    """JSON writers spell an emoji as two \\u escapes, which libyaml refuses. Only in JSON is every \\ an escape."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    try:
        jsontext.loads(text)
    except (ValueError, RecursionError):
        return text
    return _JSON_ESCAPE.sub(lambda found: jsontext.loads(f'"{found[0]}"') if found[1] else found[0], text)


@dataclass
class _Anchored:
    value: Any
    written: str | None
    size: int
    height: int


class _Builder:
    def __init__(self, text: str, origin: str, scalar: Callable[[str], Any]) -> None:
        self.text = text
        self.origin = origin
        self.scalar = scalar
        self.events: Iterator[Any] = yaml.parse(text, yaml.CBaseLoader)
        self.repeats: list[Problem] = []
        self.anchors: dict[str, _Anchored] = {}
        # An alias shares its value, so these are only counted: an expansion is refused before it is paid for.
        self.size = 0
        self.aliased_size = 0
        self.deepest = 0

    def documents(self) -> list[Any]:
        try:
            starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
            values = (self.value(next(self.events), 0)[0] for _ in starts)
            return [value for value in values if value is not None]
        except yaml.MarkedYAMLError as error:
            self.refuse(*explain(error, self.text))
        except yaml.reader.ReaderError as error:
            line = self.text.encode().count(b"\n", 0, error.position) + 1
            self.refuse(line, "the file holds a control character", "Remove it, and save the file as UTF-8.")

    def value(self, event: Any, depth: int) -> tuple[Any, str | None]:
        """The value that starts with this event and, for a scalar that is not text, how it was written."""
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        size_before, deepest_before = self.size, self.deepest
        self.deepest = depth
        self.size += _VALUE_BYTES
        self.check_depth(event)
        if event.tag and event.tag != "!" and not event.tag.startswith(_CORE_TAG):
            self.refuse(_line(event), f"the tag {event.tag} is not supported", "Quote text that starts with !.")
        value: Any
        written = None
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            typed = event.tag.removeprefix(_CORE_TAG) in ("int", "float", "bool", "null") if event.tag else False
            value = self.scalar(event.value) if typed or event.implicit[0] else event.value
            written = None if isinstance(value, str) else event.value
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(event, depth)
        else:
            value = self.sequence(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, written, self.size - size_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value, written

    def alias(self, event: Any, depth: int) -> tuple[Any, str | None]:
        anchored = self.anchors.get(event.anchor)
        if anchored is None:
            self.refuse(
                _line(event),
                f"*{event.anchor} is an alias, and no complete &{event.anchor} comes before it",
                "Quote text that starts with *.",
            )
        self.size += anchored.size
        self.aliased_size += anchored.size
        if self.aliased_size > MAX_BYTES:
            self.refuse(_line(event), "aliases expand this file to more than 64 MiB", "Use fewer nested aliases.")
        self.deepest = max(self.deepest, depth + anchored.height)
        self.check_depth(event)
        return anchored.value, anchored.written

    def check_depth(self, event: Any) -> None:
        if self.deepest > MAX_DEPTH:
            self.refuse(_line(event), f"values are nested more than {MAX_DEPTH} levels deep")

    def sequence(self, start: Any, depth: int) -> Seq:
        result = Seq(_line(start))
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            value, written = self.value(event, depth + 1)
            result.lines[len(result)] = _line(event)
            if written is not None:
                result.written[len(result)] = written
            result.append(value)
        return result

    def mapping(self, start: Any, depth: int) -> Map:
        result = Map(_line(start))
        merged: list[Map] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            line = _line(event)
            key = self.key(event, depth)
            value, written = self.value(next(self.events), depth + 1)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and event.implicit[0]:
                others = value if isinstance(value, Seq) else [value]
                if not all(isinstance(other, Map) for other in others):
                    self.refuse(line, "<< takes a mapping, or a list of mappings")
                merged += others
                continue
            if key in result:
                message = f'"{key}" is repeated: it is also on line {result.lines[key]}'
                self.repeats.append(Problem(self.origin, line, message, "Remove or rename one of the two."))
            _put(result, key, value, line, written)
        for other in merged:
            for key, value in other.items():
                if key not in result:
                    _put(result, key, value, other.lines[key], other.written.get(key))
        return result

    def key(self, event: Any, depth: int) -> str:
        value, written = self.value(event, depth + 1)
        if isinstance(value, Map | Seq):
            self.refuse(_line(event), "a key must be text", "Quote text that starts with { or [.")
        return str(value) if written is None else written

    def refuse(self, line: int | None, message: str, hint: str | None = None) -> NoReturn:
        raise ConfigError([Problem(self.origin, line, message, hint)]) from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _put(mapping: Map, key: str, value: Any, line: int, written: str | None) -> None:
    mapping[key] = value
    mapping.lines[key] = line
    if written is None:
        mapping.written.pop(key, None)
    else:
        mapping.written[key] = written
