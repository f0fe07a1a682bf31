"""A worker that serves one attempt at a time: read a request, call the function, and report."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from pg_recurring.agent.handlers.worker import functions, logs
from pg_recurring.agent.handlers.worker.calling import Caller
from pg_recurring.agent.handlers.worker.channel import Channel, Message
from pg_recurring.agent.handlers.worker.database import Claim, Database, Unavailable
from pg_recurring.agent.handlers.worker.functions import Function
from pg_recurring.agent.handlers.worker.observers import observed
from pg_recurring.agent.handlers.worker.process_state import ProcessState, left_running, megabytes_in_use, threads_now
from pg_recurring.agent.handlers.worker.reporting import as_message, failure, outcome_of, print_error, result_text
from pg_recurring.agent.outcome import Ending, Outcome, short_of
from pg_recurring.base import targets
from pg_recurring.run import Run


class Worker:
    _database: Database

    def __init__(self, channel: Channel, setup: Message) -> None:
        self._channel = channel
        self._setup = setup
        self._pid = os.getpid()
        self._caller = Caller()
        self._functions: dict[tuple[str, str | None], Function] = {}
        """By the names of the function and of its hook."""
        self._at_work = False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self._state = ProcessState()

    def serve(self) -> None:
        while message := self._channel.receive():
            if ("load" in message and not self._load(message)) or ("call" in message and not self._serve(message)):
                return

    def close(self) -> None:
        self._caller.close()

    def _load(self, message: Message) -> bool:
        """False if that failed. Modules that were imported in part must not meet another attempt."""
        (target, around), outcome = message["load"], Outcome(Ending.SUCCEEDED)
        logs.count_as_own(target)
        self._state.set_variables(message["variables"])
        try:
            with self._state.importing(target):
                if not self._functions:
                    self._database = targets.resolve(self._setup["database"])(self._setup["dsn"])
                    self._database.on_wait = self._tell_of_wait
                self._functions[target, around] = self._import(target, around)
        except Exception as error:
            outcome = outcome_of(error)
        self._channel.send(as_message(outcome))
        return outcome.ending is Ending.SUCCEEDED

    def _import(self, target: str, around: str | None) -> Function:
        return functions.load(target, around)

    def _serve(self, message: Message) -> bool:
        """False if the process must exit now."""
        (target, around), claim = message["call"], message["run"]
        self._state.set_variables(message["variables"])
        self._state.enter_folder(target)
        threads, self._at_work = threads_now(), True
        with observed(claim):
            outcome = self._attempt(self._functions[target, around], target, claim)
        self._at_work = False
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        leftover = left_running(threads, target) if self._setup["reuse"] else None
        retires = f"{target} left {leftover} running" if leftover else ""
        exits = bool(leftover or self._caller.stopped or self._caller.spoilt or not self._setup["reuse"])
        # Threads that are left get a moment to finish, and may still need what belongs to the attempt.
        if not exits:
            self._database.close_connections()
            exits = bool(retires := self._restore(target))
        self._report(target, claim, outcome, retires, stopped=bool(self._caller.stopped), exits=exits)
        return not exits

    def _attempt(self, function: Function, target: str, claim: Claim) -> Outcome:
        session = None
        self._look_for_stop()
        if self._caller.stopped:
            return Outcome(Ending.UNSTARTED)
        try:
            with self._database.attempt(claim) as session:
                try:
                    returned = self._caller.call(function, Run.from_claim(claim, session), target)
                finally:
                    self._end_if_forked(sys.exc_info()[1])
                    self._database.wait_for_statements()
                # A handler that swallows the interruption, or takes SIGTERM itself, must not commit.
                self._look_for_stop()
                self._caller.check_not_stopped()
                result = result_text(returned)
                if claim["transactional"]:
                    session.complete(result)
        except SystemExit:
            raise
        except BaseException as error:
            self._look_for_stop()
            if session is None:
                return error.outcome if isinstance(error, Unavailable) else short_of(failure(error).error)
            return outcome_of(error)
        return Outcome(Ending.EXECUTED) if claim["transactional"] else Outcome(Ending.SUCCEEDED, result=result)

    def _restore(self, target: str) -> str:
        """Undo what the function has done to the process. Returns a reason to retire, or "" if there is none."""
        return "" if self._state.restore() else f"{target} changed its process in a way that cannot be undone"

    def _report(self, target: str, claim: Claim, outcome: Outcome, retires: str, *, stopped: bool, exits: bool) -> None:
        if not exits and megabytes_in_use() > (most := self._setup["memory"]):
            retires = f"after {target} the process had more than the {most} MB of --worker-memory"
        reply = {"token": claim["token"], "stopped": stopped, "exits": exits, "retires": retires}
        self._channel.send(reply | as_message(outcome))

    def _tell_of_wait(self, claim: Claim, shortage: Outcome) -> None:
        self._channel.send({"token": claim["token"], "waits": as_message(shortage)["outcome"]})

    def _end_if_forked(self, error: BaseException | None) -> None:
        """If the handler has called os.fork and the child has left the function, that must not commit or report."""
        if os.getpid() == self._pid:
            return
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            os._exit(error.code)
        if error:
            print_error(error)
        os._exit(1 if error else 0)

    def _on_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:
            # A process that the handler has forked, as multiprocessing does, ends on a signal like any other.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._look_for_stop()

    def _look_for_stop(self) -> None:
        """During an attempt, the agent sends nothing else."""
        if self._at_work and (message := self._channel.receive(wait=False)):
            self._caller.stop(message["reason"])
