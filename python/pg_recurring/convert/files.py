"""Recognising which tool a file is from, and handing it to that tool's reader."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pg_recurring.base.errors import Problem, RecurringError
from pg_recurring.config.yaml_reader import parse_yaml, read_text
from pg_recurring.convert import CRONTAB_KINDS, KINDS, RUBY_KINDS
from pg_recurring.convert.conversion import Conversion, Remark
from pg_recurring.convert.crontab import CrontabOptions, Crontabs
from pg_recurring.convert.crontab_lines import is_crontab
from pg_recurring.convert.erb import strip_erb
from pg_recurring.convert.qbt import convert_qbt, is_qbt
from pg_recurring.convert.ruby import RubyFile, RubyOptions
from pg_recurring.convert.ruby_file import is_ruby_schedule
from pg_recurring.convert.ruby_yaml import ruby_scalar

# In a file with such a key, a mistake in the YAML is what its user needs to hear of.
_SCHEDULE_KEY = re.compile(r"""(?m)(^[ \t]*|[{,] *):?["']?(cron|every|class|klass|context)["']?:""")


@dataclass(frozen=True)
class FileOptions:
    kind: str | None = None
    ruby: RubyOptions = field(default_factory=RubyOptions)
    user: str | None = None
    shared: bool = False


def convert_files(paths: Sequence[Path], options: FileOptions, conversion: Conversion) -> None:
    """The path - is standard input."""
    system = CRONTAB_KINDS.get(options.kind or "")
    crontabs = Crontabs(CrontabOptions(options.user, options.shared, system), conversion)
    for path in dict.fromkeys(paths):
        origin = "stdin" if path == Path("-") else str(path)
        text = read_text(Path("/dev/stdin") if path == Path("-") else path)
        # The source says which jobs a later apply may remove, so two files must not share one by accident.
        stem = re.sub(r"(\.(ya?ml|erb|json|txt))+$", "", path.name) if os.path.isfile(path) else ""
        if options.kind in CRONTAB_KINDS or (options.kind is None and is_crontab(text)):
            _refuse_que(options, origin)
            crontabs.read(text, path, origin, stem or "crontab")
        else:
            _convert_yaml(re.sub(r"\r\n?", "\n", text), origin, options, conversion)  # line ends, as YAML reads them
            conversion.sources.append(stem or "schedule")
    crontabs.finish()


def _convert_yaml(text: str, origin: str, options: FileOptions, conversion: Conversion) -> None:
    template = strip_erb(text, origin, options.ruby.environment)
    repeats: list[Problem] = []
    try:
        document = parse_yaml(template.text, origin, repeats=repeats, scalar=ruby_scalar)
    except RecurringError:
        if options.kind or _SCHEDULE_KEY.search(text):
            raise
        raise _not_recognised(origin) from None
    for line, message in template.notes:
        conversion.warn(f"{origin}:{line}", message)
    for repeat in repeats:
        conversion.warn(repeat.place, Remark(f"{repeat.message}; only the last counts, as before"))
    if options.kind == "qbt-rules" or (options.kind is None and is_qbt(document)):
        _refuse_que(options, origin)
        convert_qbt(document, origin, conversion)
    elif options.kind or is_ruby_schedule(document):
        RubyFile(origin, options.kind, options.ruby, conversion).convert(document, template)
    elif document is None:
        conversion.warn(origin, "the file has no entries")
    else:
        raise _not_recognised(origin)


def _not_recognised(origin: str) -> RecurringError:
    return RecurringError(
        f"the kind of {origin} is not recognised",
        f"convert reads {', '.join(KINDS)}. If it is one of these, name it with --from. "
        "For other tools, docs/migrating.md has tables.",
    )


def _refuse_que(options: FileOptions, origin: str) -> None:
    if options.ruby.to_que:
        raise RecurringError(f"{origin} names no Ruby classes", f"--to que is for {', '.join(RUBY_KINDS)}.")
