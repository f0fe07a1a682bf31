"""Takes the Ruby out of a YAML template, and never runs it. Line numbers stay as they were.

Four forms are worked out: `if Rails.env.production?`, `<%= Rails.env %>`, an ENV lookup with a literal default, and a
random number in a cron field. Any other value becomes UNKNOWN, and the lines that any other block governs are
reported as uncertain.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from pg_recurring.base.errors import RecurringError
from pg_recurring.config.yaml_reader import MAX_DEPTH
from pg_recurring.convert.conversion import Remark

UNKNOWN = "\ue000"

_LITERAL = r"""(?:"([^"\\#]*)"|'([^'\\]*)'|([0-9]+))"""
_VARIABLE = r"""["'](\w+)["']"""
_DEFAULTS = [
    re.compile(rf"ENV\.fetch\( ?{_VARIABLE} ?, ?{_LITERAL} ?\)"),
    re.compile(rf"ENV\.fetch\( ?{_VARIABLE} ?\) ?\{{ ?{_LITERAL} ?\}}"),
    re.compile(rf"ENV\[{_VARIABLE}\](?:\.presence)? ?\|\| ?{_LITERAL}"),
]
_RANDOM = re.compile(r"(?:(?:Secure)?Random\.|Kernel\.)?rand[( ] ?(?:([0-9]{1,2}) ?(\.\.\.?) ?)?([0-9]{1,2}) ?\)?")
_RANDOM_ITEM = re.compile(rf"(?<![^\s,]){UNKNOWN}([0-9]+~[0-9]+){UNKNOWN}(?![^\s,])")
_ENVIRONMENT_TEST = re.compile(r"""(if|unless) Rails\.env(?:\.(\w+)\?| ?== ?["'](\w+)["'])""")
_OPENS = re.compile(r"(if|unless|case|while|until|for|begin)\b(?!.*\bend$)")
_TAKES_BLOCK = re.compile(r"(\bdo|\{)( ?\|[^|]*\|)?$")
_CLOSES = re.compile(r"(end\b|\})")


@dataclass
class Template:
    text: str = ""
    uncertain: set[int] = field(default_factory=set)
    """Lines that Ruby may drop or repeat."""
    notes: list[tuple[int, str]] = field(default_factory=list)


def strip_erb(text: str, origin: str, environment: str | None) -> Template:
    return _Stripper(origin, environment).strip(text) if "<%" in text else Template(text)


def with_random_fields(cron: str) -> str:
    """A cron expression with `0~59` where Ruby drew a whole field's value, or a list's item, from 0..59."""
    return _RANDOM_ITEM.sub(r"\1", cron)


class _Stripper:
    def __init__(self, origin: str, environment: str | None) -> None:
        self.origin = origin
        self.environment = environment
        self.template = Template()
        self.parts: list[str] = []
        self.line = 1
        # For each open block: whether its lines count, or None if only Ruby could tell.
        self.blocks: list[bool | None] = []

    def strip(self, text: str) -> Template:
        position = 0
        while (start := text.find("<%", position)) >= 0 and (end := text.find("%>", start + 2)) >= 0:
            self.write(text[position:start])
            tag = text[start + 2 : end]
            self.write(self.evaluate(tag) + "\n" * tag.count("\n"))
            position = end + 2
        self.write(text[position:])
        lines = "".join(self.parts).split("\n")
        self.template.text = "\n".join(self.tidy(line, number) for number, line in enumerate(lines, 1))
        return self.template

    def write(self, text: str) -> None:
        if None in self.blocks:
            self.template.uncertain.update(self.line + n for n, line in enumerate(text.split("\n")) if line.strip())
        self.parts.append("\n" * text.count("\n") if False in self.blocks else text)
        self.line += text.count("\n")

    def evaluate(self, tag: str) -> str:
        code = tag.lstrip("=-").rstrip("-").strip()
        if tag.startswith("%"):
            return f"<{tag}%>"
        if tag.startswith("#") or code.startswith("#"):
            return ""
        if tag.startswith("="):
            return "" if False in self.blocks else self.output(code)
        self.follow(" ".join(code.split()))
        return ""

    def output(self, code: str) -> str:
        if code == "Rails.env" and self.environment:
            return self.environment
        if drawn := _RANDOM.fullmatch(code):
            low, high = int(drawn[1] or 0), int(drawn[3]) - (drawn[2] != "..")
            # Only a cron field can take it. Anywhere else, the marks make it as unknown as other Ruby.
            return f"{UNKNOWN}{low}~{high}{UNKNOWN}"
        for pattern in _DEFAULTS:
            if (found := pattern.fullmatch(code)) and "\n" not in code:
                default = found[2] or found[3] or found[4] or ""
                self.template.notes.append((self.line, f'${found[1]} is not read; its default, "{default}", is used'))
                return f'"{default}"' if default.startswith(("*", "@")) and self.at_value_start() else default
        return UNKNOWN

    def at_value_start(self) -> bool:
        return self.parts[-1].rstrip(" ").endswith(":")

    def follow(self, code: str) -> None:
        if _CLOSES.match(code) and self.blocks:
            self.blocks.pop()
        elif code == "else" and self.blocks and self.blocks[-1] is not None:
            self.blocks[-1] = not self.blocks[-1]
        elif code.startswith("elsif ") and self.blocks:
            self.blocks[-1] = None
        elif (test := _ENVIRONMENT_TEST.fullmatch(code)) and self.environment and test[2] != "local":
            self.blocks.append((self.environment == (test[2] or test[3])) == (test[1] == "if"))
            self.template.notes.append((self.line, Remark(f"`{code}` is followed as in {self.environment}")))
        elif _OPENS.match(code) or _TAKES_BLOCK.search(code[-200:]):
            self.blocks.append(None)
        if len(self.blocks) > MAX_DEPTH:
            raise RecurringError(f"{self.origin}:{self.line}: ERB blocks are nested more than {MAX_DEPTH} levels deep")

    def tidy(self, line: str, number: int) -> str:
        """Keep the rest of the file readable where Ruby wrote whole lines, or chose between values on one."""
        if UNKNOWN in line and not line.replace(UNKNOWN, "").strip():
            self.template.notes.append((number, "left out: whatever Ruby writes on this line"))
            return ""
        key, colon, value = line.partition(": ")
        if number in self.template.uncertain and colon and re.search(r"""["'] *["']""", value):
            return f"{key}: {UNKNOWN}"
        return line
