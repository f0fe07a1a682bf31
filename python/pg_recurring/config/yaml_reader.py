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

from pg_recurring import jsontext
from pg_recurring.config.tree import Map, Seq
from pg_recurring.errors import ConfigError, Problem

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
_STAR_VALUE = re.compile(r"(?:^|[:\[{,-]\s*)(\*(?:[^\w-].*|))$")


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
    builder = _Builder(text, origin, scalar)
    document = builder.document()
    if repeats is not None:
        repeats += builder.repeats
    elif builder.repeats:
        raise ConfigError(builder.repeats)
    return document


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

    def document(self) -> Any:
        document = None
        try:
            for event in self.events:
                if isinstance(event, yaml.DocumentStartEvent):
                    following, _ = self.value(next(self.events), 0)
                    if document is not None and following is not None:
                        self.refuse(_line(event), "a second YAML document starts here", "Remove this --- line.")
                    document = following if document is None else document
        except yaml.MarkedYAMLError as error:
            self.refuse_syntax(error)
        except yaml.reader.ReaderError as error:
            line = self.text.encode().count(b"\n", 0, error.position) + 1
            self.refuse(line, "the file holds a control character", "Remove it, and save the file as UTF-8.")
        return document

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
                merged += value if isinstance(value, Seq) else [value]
                if not all(isinstance(other, Map) for other in (value if isinstance(value, Seq) else [value])):
                    self.refuse(line, "<< takes a mapping, or a list of mappings")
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

    def refuse_syntax(self, error: yaml.MarkedYAMLError) -> NoReturn:
        mark = error.problem_mark
        line = mark.line + 1 if mark else 1
        content = "".join(self.text.split("\n", line)[line - 1 : line]).rstrip()
        if "alias" in (error.context or "") and (star := _STAR_VALUE.search(content)):
            value = re.split(r", |\s#|\s*[}\]]", star[1])[0].strip()
            self.refuse(line, "in YAML, an unquoted * starts an alias", f'Quote it: "{value}"')
        self.refuse(line, f"not valid YAML: {error.problem}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _put(mapping: Map, key: str, value: Any, line: int, written: str | None) -> None:
    mapping[key] = value
    mapping.lines[key] = line
    if written is None:
        mapping.written.pop(key, None)
    else:
        mapping.written[key] = written
