"""The meaning that SQL has when it is sent as one query, as pg_cron sends it.

The server then runs several statements in one transaction, which ends only at a COMMIT or a ROLLBACK among them.
sql/25_sql_text/60_one_query.sql has the same rules, but an import may have no pg_recurring to ask.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n\r]*|/\*)
      | [eE]'(?:[^'\\]|\\.|''|'\s*\n\s*')*'? | '[^']*'? | "[^"]*"?
      | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)
      | \w[\w$]* | \S""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_BEGINS = re.compile(r"(begin|start) ")
_ENDS = re.compile(r"(commit|end|abort) |rollback (?!(work |transaction )?to )|prepare transaction e?'")


def as_one_query(command: str) -> dict[str, Any]:
    """The options `sql` and `transactional` of a job that keeps that meaning."""
    statements = list(_statements(command))
    if len(statements) <= 1:
        block_calls = any(re.match(r"(?s)do .*\bcall\b", words) for _, words in statements)
        return {"sql": command, "transactional": False} if block_calls else {"sql": command}
    if not any(_BEGINS.match(words) or _ENDS.match(words) for _, words in statements):
        return {"sql": command, "transactional": True}

    block = None
    grouped = []
    for statement, words in statements:
        if _BEGINS.match(words):
            block = "explicit"
        elif _ENDS.match(words):
            block = block if words.endswith(" and chain ") else None
        elif block is None:
            block = "implicit"
            grouped.append("BEGIN")
        # The semicolon that follows must not be part of a comment.
        grouped.append(statement + "\n" * ("--" in statement))
    if block == "implicit":
        grouped.append("COMMIT")
    return {"sql": ";\n".join(grouped) if len(grouped) > len(statements) else command}


def _statements(sql: str) -> Iterator[tuple[str, str]]:
    """Each statement as it was written, and its tokens in lower case, each followed by a space."""
    start = parentheses = 0
    in_body = False  # of a function, after BEGIN ATOMIC
    words: list[str] = []
    for place, token in [*_tokens(sql), (len(sql), "")]:
        if not token or (token == ";" and parentheses <= 0 and not in_body):
            if words:
                yield sql[start:place].strip(), " ".join(words) + " "
            start, words = place + 1, []
            continue
        parentheses += (token == "(") - (token == ")")
        if token == "atomic" and words[-1:] == ["begin"] and words[0] == "create":
            in_body = True
        elif token == "end" and words[-1:] in ([";"], ["atomic"]):
            in_body = False
        words.append(token)


def _tokens(sql: str) -> Iterator[tuple[int, str]]:
    place = 0
    while token := _TOKEN.search(sql, place):
        place = token.end()
        if token["comment"] == "/*":
            place = _end_of_comment(sql, token.start())
        elif not token["comment"]:
            yield token.start(), token[0].lower()


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)
