"""Whether an agent with these files, on this host, could start each job's handler."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from pg_recurring.base.errors import Problem
from pg_recurring.config.model import ANY_HANDLER, Config, Handler

IMPORT_SECONDS = 60
# Finding the nearest name compares it with every handler, so it is done for the first few only.
_SUGGESTIONS = 50


def missing_handlers(configs: Sequence[Config]) -> Iterator[Problem]:
    known = {name for config in configs for name in config.handlers}
    if ANY_HANDLER in known:
        return
    hints: dict[str, str] = {}
    for config in configs:
        for name, job in (config.jobs or {}).items():
            handler = job.get("handler")
            if handler is None or handler in known:
                continue
            if handler not in hints:
                close = get_close_matches(handler, known, n=1) if len(hints) < _SUGGESTIONS else []
                elsewhere = "Add it under handlers, or use --no-handlers if another worker has it."
                hints[handler] = f'Did you mean "{close[0]}"?' if close else elsewhere
            message = f'job "{name}": there is no handler "{handler}"'
            yield config.problem(("jobs", name, "handler"), message, hints[handler])


def absent_paths(config: Config) -> Iterator[Problem]:
    """Programs and folders that this host lacks. Only warnings: the check may run far from the agent."""
    for name, handler in config.handlers.items():
        if handler.cwd and not os.path.isdir(handler.cwd):
            yield config.problem(("handlers", name, "cwd"), f'handler "{name}": this host has no folder {handler.cwd}')
        elif handler.command and not _is_program(handler.command[0], handler):
            message = f'handler "{name}": this host has no executable {handler.command[0]}'
            yield config.problem(("handlers", name, "command"), message)


def _is_program(program: str, handler: Handler) -> bool:
    if os.sep in program:
        program = os.path.join(handler.cwd or "", program)
    return shutil.which(program, path=handler.env.get("PATH")) is not None


def import_failures(config: Config) -> Iterator[Problem]:
    """Imports happen in child processes, as in the agent: one for each distinct folder and environment."""
    groups: dict[object, dict[str, Handler]] = {}
    for name, handler in config.handlers.items():
        # An App's functions, which have no import_path, were imported along with it.
        if handler.python and handler.import_path:
            groups.setdefault((handler.cwd, frozenset(handler.env.items())), {})[name] = handler
    for handlers in groups.values():
        for (name, handler), failure in zip(handlers.items(), _probe(list(handlers.values())), strict=False):
            if failure:
                message = f'handler "{name}": cannot load {handler.python}: {failure}'
                hint = f"Modules are looked for in {', '.join(handler.import_path)} and the installed packages."
                yield config.problem(("handlers", name, "python"), message, hint if "No module" in failure else None)


def _probe(handlers: Sequence[Handler]) -> list[str | None]:
    """For each handler, why it cannot be loaded, or None."""
    first = handlers[0]
    request = {"path": first.import_path, "targets": [(handler.python, handler.concurrency) for handler in handlers]}
    try:
        output = subprocess.run(
            [sys.executable, "-B", "-m", "pg_recurring.config.import_probe"],
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=first.cwd if first.cwd and os.path.isdir(first.cwd) else None,
            env=os.environ | dict(first.env),
            timeout=IMPORT_SECONDS,
        ).stdout
        stopped = "importing it ended the process"
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
        stopped = f"importing it takes more than {IMPORT_SECONDS} seconds"
    answers: list[str | None] = [json.loads(line) for line in output.splitlines()]
    if len(answers) == len(handlers):
        return answers
    rest = handlers[len(answers) + 1 :]
    return [*answers, stopped, *(_probe(rest) if rest else [])]
