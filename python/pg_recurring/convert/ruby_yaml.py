"""YAML as Ruby reads it, which is version 1.1 with symbols: `no` is false, `010` is 8 and `:low` is "low"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pg_recurring.config.tree import Map, Seq
from pg_recurring.config.yaml_reader import core_scalar
from pg_recurring.config.yaml_writer import inline
from pg_recurring.convert.conversion import Note, Remark

_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False, "null": None}


@dataclass(frozen=True)
class Unquoted:
    """A scalar that Ruby reads differently from our file. `value` is the one to carry over."""

    written: str
    value: Any
    remark: str | None = None


def ruby_scalar(text: str) -> Any:
    ours = core_scalar(text)
    value = ours
    if re.fullmatch(r":[^\s:].*", text):
        return Unquoted(text, text[1:].strip("\"'"))
    if re.fullmatch(r"[0-9]{1,9}(:[0-5]?[0-9]){1,2}", text):
        return Unquoted(text, text, f"{text} stays text, though Ruby read it as a number of seconds")
    if text.lower() in _WORDS:
        value = _WORDS[text.lower()]
    elif re.fullmatch(r"[-+]?0[0-7]{1,30}", text):
        value = int(text, 8)
    elif re.fullmatch(r"[-+]?[1-9][0-9]{0,30}([_,][0-9]{1,30}){1,9}", text):
        value = int(re.sub("[_,]", "", text))
    elif re.fullmatch(r"0o[0-7]+|[-+]?0[0-9]+|[-+]?([0-9]+[eE][-+]?|[0-9]*\.[0-9]*[eE])[0-9]+", text):
        value = text
    if value == ours:
        return ours
    return Unquoted(text, value, Remark(f"{text} is {inline(value)}, as Ruby read it"))


def symbol_keys(mapping: Map) -> Map:
    """The mapping with `:cron` and `cron` as one key."""
    result = Map(mapping.line)
    for key, value in mapping.items():
        name = key[1:] if re.match(r":[^\s:]", key) else key
        result[name], result.lines[name] = value, mapping.lines[key]
        if key in mapping.written:
            result.written[name] = mapping.written[key]
    return result


def json_value(value: Any, note: Note) -> Any:
    """What reaches a job after Ruby has put the value through JSON."""
    if isinstance(value, Unquoted):
        if value.remark:
            note(value.remark)
        return value.value
    if isinstance(value, Map):
        return {key: json_value(member, note) for key, member in symbol_keys(value).items()}
    return [json_value(member, note) for member in value] if isinstance(value, Seq) else value


def has_symbols(value: Any) -> bool:
    """Whether a value such as `:full` is somewhere inside."""
    if isinstance(value, Map | Seq):
        return any(map(has_symbols, value.values() if isinstance(value, Map) else value))
    return isinstance(value, Unquoted) and value.written.startswith(":")


def lines_of(value: Any) -> Iterator[int]:
    """Every line that has a part of the value, those reached through aliases too."""
    if isinstance(value, Map | Seq):
        yield from value.lines.values()
        for member in value.values() if isinstance(value, Map) else value:
            yield from lines_of(member)
