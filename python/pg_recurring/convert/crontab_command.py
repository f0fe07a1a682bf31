"""One crontab command as a handler that starts it as cron does, and as a name."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from pg_recurring.config.model import PLACEHOLDERS
from pg_recurring.convert.conversion import Note, Remark, quote

DEFAULT_VARIABLES = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}
# For what a handler's own keys cannot say. The texts travel as variables, where nothing is filled in or parsed.
_LAUNCHER = 'cd "$HOME" 2>/dev/null; printf %s "$CRON_INPUT" | "$SHELL" -c "$CRON_COMMAND"'

_PREPARATIONS = frozenset(("cd", "test", "[", "[[", "command", "source", ".", "sleep", "export", "umask", "if", "set"))
_WRAPPERS = frozenset(("env", "nice", "ionice", "nohup", "exec", "time", "chronic", "sudo", "then", "do", "timeout"))
_RUNNERS = re.compile(r"(ba|da|z)?sh|(php|python|perl|ruby|node)[0-9.]*|run-parts|flock")


def split_input(text: str, note: Note) -> tuple[str, str]:
    """The command up to the first unescaped %, and its standard input, in which each further % ends a line."""
    written = re.match(r"(?:[^\\%]|\\.?)*", text)
    command = written[0] if written else ""
    rest = text[len(command) + 1 :]
    if "\\\\" in command:
        note("\\\\ in the command becomes \\, as under Debian's cron; cronie keeps both")
    if rest and re.search(r"(\+[\"']?|[\"'])$", command):
        note("the command ends at its first %, as under cron, and the rest is its input; \\% is a percent sign")
    command = re.sub(r"\\([\\%])", r"\1", command)
    # In the input, a backslash guards a % even when another backslash comes before it.
    lines = re.sub(r"\\%|%", lambda found: "\n" if found[0] == "%" else "%", rest)
    if not command.rstrip(" \t").endswith("\\"):
        command = command.rstrip(" \t")
    return command, lines + "\n" if lines and not lines.endswith("\n") else lines


def handler(command: str, standard_input: str, variables: Mapping[str, str]) -> dict[str, Any]:
    env = DEFAULT_VARIABLES | dict(variables)
    home = env.get("HOME")
    # cron goes on when it cannot enter the home folder; an agent would refuse to start the command.
    homeless = home is not None and not (os.path.isabs(home) and os.path.isdir(home))
    if standard_input or homeless or any(f"{{{name}}}" in command for name in PLACEHOLDERS):
        texts = {"CRON_COMMAND": command, "CRON_INPUT": standard_input}
        return {"command": ["/bin/sh", "-c", _LAUNCHER], "cwd": "/", "env": env | texts}
    return {"command": [env["SHELL"], "-c", command], "cwd": home or "~", "env": env}


def unquote(name: str, written: str, note: Note) -> str:
    quoted = len(written) > 1 and written[0] in "\"'" and written[-1] == written[0]
    value = written[1:-1] if quoted else written
    if not quoted and re.search(r"\s#", value):
        note(Remark(f"the comment is part of {name}'s value, as under cron"))
    if name in ("PATH", "HOME", "SHELL") and re.search(r"\$|^~", value):
        note(Remark(f"{quote(value)} is taken as it stands, as under cron: nothing in it is expanded"))
    return value


def title(command: str) -> str:
    """The program, and the script that it runs. Other arguments may be secret, and names go into the database."""
    for part in re.split(r"&&|\|\||[;|]", re.sub(r"\"[^\"]*\"|'[^']*'", _only_paths, command[:1000])):
        words = [word for word in part.replace("(", " ").replace("{ ", " ").split() if not re.match(r"\w+=", word)]
        while words and (os.path.basename(words[0]) in _WRAPPERS or re.match(r"[-0-9]", words[0])):
            del words[0]
        if words and words[0] not in _PREPARATIONS:
            return _slug(words)
    return "command"


def _only_paths(quoted: re.Match[str]) -> str:
    return quoted[0][1:-1].replace(" ", "-") if re.fullmatch(r".[/~$][\w/ .${}-]+.", quoted[0]) else "''"


def _slug(words: list[str]) -> str:
    names = [os.path.basename(words[0])]
    if _RUNNERS.fullmatch(names[0]):
        script = next((word for word in words[1:] if not word.startswith("-")), "")
        names += [os.path.basename(script)] if re.fullmatch(r"[\w/.~${}-]+", script) else []
    return re.sub(r"[^\w.]+", "-", " ".join(names))[:60].strip("-") or "command"
