"""A shared worker: it serves many attempts of one async function side by side, each as a task."""

from __future__ import annotations

import asyncio
import math
import os
import time
from contextlib import suppress

from pg_recurring.agent.handlers.worker.channel import Channel, Message
from pg_recurring.agent.handlers.worker.database import Claim
from pg_recurring.agent.handlers.worker.event_loop import HandlerLoop
from pg_recurring.agent.handlers.worker.functions import Function
from pg_recurring.agent.handlers.worker.observers import observed
from pg_recurring.agent.handlers.worker.pooled import ConnectionPool, PooledConnections
from pg_recurring.agent.handlers.worker.reporting import outcome_of, print_error, result_text
from pg_recurring.agent.handlers.worker.scope import Scope, install_scopes
from pg_recurring.agent.handlers.worker.serving import Worker
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.base import targets
from pg_recurring.run import Run

# In seconds. After a longer wait for the event loop, the agent must ask again whether an attempt may begin.
_BEGIN_WITHIN = 0.25


class SharedWorker(Worker):
    def __init__(self, channel: Channel, setup: Message) -> None:
        # Before the application is imported, since its logging may keep the streams that it finds.
        install_scopes(channel)
        super().__init__(channel, setup)
        self._loop = HandlerLoop()
        self._scopes: dict[str, Scope] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turning_back_since = math.inf

    def serve(self) -> None:
        if (message := self._channel.receive()) and self._load(message):
            self._pool = ConnectionPool(self._database, self._setup["connections"])
            self._loop.target = message["load"][0]
            asyncio.set_event_loop(self._loop)
            self._loop.add_reader(self._channel.socket, self._read)
            self._state.set_variables({})
            while not self._channel.ended:
                try:
                    self._loop.run_forever()
                except (SystemExit, KeyboardInterrupt) as error:
                    # A task raises these out of the loop as well as in whoever awaits it, whose attempt they end.
                    self._end_if_forked(error)

    def close(self) -> None:
        self._loop.remove_reader(self._channel.socket)
        self._loop.finish()

    def _import(self, target: str, around: str | None) -> Function:
        function = super()._import(target, around)
        targets.check_can_share(function, target)
        return function

    def _read(self) -> None:
        while message := self._channel.receive(wait=False):
            if "call" in message:
                (target, around), claim = message["call"], message["run"]
                scope = self._scopes[claim["token"]] = Scope(claim["token"], target)
                serving = self._serve_task(self._functions[target, around], claim, scope, message["sent_at"])
                task = self._loop.create_task(serving)
                self._tasks.add(task)
                task.add_done_callback(self._task_done)
            elif stopping := self._scopes.get(message["stop"]):
                stopping.stop(message["reason"])
        if self._channel.ended:
            self._loop.stop()

    def _task_done(self, task: asyncio.Task[None]) -> None:
        """One that has not come to its report would leave its run as running for ever, so the worker ends."""
        self._tasks.remove(task)
        try:
            task.result()
        except BaseException as error:
            if not self._channel.ended:
                print_error(error)
                os._exit(1)

    async def _serve_task(self, function: Function, claim: Claim, scope: Scope, sent_at: float) -> None:
        scope.enter()
        may_begin = not scope.stopped and self._may_begin(sent_at)
        outcome = await self._outcome(function, claim, scope) if may_begin else Outcome(Ending.UNSTARTED)
        # An attempt that was stopped is not over before its threads and processes are. The agent keeps the time.
        leftover = await scope.left_running(within=None if scope.stopped else self._setup["kill_delay"])
        del self._scopes[claim["token"]]
        retires = f"{scope.target} left {leftover} running" if leftover else ""
        # While other attempts are at work, a change to the process may be theirs, and still needed.
        if not (leftover or self._scopes):
            retires = self._restore(scope.target)
            with suppress(OSError):
                self._state.enter_folder(scope.target)
        self._report(scope.target, claim, outcome, retires, stopped=bool(scope.stopped), exits=bool(leftover))

    def _may_begin(self, sent_at: float) -> bool:
        """An attempt that has waited too long is turned back, and the agent sends it again.

        The first to be sent after that begins however late it is, or a loop that is always blocked would begin none.
        """
        now = time.monotonic()
        may_begin = now < sent_at + _BEGIN_WITHIN or sent_at > self._turning_back_since
        self._turning_back_since = math.inf if may_begin else min(self._turning_back_since, now)
        return may_begin

    async def _outcome(self, function: Function, claim: Claim, scope: Scope) -> Outcome:
        session = PooledConnections(claim, self._setup["dsn"], self._pool)
        self._database.share(claim, session)
        with observed(claim):
            try:
                return await self._attempt_in_task(function, claim, scope, session)
            except BaseException as error:
                if self._channel.ended:
                    raise
                return outcome_of(error)
            finally:
                await session.give_back()

    async def _attempt_in_task(
        self, function: Function, claim: Claim, scope: Scope, session: PooledConnections
    ) -> Outcome:
        with session.attempt():
            try:
                returned = await scope.call(function, Run.from_claim(claim, session))
            except SystemExit as exit:
                self._end_if_forked(exit)
                if exit.code not in (None, 0):
                    raise
                returned = None
            self._end_if_forked(None)
            result = result_text(returned)
            if claim["transactional"]:
                await scope.call(session.take)
                await session.commit(result)
                return Outcome(Ending.EXECUTED)
        return Outcome(Ending.SUCCEEDED, result=result)
