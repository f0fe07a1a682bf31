"""The agent's side of one Python worker process. The messages between the two are described in `worker`."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pg_recurring import run
from pg_recurring.agent.attempt import Attempt
from pg_recurring.agent.handlers.child import Child
from pg_recurring.agent.handlers.keeper import Keeper
from pg_recurring.agent.handlers.launch import Environments, attempt_variables
from pg_recurring.agent.handlers.processes import Feed
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.output import Tail
from pg_recurring.agent.settings import Settings
from pg_recurring.config.model import Handler

if TYPE_CHECKING:
    from pg_recurring.agent.handlers.python_kind import WorkerKind

_COMMAND = ("-u", "-m", "pg_recurring.agent.handlers.worker")
# It retires at this age in seconds, or after this many attempts, which bounds what a handler can leak.
LIFETIME_SECONDS = 3600
MOST_ATTEMPTS = 10_000

Reply = dict[str, Any]
"""Empty if the process has exited without one."""


@dataclass(slots=True)
class Call:
    attempt: Attempt
    on_shortage: Callable[[Outcome], None]
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    reply: Reply = field(default_factory=dict)

    @property
    def is_at_work(self) -> bool:
        """It has had no answer, or its threads or processes were still running at the time."""
        return not self.answered.is_set() or bool(self.reply.get("exits"))


class PythonWorker:
    """`load` a function once, and `call` it for each attempt. In the end, `end` or `kill` the worker."""

    def __init__(
        self,
        kind: WorkerKind,
        attempt: Attempt,
        handler: Handler,
        environments: Environments,
        settings: Settings,
        keeper: Keeper,
        imports: asyncio.Semaphore,
    ) -> None:
        """Starts the process for its first attempt. Raises OSError or ValueError if it could not."""
        self.kind = kind
        self.environments = environments
        self._settings = settings
        self._keeper = keeper
        self._imports = imports
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                env = environments.environment(handler)
                self._child = Child([sys.executable, *_COMMAND], env, handler.cwd, theirs.fileno(), attempt, keeper)
            except BaseException:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self._feed = Feed(self._socket.fileno())
        self._loop.add_reader(self._socket.fileno(), self._receive)
        self._received = b""
        self._unsent: list[str] = []
        self._loads: dict[tuple[str | None, str | None], asyncio.Task[Reply | None]] = {}
        self._loaded: asyncio.Future[Reply] = self._loop.create_future()
        self._calls: dict[str, Call] = {}
        self._ending: asyncio.Task[int | None] | None = None
        self._attempts_left = MOST_ATTEMPTS
        self.called_at = 0.0
        self.retires_at = time.monotonic() + LIFETIME_SECONDS
        self.shared = handler.concurrency > 1
        self.spent = self.left_request_unread = False
        """A spent worker takes no further attempts."""
        self.killed_for = self.retired_for = ""
        self.exited = self._child.exited
        self.exited.add_done_callback(self._on_exit)
        self._unowned = Tail()
        """What it has printed for no attempt."""
        if self.shared:
            self._child.switch_output(self._unowned)
        self._send(
            {
                "path": [*handler.import_path, *map(os.path.abspath, sys.path)],
                "dsn": environments.dsn,
                "database": run.database_class,
                "shared": self.shared,
                "reuse": handler.may_reuse,
                "memory": settings.worker_memory,
                "connections": settings.worker_connections,
                "kill_delay": settings.kill_delay,
            }
        )

    @property
    def is_worn(self) -> bool:
        """It should get no more attempts than it has been promised."""
        return self.spent or self._attempts_left <= 0 or time.monotonic() > self.retires_at

    @property
    def is_busy(self) -> bool:
        return bool(self._calls) or not all(task.done() for task in self._loads.values())

    def work_for(self, attempt: Attempt) -> None:
        self._keeper.watch(attempt, self._child.session)
        if not self.shared:
            self._child.output = attempt.output

    def leave_attempt(self) -> None:
        """Give the attempt what has been printed so far. Later output is dropped, until the next attempt."""
        if not self.shared and self._child.output is not self._unowned:
            self._child.switch_output(self._unowned)

    def printed(self) -> str | None:
        """In a shared worker, this is what belongs to no attempt."""
        return self._child.output.text()

    def has_loaded(self, handler: Handler) -> bool:
        return (task := self._loads.get(_function(handler))) is not None and task.done() and task.result() is None

    def load(self, attempt: Attempt, handler: Handler) -> asyncio.Task[Reply | None]:
        """Import the function. The task gives None, or else the failure."""
        if (function := _function(handler)) not in self._loads:
            variables = {} if self.shared else attempt_variables(handler, attempt)
            self._loads[function] = asyncio.create_task(self._load(handler, variables))
        return self._loads[function]

    def call(self, attempt: Attempt, handler: Handler, on_shortage: Callable[[Outcome], None]) -> Call:
        """`on_shortage` is called while the function waits for a connection."""
        assert attempt.details
        self.called_at = time.monotonic()
        extra = {"sent_at": self.called_at} if self.shared else {"variables": attempt_variables(handler, attempt)}
        self._calls[attempt.token] = call = Call(attempt, on_shortage)
        self._attempts_left -= 1
        columns = {"run_id": attempt.run_id, "attempt": attempt.number, "token": attempt.token, "job": attempt.job}
        claim = {**attempt.details, **columns, "timeout": attempt.timeout}
        self._send({"call": _function(handler), "run": claim, **extra})
        return call

    def interrupt(self, call: Call) -> None:
        """Tell it to stop the attempt, and kill it if it has not done so in time."""
        assert call.attempt.stopped
        self._send({"stop": call.attempt.token, "reason": call.attempt.stopped.value})
        self._loop.call_later(self._settings.kill_delay, self._kill_if_at_work_on, call)
        if not self.shared:
            self._child.terminate()

    async def end(self) -> int | None:
        """Let it finish its attempts and exit as a program does, so that its exit handlers run. Returns its status."""
        self.spent = True
        self._ending = self._ending or asyncio.create_task(self._end())
        return await asyncio.shield(self._ending)

    def kill(self) -> None:
        self.spent = True
        self._child.kill()

    async def _load(self, handler: Handler, variables: Mapping[str, str]) -> Reply | None:
        # Workers take turns, or hundreds that start at once would all reach their time limit.
        async with self._imports:
            if self.spent:
                return {}
            self._loaded = self._loop.create_future()
            self._send({"load": _function(handler), "variables": variables})
            await asyncio.wait([self._loaded], timeout=self._settings.worker_start_timeout)
        if not self._loaded.done():
            self.kill()
            late = f"its worker had not imported {handler.python} after {self._settings.worker_start_timeout:g} s"
            return {"ending": "FAILED", "outcome": {"error": f"{late}, the limit of --worker-start-timeout"}}
        reply = self._loaded.result()
        return None if reply.get("ending") == "SUCCEEDED" else reply

    async def _end(self) -> int | None:
        for call in list(self._calls.values()):
            await call.answered.wait()
        # Closing would not do, if the application has forked and so shares the socket.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        return await self._child.end(within=self._settings.kill_delay)

    def _kill_if_at_work_on(self, call: Call) -> None:
        if call.is_at_work or not self.shared:
            self.killed_for = f"it was killed because {call.attempt.title} would not stop"
            self.kill()

    def _send(self, message: Mapping[str, Any]) -> None:
        """To a shared worker, the messages of one turn of the loop go together."""
        self._unsent.append(json.dumps(message) + "\n")
        if not self.shared:
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._keeper.flush()
        lines, self._unsent = "".join(self._unsent).encode(), []
        if self._socket.fileno() >= 0:
            self._feed.send(lines)

    def _receive(self) -> bool:
        """False if there was nothing to read."""
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            # The kernel reports this when the other end was closed with data unread.
            self.left_request_unread, data = True, b""
        if not data:
            self._loop.remove_reader(self._socket.fileno())
            return False
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            self._handle(json.loads(line))
        return True

    def _handle(self, message: Reply) -> None:
        if "token" not in message:
            self._loaded.set_result(message)
        elif not (call := self._calls.get(message["token"])):
            return
        elif "output" in message:
            call.attempt.output.add(message["output"].encode("latin-1"))
        elif "waits" in message:
            call.on_shortage(Outcome(Ending.UNSTARTED, **message["waits"]))
        else:
            self.retired_for = self.retired_for or message["retires"]
            if message["retires"]:
                self.retires_at = 0
            self._answer(message["token"], message)

    def _answer(self, token: str, reply: Reply) -> None:
        call = self._calls.pop(token)
        call.reply = reply
        call.answered.set()

    def _on_exit(self, _: object) -> None:
        self.spent = True
        while self._receive():
            pass
        self.left_request_unread |= self._feed.broken
        self._feed.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        if not self._loaded.done():
            self._loaded.set_result({})
        for token in list(self._calls):
            self._answer(token, {})


def _function(handler: Handler) -> tuple[str | None, str | None]:
    return handler.python, handler.around
