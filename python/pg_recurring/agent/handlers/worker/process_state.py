"""What belongs to the whole process, and must not pass from one attempt to the next."""

from __future__ import annotations

import ctypes
import os
import signal
import site
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

_PR_SET_CHILD_SUBREAPER = 36
_LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
# The dict behind os.environ. Comparing through os.environ itself would take a tenth of a small attempt's time.
_ENVIRON: dict[bytes, bytes] = vars(os.environ)["_data"]


class ProcessState:
    """The environment, the working directory, the umask, an alarm, the standard streams and the SIGTERM handler.

    What a module changes while it is imported stays, as it would in a new process. What a handler changes is undone.
    """

    def __init__(self) -> None:
        self._first_folder = os.getcwd()
        self._folders: dict[str, str] = {}
        self._variables: Mapping[str, str] = {}
        self._remember()

    def set_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if self._variables.get(name) != value:
                os.environ[name] = value
        self._variables = variables
        self._environ = dict(_ENVIRON)

    @contextmanager
    def importing(self, target: str) -> Iterator[None]:
        os.chdir(self._first_folder)
        yield
        self._folders.setdefault(_module_of(target), os.getcwd())
        self._remember()

    def enter_folder(self, target: str) -> None:
        """The working directory as the function's module left it when it was imported."""
        os.chdir(self._folders[_module_of(target)])

    def restore(self) -> bool:
        """False if that is not possible, because the handler has closed or detached a standard stream."""
        if self._environ != _ENVIRON:
            os.environb.clear()
            os.environb.update(self._environ)
            time.tzset()
        os.umask(self._umask)
        signal.alarm(0)
        sys.stdout, sys.stderr = self._streams
        if signal.getsignal(signal.SIGTERM) is not self._on_sigterm:
            signal.signal(signal.SIGTERM, self._on_sigterm)
        try:
            return not (sys.stdout.closed or sys.stderr.closed)
        except (AttributeError, ValueError):
            return False

    def _remember(self) -> None:
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._environ = dict(_ENVIRON)
        self._variables = {}
        self._streams = (sys.stdout, sys.stderr)
        self._on_sigterm = signal.getsignal(signal.SIGTERM)


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent exits, so that `left_running` sees those too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def threads_now() -> set[threading.Thread]:
    return set(threading.enumerate())


def left_running(threads_before: set[threading.Thread], target: str) -> str | None:
    """A thread or a process that the handler has left behind. Only the end of the worker can end it."""
    for thread in threads_now() - threads_before:
        code = getattr(thread, "_target", None) or type(thread)
        # A library's daemon thread, such as a connection pool's, is a service to the process and no work of the run's.
        if not (thread.daemon and is_library(sys.modules.get(getattr(code, "__module__", "")), target)):
            return f'the thread "{thread.name}"'
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return None
    return "a process"


def is_library(module: ModuleType | None, target: str) -> bool:
    """Whether the module is part of an installed package other than the handler's own."""
    if module is None or module.__name__.partition(".")[0] == _module_of(target).partition(".")[0]:
        return False
    return (getattr(module, "__file__", None) or "").startswith(_LIBRARY_FOLDERS)


def _module_of(target: str) -> str:
    return target.rpartition(":")[0]
