"""A crontab, or a file of /etc/cron.d: each line becomes a handler and a job that behave as under cron."""

from __future__ import annotations

import os
import pwd
import re
import socket
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pg_recurring.base.errors import RecurringError
from pg_recurring.convert import crontab_command, vixie
from pg_recurring.convert.conversion import LIKE_CRON, Conversion, LeftOut, Note, Remark, fingerprint, quote
from pg_recurring.convert.crontab_lines import Line, has_user_field, home_of, lines_of
from pg_recurring.convert.crontab_lookalikes import check_bare_word, lookalikes
from pg_recurring.convert.zones import find_zone, host_zone

# At four bytes a character, the 128 KiB that Linux lets one argument have.
LONGEST_COMMAND = 32_000


@dataclass(frozen=True)
class CrontabOptions:
    user: str | None = None
    shared: bool = False
    system: bool | None = None
    """Whether lines name a user. None: find out."""


@dataclass(frozen=True)
class _Job:
    place: str
    name: str
    job: dict[str, Any]
    handler: dict[str, Any]


@dataclass
class Crontabs:
    """Reads any number of files, then names their jobs together: a name depends on whether its command repeats."""

    options: CrontabOptions
    conversion: Conversion
    jobs: list[_Job] = field(default_factory=list)
    users: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.prefix = "" if self.options.shared else f"{socket.gethostname()}:"
        self.default_zone = self.conversion.time_zone or host_zone()

    def read(self, text: str, path: Path, origin: str, stem: str) -> None:
        if not self.cron_reads(path, origin):
            return
        lines = list(lines_of(text))
        others = lookalikes(lines)
        own = [line for line in lines if line not in others]
        system = has_user_field(own, path) if self.options.system is None else self.options.system
        variables: dict[str, str] = {}
        for line in lines:
            place = f"{origin}:{line.number}"
            with self.conversion.entry(place) as note:
                if "\0" in line.text:
                    raise LeftOut("the line holds a NUL character")
                if line in others:
                    raise LeftOut(f"{quote(line.text)}: {others[line]}")
                if assignment := line.assignment():
                    _assign(variables, *assignment, note)
                else:
                    self.read_command(line, system, variables, place, note)
        # Two users' `crontab -l` must not come to the same source.
        owner = self.options.user or (None if system else _own_name())
        self.conversion.sources.append(f"{self.prefix}{owner}:{stem}" if owner else f"{self.prefix}{stem}")

    def cron_reads(self, path: Path, origin: str) -> bool:
        """/etc/cron.d/* also matches the copies that editors and package managers leave there."""
        if path.absolute().parent.name != "cron.d" or re.fullmatch(r"[\w-]+", path.name):
            return True
        if re.search(r"^[.#]|~$|\.(dpkg-\w+|rpm\w+|bak|old|orig|swp|disabled)$", path.name):
            self.conversion.leave_out(origin, "cron does not read a file with such a name")
            return False
        self.conversion.warn(origin, "Debian's cron does not read a file with such a name; check that its jobs ran")
        return True

    def read_command(self, line: Line, system: bool, variables: dict[str, str], place: str, note: Note) -> None:
        if not (timed := line.timed()):
            raise LeftOut(f"{quote(line.text)} is neither a variable nor a schedule with a command")
        fields, rest = timed
        user, rest = _split_user(rest) if system else (self.options.user, rest)
        if options := re.match(r"(-[nqs][ \t]+)+", rest):
            note(f"cron's option {options[0].strip()} is not carried over")
            rest = rest[options.end() :]
        command, standard_input = crontab_command.split_input(rest, note)
        title = crontab_command.title(command)
        try:
            if self.options.user and user != self.options.user:
                raise LeftOut(f"it is {user}'s")
            if not command:
                raise LeftOut("the line has no command")
            if len(rest) + sum(len(name) + len(value) for name, value in variables.items()) > LONGEST_COMMAND:
                raise LeftOut(f"the command and its variables have more than {LONGEST_COMMAND:,} characters")
            job = {"schedule": vixie.read(fields, vixie.Vixie(note)), **self.settings(variables, place), **LIKE_CRON}
        except LeftOut as reason:
            raise LeftOut(f"{' '.join(fields)[:100]} {title}: {reason}") from None
        self.users.update([user] if user else [])
        variables = _with_account(variables, user)
        if not system:
            check_bare_word(rest.strip(), variables, note)
        handler = crontab_command.handler(command, standard_input, variables)
        name = f"{self.prefix}{title}-{fingerprint(user or '', command, standard_input)}"
        self.jobs.append(_Job(place, name, job, handler))

    def settings(self, variables: dict[str, str], place: str) -> dict[str, str]:
        named = variables.get("CRON_TZ")
        zone = find_zone(named) if named else self.default_zone or self.conversion.zone(place)
        if zone is None:
            raise LeftOut(f"its CRON_TZ, {quote(named or '')}, is not a known time zone")
        delay = variables.get("RANDOM_DELAY", "")
        return {"time_zone": zone} | ({"jitter": f"{delay} minutes"} if re.fullmatch(r"[1-9][0-9]{0,3}", delay) else {})

    def finish(self) -> None:
        if len(self.users) > 1:
            raise RecurringError(
                f"the lines belong to several users: {', '.join(sorted(self.users)[:20])}",
                "An agent runs every command as its own user. Convert once for each, with --user.",
            )
        self.conversion.advice += [f"Run this file's agent as the user {user}." for user in self.users]
        repeats = Counter(job.name for job in self.jobs)
        for job in self.jobs:
            timing = f"-{fingerprint(job.job['schedule'], job.job['time_zone'])}" if repeats[job.name] > 1 else ""
            with self.conversion.entry(job.place) as note:
                self.conversion.add(job.name + timing, job.job, note, job.handler)


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _split_user(text: str) -> tuple[str, str]:
    user, *command = re.split(r"[ \t]+", text, maxsplit=1)
    if not re.fullmatch(r"\w[\w.@-]*\$?", user):
        raise LeftOut(f"{quote(user)} is not a user's name, which each line of a system crontab needs")
    return user, "".join(command)


def _with_account(variables: dict[str, str], user: str | None) -> dict[str, str]:
    """Where the user is not named, or not known here, the agent's own HOME and LOGNAME are the right ones."""
    if user is None:
        return variables
    home = home_of(user)
    return ({"HOME": home} if home else {}) | variables | {"LOGNAME": user}


def _assign(variables: dict[str, str], name: str, written: str, note: Note) -> None:
    if name == "LOGNAME":
        note(Remark("LOGNAME is not carried over: cron does not let a crontab set it"))
        return
    value = variables[name] = crontab_command.unquote(name, written, note)
    if name == "MAILTO" and value:
        note("MAILTO sends no mail here: output is kept with each run, and on_failure names a job that can report it")
    elif name == "TZ":
        note(Remark("TZ is the commands' zone only, as under cron; CRON_TZ or --time-zone sets the schedules'"))
    elif name in ("CRON_TZ", "RANDOM_DELAY") and value:
        note(f"{name} is followed, as under cronie. Debian's cron ignores it: if that was yours, remove the line")
    elif name == "SHELL" and not value:
        variables[name] = crontab_command.DEFAULT_VARIABLES[name]
        note("SHELL is empty, so /bin/sh is used")
