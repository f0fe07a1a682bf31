"""Writing our YAML. Text is quoted unless it is text to every YAML reader, of version 1.1 or 1.2."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pg_recurring.base import jsontext

_PLAIN = re.compile(r"(?:[^\W\d]|/)(?:[\w ./()=;*'+@$-]|:(?=[\w:/]))*(?<! )")
_RESERVED = frozenset(("null", "true", "false", "yes", "no", "on", "off", "y", "n"))
# What YAML would fold or refuse, and what a terminal would obey.
_UNPRINTABLE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"
_NEEDS_ESCAPE = re.compile(f'["\\\\\t\n{_UNPRINTABLE}]')
_FIT_FOR_SINGLE_QUOTES = re.compile(f"[^'\t\n{_UNPRINTABLE}]*")
_UNFIT_FOR_BLOCK = re.compile(f"[{_UNPRINTABLE}]|\\A\\s|[ \t]$|\n\n\\Z", re.MULTILINE)
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
# Past 1,024 characters a key must be introduced by "?".
_LONGEST_SIMPLE_KEY = 1000
_WIDTH = 100


def dump(document: Mapping[str, Any]) -> str:
    """YAML that reads back as `document`. Dates and times become ISO 8601 text."""
    return "".join(f"{line}\n" for line in _mapping(document, "")) or "{}\n"


def inline(value: Any) -> str:
    """A value as one line of YAML."""
    if isinstance(value, datetime.date | datetime.time):
        value = value.isoformat()
    if isinstance(value, str):
        if _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
            return value
        if _FIT_FOR_SINGLE_QUOTES.fullmatch(value) and ('"' in value or "\\" in value):
            return f"'{value}'"
        return '"' + _NEEDS_ESCAPE.sub(lambda found: _ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04x}", value) + '"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {inline(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    return jsontext.dumps(value)


def _key(key: object) -> str:
    text = inline(str(key))
    return f"? {text}" if len(text.encode()) > _LONGEST_SIMPLE_KEY else text


def _mapping(mapping: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        text = _key(key)
        if text.startswith("? "):
            yield indent + text
            text = ""
        yield from _entry(f"{indent}{text}:", value, indent + "  ")


def _entry(lead: str, value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, Mapping) and value:
        yield lead
        yield from _mapping(value, indent)
    elif isinstance(value, str) and "\n" in value and not _UNFIT_FOR_BLOCK.search(value):
        yield f"{lead} |" if value.endswith("\n") else f"{lead} |-"
        yield from (indent + line if line else "" for line in value.removesuffix("\n").split("\n"))
    elif len(line := f"{lead} {inline(value)}") > _WIDTH and isinstance(value, list | tuple) and value:
        yield lead
        for member in value:
            yield from _entry(f"{indent}-", member, indent + "  ")
    else:
        yield line
