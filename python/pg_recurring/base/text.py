"""Putting users' text in front of people."""

from __future__ import annotations

import re

# C0 and C1 controls, line and paragraph separators, bidirectional overrides, and bytes that were not UTF-8.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_IN_LINES = re.compile(f"[{_UNSAFE}]")


def visible(text: str, *, multiline: bool = False) -> str:
    """The text with each character that a terminal would obey written as an escape, such as \\x1b."""
    if multiline:
        text = text.replace("\r\n", "\n")
    return (_IN_LINES if multiline else _IN_A_LINE).sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    """ "1 job", "2,000 jobs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
