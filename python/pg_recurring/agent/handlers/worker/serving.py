"""The worker's loop: read a request, call the function, and report."""

from __future__ import annotations

import fcntl
import io
import json
import logging
import os
import signal
import socket
import sys
import termios
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pg_recurring import run
from pg_recurring.agent.attempt import Ending, Outcome
from pg_recurring.agent.handlers.worker.calling import Caller
from pg_recurring.agent.handlers.worker.database import ConnectionLost, Database
from pg_recurring.agent.handlers.worker.process_state import ProcessState, adopt_orphans, left_running, threads_now
from pg_recurring.agent.handlers.worker.reporting import failure, print_error, result_text
from pg_recurring.agent.handlers.worker.tickets import Tickets
from pg_recurring.base import targets
from pg_recurring.outcomes import Interrupted

# The agent may be dead by now, so an idle worker that cannot exit within this many seconds ends itself.
_EXIT_WITHIN = 10
# Without a pause, a run whose worker cannot connect would be claimed and handed back without end.
_PAUSE_AFTER_REFUSAL = 1
_OUTCOME_FIELDS = ("error", "sqlstate", "result", "retry_after", "final")


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    adopt_orphans()
    _log_to_output()
    run.in_worker = True
    Worker(channel).serve()


def _log_to_output() -> None:
    """Through the handler of last resort, so that the application's own set-up, even `basicConfig`, still wins."""
    logging.getLogger().setLevel(logging.INFO)
    if handler := logging.lastResort:
        handler.setLevel(logging.NOTSET)
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))


def _end_forked_copy(error: BaseException | None) -> None:
    """The handler has called os.fork, and the child has left the function. It must neither commit nor report."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        os._exit(error.code)
    if error:
        print_error(error)
    os._exit(1 if error else 0)


def _is_empty(pipe: io.FileIO) -> bool:
    return not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._messages = channel.makefile("rb")
        self._pid = os.getpid()
        self._setup = json.loads(self._messages.readline())
        sys.path[:] = dict.fromkeys(self._setup["path"])
        self._caller = Caller()
        self._state = ProcessState()
        self._functions: dict[str, Callable[[run.Run], object]] = {}
        self._database: Database | None = None
        self._batch: deque[dict[str, Any]] = deque()
        """The requests that are still to come."""
        self._tickets = Tickets(self._setup["tickets"])
        self._output = io.FileIO(os.dup(1), "w")
        os.register_at_fork(after_in_child=self._output.close)
        self._waiting = False

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._channel.sendall(b"\n")
        try:
            while self._batch or self._read_batch():
                self._caller.check_not_stopped()
                if not self._serve_one(self._batch.popleft()):
                    return
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_EXIT_WITHIN)
        except Interrupted:
            self._reply(Outcome(Ending.UNSTARTED, error="its worker was stopped"), exits=True)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._caller.close()

    def _read_batch(self) -> bool:
        self._waiting = True
        try:
            self._caller.check_not_stopped()
            line = self._messages.readline()
        except ConnectionError:
            return False
        finally:
            self._waiting = False
        if line.startswith(b"["):
            self._batch.extend(json.loads(line))
        return bool(self._batch)

    def _serve_one(self, request: dict[str, Any]) -> bool:
        """False if the process must exit now."""
        self._state.set_variables(request["variables"])
        try:
            database, function = self._load(request["function"])
        except Exception as error:
            # Modules that were imported in part must not meet the next attempt.
            print_error(error)
            self._reply(failure(error), exits=True)
            return False
        threads = threads_now()
        outcome = self._attempt(database, function, request)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        leftover = left_running(threads, request["function"]) if request["reuse"] else None
        exits = bool(leftover or self._caller.stopped or self._caller.spoilt or not request["reuse"])
        # Threads that are left finish before the process exits, and may still need what belongs to the attempt.
        if not exits:
            database.close_connections()
            exits = not self._state.restore()
        self._reply(outcome, exits=exits, leftover=leftover)
        return not exits

    def _load(self, target: str) -> tuple[Database, Callable[[run.Run], object]]:
        if self._database is None or target not in self._functions:
            with self._caller.interruptible(), self._state.importing(target):
                self._database = self._database or targets.resolve(self._setup["database"])(self._setup["dsn"])
                self._functions[target] = targets.resolve(target)
        self._state.enter_folder(target)
        return self._database, self._functions[target]

    def _attempt(self, database: Database, function: Callable[[run.Run], object], request: dict[str, Any]) -> Outcome:
        claim, session = request["run"], None
        try:
            with database.attempt(claim) as session:
                try:
                    returned = self._caller.call(function, run.Run.from_claim(claim, session), request["function"])
                finally:
                    if os.getpid() != self._pid:
                        _end_forked_copy(sys.exc_info()[1])
                    database.wait_for_statements()
                self._check_not_stopped()
                result = result_text(returned)
                if claim["transactional"]:
                    session.complete(result)
        except SystemExit:
            raise
        except BaseException as error:
            if session is None:
                time.sleep(_PAUSE_AFTER_REFUSAL)
                return Outcome(Ending.UNSTARTED, error=failure(error).error)
            print_error(error)
            return Outcome(Ending.LOST, error=str(error)) if isinstance(error, ConnectionLost) else failure(error)
        return Outcome(Ending.EXECUTED) if claim["transactional"] else Outcome(Ending.SUCCEEDED, result=result)

    def _reply(self, outcome: Outcome, *, exits: bool, leftover: str | None = None) -> None:
        fields = {name: value for name in _OUTCOME_FIELDS if (value := getattr(outcome, name)) is not None}
        # The next attempt must not get what this one has printed.
        goes_on = bool(self._batch) and not exits and _is_empty(self._output) and self._tickets.take()
        if not goes_on:
            self._batch.clear()
        reply = {"ending": outcome.ending.name, "outcome": fields, "goes_on": goes_on, "exits": exits}
        if exits:
            reply["leftover"] = leftover
        with suppress(ConnectionError):
            self._channel.sendall(json.dumps(reply).encode() + b"\n")

    def _on_sigterm(self, *_: object) -> None:
        if os.getpid() != self._pid:
            # A process that the handler has forked, as multiprocessing does, ends on SIGTERM like any other.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        if self._waiting:
            raise Interrupted("SIGTERM")
        self._caller.stop(self._reason_to_stop() or "SIGTERM")

    def _check_not_stopped(self) -> None:
        """A handler that swallows the interruption, or takes SIGTERM itself, has not succeeded and must not commit."""
        if reason := self._reason_to_stop():
            self._caller.stop(reason)
        self._caller.check_not_stopped()

    def _reason_to_stop(self) -> str | None:
        """The agent sends its reason before the signal. Someone else's signal comes without one."""
        try:
            return str(json.loads(self._channel.recv(1024, socket.MSG_DONTWAIT))["stop"])
        except (OSError, ValueError, KeyError):
            return None
