"""The agent's side of one Python worker process. The messages between the two are described in `worker`."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pg_recurring import run
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.handlers.child import Child, Supervision, exit_outcome
from pg_recurring.agent.handlers.launch import attempt_variables
from pg_recurring.agent.handlers.processes import Feed
from pg_recurring.config.model import Handler

_COMMAND = ("-u", "-m", "pg_recurring.agent.handlers.worker")


class PythonWorker:
    """Call `run` for each attempt while `reusable` holds. In the end call `close`, after `retire` if it is idle."""

    def __init__(
        self, attempt: Attempt, handler: Handler, env: Mapping[str, str], dsn: str, supervision: Supervision
    ) -> None:
        """Starts the process for its first attempt. Raises OSError or ValueError if it could not."""
        self._supervision = supervision
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._child = Child(
                    [sys.executable, *_COMMAND], env, handler.cwd, theirs.fileno(), attempt, supervision
                )
            except BaseException:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self._feed = Feed(self._socket.fileno())
        self._loop.add_reader(self._socket.fileno(), self._receive)
        self._received = b""
        self._attempt = attempt
        self._reply: asyncio.Future[dict[str, Any] | None] = self._loop.create_future()
        self._ready = self._left_request_unread = False
        self._child.on_interrupt = self._say_why_stopped
        self.exited = self._child.exited
        self.exited.add_done_callback(self._on_exit)
        self.started_at = time.monotonic()
        self.attempts = 0
        self.reusable = True
        self.leftover: str | None = None
        """What the last attempt left running, if that is why the worker cannot be used again."""
        path = [*handler.import_path, *map(os.path.abspath, sys.path)]
        self._send({"path": path, "dsn": dsn, "database": run.database_class})

    async def run(self, attempt: Attempt, handler: Handler) -> Outcome:
        """Returns when the attempt's work has ended. Unless the worker is reusable then, its process has exited."""
        request = _request(attempt, handler)
        if self.attempts:
            self._supervision.keeper.start()
            self._child.work_for(attempt)
            self._attempt, self._reply = attempt, self._loop.create_future()
        self.attempts += 1
        self.reusable = False
        self._send(request)
        if self.exited.done():
            self._on_exit(self.exited)
        reply = await self._reply
        if reply and not reply["last"] and not attempt.stopped:
            self._child.leave_attempt()
            self.reusable = True
            return _reported(reply, attempt)
        self._end_requests()
        self.leftover = reply["leftover"] if reply else None
        status, stopped = await self._child.wait()
        return self._last_outcome(reply, status, stopped, handler)

    async def retire(self) -> None:
        """Let an idle worker exit as a program does, so that its exit handlers run."""
        self._end_requests()
        await asyncio.wait([self.exited], timeout=self._supervision.kill_delay)

    def close(self) -> None:
        self.exited.remove_done_callback(self._on_exit)
        self._feed.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        self._child.close()

    def _last_outcome(
        self, reply: dict[str, Any] | None, status: int | None, stopped: bool, handler: Handler
    ) -> Outcome:
        attempt = self._attempt
        assert attempt.details
        if reply:
            outcome = _reported(reply, attempt)
            # A worker that expects another attempt had finished this one before the signal reached it.
            if not (stopped and reply["last"]) or outcome.ending is Ending.EXECUTED:
                return outcome
            return attempt.stopped_outcome(outcome.output, started=outcome.ending is not Ending.UNSTARTED)
        output = attempt.output.text()
        if stopped:
            return attempt.stopped_outcome(output, started=self._ready)
        # A new process that dies at once will do so again, so that counts as a failure.
        if (self._left_request_unread or self._feed.broken) and self.attempts > 1:
            return Outcome(Ending.UNSTARTED, error="its worker had ended")
        if attempt.details["transactional"] and status in handler.ok_exit:
            return Outcome(Ending.FAILED, output, "the process exited before the handler's transaction was committed")
        return exit_outcome(status, handler.ok_exit, output)

    def _send(self, message: Mapping[str, object]) -> None:
        self._feed.send(json.dumps(message).encode() + b"\n")

    def _say_why_stopped(self) -> None:
        assert self._attempt.stopped
        self._send({"stop": self._attempt.stopped.value})

    def _end_requests(self) -> None:
        # Closing would not do, if the application has forked and so shares the socket.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _receive(self) -> bool:
        """False if there was nothing to read."""
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            # The kernel reports this when the other end was closed with data unread.
            self._left_request_unread, data = True, b""
        if not data:
            self._loop.remove_reader(self._socket.fileno())
            return False
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            self._ready = True
            if line and not self._reply.done():
                self._reply.set_result(json.loads(line))
        return True

    def _on_exit(self, _: object) -> None:
        if self._socket.fileno() < 0:
            return
        while self._receive():
            pass
        if not self._reply.done():
            self._reply.set_result(None)


def may_reuse(handler: Handler) -> bool:
    """With `database`, every connection is named for the attempt, and one that a module keeps would keep that name."""
    return handler.reuse and not handler.database


def _request(attempt: Attempt, handler: Handler) -> dict[str, object]:
    assert attempt.details
    columns = {"run_id": attempt.run_id, "attempt": attempt.number, "token": attempt.token, "job": attempt.job}
    return {
        "function": handler.python,
        "reuse": may_reuse(handler),
        "variables": attempt_variables(handler, attempt),
        "run": {**attempt.details, **columns, "timeout": attempt.timeout},
    }


def _reported(reply: Mapping[str, Any], attempt: Attempt) -> Outcome:
    return Outcome(Ending[reply["ending"]], attempt.output.text(), **reply["outcome"])
