"""The child process of `check`: loads each "module:function", and answers with a line of JSON for each."""

from __future__ import annotations

import json
import os
import sys
from pkgutil import resolve_name

from pg_recurring.base.targets import is_async


def failure(target: str, concurrency: int) -> str | None:
    try:
        if not callable(function := resolve_name(target)):
            return "it is not a function"
        if concurrency > 1 and not is_async(function):
            return "it has a concurrency, and only an `async def` function can share a worker"
        return None
    except BaseException as error:
        return f"{type(error).__name__}: {error}"


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:0] = request["path"]
    # What a module prints while it is imported must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for target, concurrency in request["targets"]:
        print(json.dumps(failure(target, concurrency)), file=answers, flush=True)
    # A thread that a module started would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
