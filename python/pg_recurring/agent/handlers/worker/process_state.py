"""What belongs to the whole process, and must not pass from one attempt to the next."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import site
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from types import ModuleType

_PR_SET_CHILD_SUBREAPER = 36
_LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
# The dict behind os.environ, and getsignal without its enums. Each would otherwise take a tenth of a small attempt.
_ENVIRON: dict[bytes, bytes] = vars(os.environ)["_data"]
_getsignal = vars(signal)["_signal"].getsignal
_SIGNALS = range(1, 32)
# The C library's list of variables. os.putenv and extension modules change it without os.environ.
_C_ENVIRON = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)


class ProcessState:
    """The environment, the working directory, the umask, an alarm, the standard streams and the signal handlers.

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
        self._environ, self._c_environ = dict(_ENVIRON), _c_environment()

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
        """False if the handler has changed something that cannot be put back."""
        if self._environ != _ENVIRON or self._c_environ != _c_environment():
            self._restore_environment()
        os.umask(self._umask)
        signal.alarm(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        sys.stdout, sys.stderr = self._streams
        for number, handler in zip(_SIGNALS, self._signal_handlers, strict=True):
            if _getsignal(number) is not handler and handler is not None:
                signal.signal(number, handler)
        try:
            return not (sys.stdout.closed or sys.stderr.closed) and self._fixed == _fixed_state()
        except (AttributeError, ValueError, OSError):
            return False

    def _restore_environment(self) -> None:
        for entry in _c_environment():
            os.unsetenv(entry.partition(b"=")[0])
        for entry in self._c_environ:
            os.putenv(*entry.partition(b"=")[::2])
        _ENVIRON.clear()
        _ENVIRON.update(self._environ)
        time.tzset()

    def _remember(self) -> None:
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._variables = {}
        self._streams = (sys.stdout, sys.stderr)
        self._signal_handlers = [_getsignal(number) for number in _SIGNALS]
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        self._fixed = _fixed_state()


def _c_environment() -> list[bytes]:
    return list(takewhile(bool, iter(_C_ENVIRON))) if _C_ENVIRON else []


def _fixed_state() -> list[object]:
    """What the standard descriptors lead to, and what an ordinary process can give up but not take back."""
    streams = [(status.st_dev, status.st_ino) for status in map(os.fstat, range(3))]
    return [streams, os.geteuid(), os.getegid(), os.getpriority(os.PRIO_PROCESS, 0), *map(resource.getrlimit, _LIMITS)]


def megabytes_in_use() -> float:
    """Resident memory. It is 0 where there is no /proc."""
    try:
        return int(os.pread(_statm(), 100, 0).split()[1]) * resource.getpagesize() / 1e6
    except OSError:
        return 0


@cache
def _statm() -> int:
    return os.open("/proc/self/statm", os.O_RDONLY)


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent exits, so that `left_running` sees those too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def threads_now() -> set[threading.Thread]:
    return set(threading.enumerate())


def left_running(threads_before: set[threading.Thread], target: str) -> str | None:
    """A thread or a process that the handler has left behind. Only the end of the worker can end it."""
    for thread in threads_now() - threads_before:
        if not is_service(thread, target):
            return f'the thread "{thread.name}"'
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return None
    return "a process"


def is_service(thread: threading.Thread, target: str) -> bool:
    """A library's daemon thread, such as a connection pool's, is a service to the process and no work of the run's."""
    code = getattr(thread, "_target", None) or type(thread)
    return thread.daemon and is_library(sys.modules.get(getattr(code, "__module__", "")), target)


def is_library(module: ModuleType | None, target: str) -> bool:
    """Whether the module is part of an installed package other than the handler's own."""
    if module is None or module.__name__.partition(".")[0] == _module_of(target).partition(".")[0]:
        return False
    return (getattr(module, "__file__", None) or "").startswith(_LIBRARY_FOLDERS)


def _module_of(target: str) -> str:
    return target.rpartition(":")[0]
