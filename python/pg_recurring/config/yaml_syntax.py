"""Saying what a YAML syntax error means, for the mistakes that people make in schedules."""

from __future__ import annotations

import re

import yaml

from pg_recurring.config.values import NO_BREAK_SPACE

_END_OF_VALUE = re.compile(r",\s+[\w\"']+:|\s+#|\s*[}\]]|:(?:\s|$)")


def explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str, str | None]:
    """The line, the message and a hint."""
    problem, context = error.problem or "", error.context or ""
    found_at = error.problem_mark
    began_at = error.context_mark or found_at
    if found_at is None or began_at is None:
        return 1, f"not valid YAML: {problem}", None
    # These are noticed only further on, often at the end of the file.
    unclosed = "quoted scalar" in context and "escape" not in problem
    mark = began_at if unclosed or "alias" in context or "simple key" in context else found_at
    number = mark.line + 1
    line = "".join(text.split("\n", number)[number - 1 : number]).rstrip()
    rest = line[mark.column :]
    message = f"not valid YAML: {problem}"

    if "alias" in context or rest.startswith("@"):
        value = _END_OF_VALUE.split(rest)[0][:200]
        return number, f"an unquoted value cannot start with {rest[:1]}", f'Quote it: "{value}"'
    if rest.startswith("\t") or "tab character" in problem:
        return number, "YAML cannot be indented with tabs", "Use spaces."
    if "\xa0" in line or "\xa0" in "".join(text.split("\n", number)[max(number - 2, 0) : number - 1]):
        return number, message, NO_BREAK_SPACE
    if line.startswith("```"):
        return number, "``` is Markdown, not YAML", "Remove the lines of backticks."
    if unclosed:
        return number, "a quote that opens here is never closed", None
    if "escape" in problem or "hexdecimal" in problem:
        return number, message, "Between double quotes a backslash starts an escape. Double it, or use single quotes."
    if "mapping values" in problem:
        return number, message, "Quote a value that holds a colon and a space, and check the indentation."
    if "simple key" in context:
        return number, message, "Write it as  key: value  with a space after the colon."
    if "flow" in context:
        return number, message, f"Check the commas and quotes in the {{ or [ that opens on line {began_at.line + 1}."
    if "block" in context:
        return number, message, "Check the indentation and the quotes."
    if "cannot start any token" in problem:
        return number, f"an unquoted value cannot start with {rest[:1]}", "Quote the value."
    return number, message, None
