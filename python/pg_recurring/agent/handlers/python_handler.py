"""A Python handler's process. Its argument is `module:function`, and the run comes on its input."""

from __future__ import annotations

import json
import sys
import traceback
from collections.abc import AsyncGenerator, Coroutine, Generator

from pg_recurring import run
from pg_recurring.base import targets


def main() -> None:
    given = json.load(sys.stdin.buffer)
    sys.path[:] = dict.fromkeys(given["path"])
    run.current = run.Run.from_claim(given["run"], given["dsn"])
    try:
        result = targets.resolve(sys.argv[1])(run.current)
        if isinstance(result, Coroutine):
            import asyncio

            asyncio.run(result)
        elif isinstance(result, Generator | AsyncGenerator):
            sys.exit(f"{sys.argv[1]} is a generator, so none of its code has run: a handler cannot yield")
    except Exception as error:
        # Without this frame, the traceback starts in the user's code.
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    main()
