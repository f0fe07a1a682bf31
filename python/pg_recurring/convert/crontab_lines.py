"""Splitting a crontab into variables and timed commands, and telling a user's crontab from the system's."""

from __future__ import annotations

import os
import pwd
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pg_recurring.base.errors import RecurringError

_ASSIGNMENT = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="'][^\s=]*))[ \t]*=[ \t]*(.*)""")
# cronie takes a dash in front of a line as "do not log it".
_TIMED = re.compile(r"-?(@\w+|(?:[^ \t]+[ \t]+){4}[^ \t]+)(?:[ \t]+(.*))?")
_LOOKS_TIMED = re.compile(r"-?(@[a-zA-Z]+|[0-9*~][0-9*~/,-]*[ \t]+[0-9*~][0-9*~/,-]*)[ \t]")
_USER_AND_COMMAND = re.compile(r"([A-Za-z_][\w.-]*\$?)[ \t]+([^-<>|&;# \t].*)")
_SERVICE_ACCOUNTS = frozenset(("root", "www-data", "nobody", "postgres", "apache", "daemon", "ubuntu", "ec2-user"))
_PROGRAMS = re.compile(
    r"cd|source|command|exec|export|eval|if|for|while|set|umask|ulimit|sudo|curl|wget|docker|flock|rsync|mailx?"
    r"|(ba|z)?sh|(php|python|perl|ruby|node|java)[0-9.]*|bundle|rake|npm|git|make|psql|mysql|pg_dump|mysqldump"
)


@dataclass(frozen=True)
class Line:
    number: int
    text: str

    def assignment(self) -> tuple[str, str] | None:
        """A variable's name, and its value with any quotes still on."""
        found = _ASSIGNMENT.fullmatch(self.text)
        return (found[1] or found[2] or found[3], found[4].rstrip(" \t")) if found else None

    def timed(self) -> tuple[list[str], str] | None:
        """The schedule's fields, and the rest of the line."""
        found = None if self.assignment() else _TIMED.fullmatch(self.text)
        return (found[1].split(), found[2] or "") if found else None


def lines_of(text: str) -> Iterator[Line]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield Line(number, line.lstrip())


def is_crontab(text: str) -> bool:
    """Whether a timed line comes before any line that is clearly YAML. A crontab may also be all variables."""
    lines = list(lines_of(text))
    for line in lines:
        if _LOOKS_TIMED.match(line.text):
            return True
        if re.match(r"\w+[ \t]*=", line.text):
            return any(_LOOKS_TIMED.match(each.text) for each in lines) or all(each.assignment() for each in lines)
        if re.match(r"---|<%|[\[{]|- ", line.text) or re.search(r":(\s|$)", line.text):
            return False
    return False


def has_user_field(lines: Sequence[Line], path: Path) -> bool:
    """Nothing in a crontab says whether its sixth field is a user, so go by its place, then by what the words are."""
    if "cron.d" in path.absolute().parts or path.absolute() == Path("/etc/crontab"):
        return True
    if path.absolute().is_relative_to("/var/spool/cron"):
        return False
    rests = {timed[1] for line in lines if _LOOKS_TIMED.match(line.text) and (timed := line.timed()) and timed[1]}
    splits = [_USER_AND_COMMAND.fullmatch(rest) for rest in rests]
    words = {split[1] for split in splits if split}
    if words & _SERVICE_ACCOUNTS:
        return True
    if not splits or not all(splits):
        return False
    kinds = {(_is_account(word), _is_program(word)) for word in sorted(words)[:100]}
    if ((True, False) in kinds) != ((False, True) in kinds):
        return (True, False) in kinds
    if not any("/" in split[2] or _is_program(split[2].split()[0]) for split in splits[:100] if split):
        return False
    raise RecurringError(
        f'{path}: "{min(words)}" could be a user or a program',
        "Say which with --from system-crontab (lines name a user) or --from user-crontab (they do not).",
    )


def _is_account(word: str) -> bool:
    return home_of(word) is not None


def _is_program(word: str) -> bool:
    return bool(_PROGRAMS.fullmatch(word) or ("\0" not in word and shutil.which(word, path=os.defpath)))


def home_of(user: str) -> str | None:
    try:
        return pwd.getpwnam(user).pw_dir
    except (KeyError, ValueError):
        return None
