"""The agent's side of one Python worker process. The messages between the two are described in `worker`."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from pg_recurring import run
from pg_recurring.agent.attempt import Attempt, Ending, Outcome
from pg_recurring.agent.handlers.child import Child, Supervision, exit_outcome
from pg_recurring.agent.handlers.processes import Feed
from pg_recurring.agent.handlers.request import Request
from pg_recurring.agent.handlers.worker.tickets import Tickets

_COMMAND = ("-u", "-m", "pg_recurring.agent.handlers.worker")
# In seconds: how long attempts wait in one worker's batch before they look for another worker.
_LONGEST_HOLD = 0.02


class PythonWorker:
    """It serves a batch of requests at a time, one after the other, and ends all of them but the last by itself.

    Call `begin` and `last_outcome` for each batch while `reusable` holds. In the end call `close`, after `retire` if it
    is idle.
    """

    def __init__(
        self,
        request: Request,
        env: Mapping[str, str],
        dsn: str,
        supervision: Supervision,
        give_back: Callable[[list[Request]], None],
    ) -> None:
        """Starts the process for its first request. Raises OSError or ValueError if it could not."""
        self._supervision = supervision
        self._give_back = give_back
        self._loop = asyncio.get_running_loop()
        with ExitStack() as undo:
            self._socket, theirs = socket.socketpair()
            undo.enter_context(self._socket)
            with theirs:
                self._tickets = Tickets.create()
                undo.callback(self._tickets.close)
                command, cwd, shared = [sys.executable, *_COMMAND], request.handler.cwd, self._tickets.descriptor
                self._child = Child(command, env, cwd, theirs.fileno(), request.attempt, supervision, [shared])
            undo.pop_all()
        self._socket.setblocking(False)
        self._feed = Feed(self._socket.fileno())
        self._loop.add_reader(self._socket.fileno(), self._receive)
        self._received = b""
        self.request = request
        """The one that it began last."""
        self._to_come: deque[Request] = deque()
        self._batch_timer: asyncio.TimerHandle | None = None
        self._reply: asyncio.Future[dict[str, Any] | None] = self._loop.create_future()
        """The last of a batch, or None if the process has exited without it."""
        self._ready = self._left_request_unread = False
        # Output is read only once the batch can go no further, since only then is it certain whose it is.
        self._child.may_read = self.cut_batch_short
        self.exited = self._child.exited
        self.exited.add_done_callback(self._on_exit)
        self.started_at = time.monotonic()
        self.attempts = 0
        self.reusable = True
        self.leftover: str | None = None
        """What the last attempt left running, if that is why the worker cannot be used again."""
        path = [*request.handler.import_path, *map(os.path.abspath, sys.path)]
        self._send(json.dumps({"path": path, "dsn": dsn, "database": run.database_class, "tickets": shared}))

    def has(self, request: Request) -> bool:
        return request is self.request or request in self._to_come

    def begin(self, batch: list[Request]) -> None:
        """The worker takes them in turn. Those that it does not get to are given back."""
        self._reply, self.reusable = self._loop.create_future(), False
        self._to_come.extend(batch[1:])
        self._work_for(batch[0])
        if self._to_come:
            for request in self._to_come:
                request.attempt.on_stop = self._stop_if_asked
            self._tickets.give(len(self._to_come))
            self._batch_timer = self._loop.call_later(_LONGEST_HOLD, self.cut_batch_short)
        self._send(f"[{','.join([request.message for request in batch])}]")
        if self.exited.done():
            self._on_exit(self.exited)

    def cut_batch_short(self) -> bool:
        """Give back what it has not begun. Returns False while a reply that it goes on is still to be read."""
        if not self._to_come:
            return True
        if unused := self._tickets.take_all():
            self._give_back([self._to_come.pop() for _ in range(unused)][::-1])
        return not self._to_come

    async def last_outcome(self) -> Outcome:
        """That of `request`, once the batch has ended. Unless the worker is reusable then, its process has exited."""
        reply = await self._reply
        attempt = self.request.attempt
        if reply and not reply["exits"] and not attempt.stopped:
            self._child.leave_attempt()
            self.reusable = True
            return _reported(reply, attempt)
        self._end_requests()
        self.leftover = reply.get("leftover") if reply else None
        status, stopped = await self._child.wait()
        return self._outcome_at_exit(reply, status, stopped)

    async def retire(self) -> None:
        """Let an idle worker exit as a program does, so that its exit handlers run."""
        self._end_requests()
        await asyncio.wait([self.exited], timeout=self._supervision.kill_delay)

    def close(self) -> None:
        self.exited.remove_done_callback(self._on_exit)
        while self._to_come:
            self._to_come.pop().outcome.cancel()
        self._tickets.close()
        self._feed.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        self._child.close()

    def _outcome_at_exit(self, reply: dict[str, Any] | None, status: int | None, stopped: bool) -> Outcome:
        attempt, handler = self.request.attempt, self.request.handler
        assert attempt.details
        if reply:
            outcome = _reported(reply, attempt)
            # A worker that expects another attempt had finished this one before the signal reached it.
            if not (stopped and reply["exits"]) or outcome.ending is Ending.EXECUTED:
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

    def _work_for(self, request: Request) -> None:
        self.request = request
        self.attempts += 1
        self._child.work_for(request.attempt)
        request.attempt.on_stop = self._stop_if_asked

    def _stop_if_asked(self) -> None:
        """The signal must not meet the next attempt. If the worker is just going on, this is called again then."""
        if self.cut_batch_short() and (reason := self.request.attempt.stopped):
            self._send(json.dumps({"stop": reason.value}))
            self._child.interrupt()

    def _replied(self, reply: dict[str, Any] | None) -> None:
        if reply and reply["goes_on"]:
            done = self.request
            self._work_for(self._to_come.popleft())
            done.end(_reported(reply, done.attempt))
            if self.request.attempt.stopped:
                self._stop_if_asked()
        elif not self._reply.done():
            if self._batch_timer:
                self._batch_timer.cancel()
            # A process that has exited may have taken one more ticket, but it reports before it goes on.
            if not self.cut_batch_short():
                self._give_back([self._to_come.pop()])
            self._reply.set_result(reply)

    def _send(self, message: str) -> None:
        self._feed.send(message.encode() + b"\n")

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
            if line:
                self._replied(json.loads(line))
        return True

    def _on_exit(self, _: object) -> None:
        if self._socket.fileno() < 0:
            return
        while self._receive():
            pass
        self._replied(None)


def _reported(reply: Mapping[str, Any], attempt: Attempt) -> Outcome:
    return Outcome(Ending[reply["ending"]], attempt.output.text(), **reply["outcome"])
