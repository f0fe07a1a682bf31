"""agent --reload: a second process runs the agent, and is started anew when the code changes."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pg_recurring.base.errors import RecurringError

_CHILD = "RECURRING_RELOADS"


def is_child() -> bool:
    return _CHILD in os.environ


def run_and_follow_changes(configs: Sequence[Path], stop_timeout: float) -> None:
    """Until SIGINT or SIGTERM. If the agent cannot start, as with a syntax error, it waits for the next change."""
    from pg_recurring.config.loading import CONFIG_VARIABLE

    try:
        import watchfiles
    except ImportError:
        raise RecurringError("--reload needs the package watchfiles", "pip install 'pg-recurring[reload]'") from None

    def announce(changes: Iterable[tuple[object, str]]) -> None:
        print(f"{min(path for _, path in changes)} has changed: starting the agent again", file=sys.stderr)

    os.environ[_CHILD] = "1"
    named = os.environ.get(CONFIG_VARIABLE)
    files = {path.resolve() for path in configs or ([Path(named)] if named else [])}
    is_code = watchfiles.PythonFilter()
    watchfiles.run_process(
        *{Path.cwd(), *(file.parent for file in files if file.parent.is_dir())},
        target=shlex.join([sys.executable, *sys.orig_argv[1:]]),
        target_type="command",
        watch_filter=lambda change, path: is_code(change, path) or Path(path) in files,
        callback=announce,
        sigint_timeout=round(stop_timeout) + 10,
        ignore_permission_denied=True,
    )
