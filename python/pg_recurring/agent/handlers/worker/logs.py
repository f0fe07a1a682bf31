"""What of `logging` reaches a run's output while the application has set no levels of its own.

That is INFO from the application's code, and WARNING from libraries: their INFO holds URLs with tokens, for one.
"""

from __future__ import annotations

import logging
import os
import re
from typing import Any

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_own_packages: set[str] = set()


class _DefaultLevel(int):
    """Its type tells it from the same level as the application sets it."""


def log_to_output() -> None:
    """Through the handler of last resort, so that the application's own set-up, even `basicConfig`, still wins."""
    logging.getLogger().setLevel(_DefaultLevel(logging.INFO))
    # On every logger, and not on one handler: the application may add handlers, and set no level.
    logging.Logger.filter = _filter  # type: ignore[method-assign]
    if handler := logging.lastResort:
        handler.setLevel(logging.NOTSET)
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))


def count_as_own(target: str) -> None:
    """A handler's package is the application's, even if it is installed beside the libraries."""
    _own_packages.add(re.split("[.:]", target)[0])


def _filter(self: Any, record: logging.LogRecord) -> Any:
    by_default = record.levelno < logging.WARNING and isinstance(self.getEffectiveLevel(), _DefaultLevel)
    return False if by_default and _is_library(record.pathname) else logging.Filterer.filter(self, record)


def _is_library(path: str) -> bool:
    installed = _INSTALLED.match(path)
    return installed[1] not in _own_packages if installed else path.startswith(_STANDARD_LIBRARY)
