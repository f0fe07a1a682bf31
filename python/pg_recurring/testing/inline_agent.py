"""An agent that works inside the test: in its process, on its connection, and by its clock."""

from __future__ import annotations

import io
import traceback
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

import psycopg

from pg_recurring.agent.handlers.worker import functions
from pg_recurring.agent.handlers.worker.calling import Caller, refuse_generator
from pg_recurring.agent.handlers.worker.database import AttemptConnections
from pg_recurring.agent.handlers.worker.observers import observed
from pg_recurring.agent.handlers.worker.reporting import failure, result_text
from pg_recurring.agent.outcome import Ending, Outcome
from pg_recurring.agent.output import storable
from pg_recurring.app import App, HandlerFunction
from pg_recurring.base import jsontext
from pg_recurring.base.errors import RecurringError, WrongState
from pg_recurring.client.rows import Claim, RunRecord
from pg_recurring.config.database import apply_configs
from pg_recurring.outcomes import Fail, Retry
from pg_recurring.run import Run
from pg_recurring.testing.database import Sandbox
from pg_recurring.testing.runs import aware

_AGENT = "test"


@dataclass
class _Call:
    """One attempt of a handler. Whoever calls the function sets `returned`."""

    function: HandlerFunction
    run: Run
    target: str
    returned: object = None


class InlineAgent:
    """Applies the apps' jobs at `start`, by default now. As a context manager, it calls `reset` at the end.

    `connection` is a psycopg connection, django.db.connection, or a connection string or URL. If the test has a
    transaction open on it, everything happens inside that transaction. An exception other than Retry, Postpone and
    Fail is recorded and then raised into the test, unless `raise_errors` is false. Timeouts are not enforced.
    """

    def __init__(self, connection: Any, *apps: App, start: datetime | None = None, raise_errors: bool = True) -> None:
        self._database = Sandbox(connection)
        self._client = self._database.client
        self._raise_errors = raise_errors
        self._caller = Caller()
        self._now: datetime | None = None
        self._client.configure("test_clock", "on")
        if start:
            self._move_clock(aware("start", start))
        configs = [app.config() for app in apps]
        apply_configs(self._database.conn, configs)
        self._handlers = {name: handler for config in configs for name, handler in config.handlers.items()}

    def __enter__(self) -> InlineAgent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_due(self, at: datetime | None = None) -> list[RunRecord]:
        """Move the clock to `at`, and work until nothing more is due. Returns the runs that got an attempt, in order.

        The clock then stays there, also for what the test enqueues on the same connection.
        """
        ran: dict[int, None] = {}
        for claim in self._claims(at, ran):
            with self._attempt(claim) as call:
                function = partial(_call_as_django_does, call.function) if self._database.is_django else call.function
                call.returned = self._caller.call(function, call.run, call.target)
        return [self._client.run(run_id) for run_id in ran]

    async def run_due_async(self, at: datetime | None = None) -> list[RunRecord]:
        """`run_due` for an async test: async handlers run on the test's own event loop."""
        ran: dict[int, None] = {}
        for claim in self._claims(at, ran):
            with self._attempt(claim) as call:
                returned = call.function(call.run)
                call.returned = await returned if isinstance(returned, Coroutine) else returned
                refuse_generator(call.returned, call.target)
        return [self._client.run(run_id) for run_id in ran]

    def close(self) -> None:
        """Reset the database, unless the test has spoilt its transaction and so must roll it back anyway."""
        self._caller.close()
        try:
            if not self._database.has_failed:
                self._database.reset()
        finally:
            self._database.close()

    def _move_clock(self, instant: datetime) -> None:
        if self._now and instant < self._now:
            raise RecurringError(f"the test's clock is at {self._now}, and cannot go back to {instant}")
        self._now = instant
        self._database.set("recurring.now", instant.isoformat())

    def _claims(self, at: datetime | None, ran: dict[int, None]) -> Iterator[Claim]:
        """The attempts of handlers. SQL jobs are run on the way, and every run is noted in `ran`."""
        if at and not self._now and aware("at", at) < datetime.now(timezone.utc):
            raise RecurringError(f"{at} is before the jobs were applied", "Give the InlineAgent an earlier start=.")
        if at:
            self._move_clock(aware("at", at))
        options = {name: handler.options for name, handler in self._handlers.items()}
        while True:
            enqueued = self._client.tick(_AGENT)
            for claim in (claims := self._client.claim(_AGENT, handlers=self._handlers, handler_options=options)):
                ran[claim.run_id] = None
                if claim.handler is None:
                    self._run_sql(claim)
                else:
                    yield claim
            if not (enqueued or claims):
                return

    @contextmanager
    def _attempt(self, claim: Claim) -> Iterator[_Call]:
        """Surrounds the call of a handler, and records its outcome."""
        assert claim.handler
        handler, output = self._handlers[claim.handler], io.StringIO()
        assert handler.python
        with self._working_for(claim, output) as session, observed(asdict(claim)):
            call = _Call(functions.load(handler.python, handler.around), _run(claim, session), handler.python)
            with redirect_stdout(output), redirect_stderr(output):
                yield call
                result = jsontext.loads(result_text(call.returned) or "null")
            # A handler may have recorded its own success.
            if self._client.run(claim.run_id).state == "running":
                self._client.complete(claim.run_id, claim.token, _kept(output), result=result)

    def _run_sql(self, claim: Claim) -> None:
        with self._working_for(claim, io.StringIO()):
            if claim.statements is None:
                self._client.execute(claim.run_id, claim.token)
                return
            with psycopg.Cursor(self._database.conn) as cursor:
                for statement in claim.statements:
                    cursor.execute(statement.encode(self._database.conn.info.encoding))
            self._client.complete(claim.run_id, claim.token)

    @contextmanager
    def _working_for(self, claim: Claim, output: io.StringIO) -> Iterator[AttemptConnections]:
        """Makes the connection the attempt's, and records a failure of the block."""
        database = self._database
        session = database.session({name: getattr(claim, name) for name in ("run_id", "attempt", "transactional")})
        name_before = database.conn.info.parameter_status("application_name") or ""
        database.set("application_name", session.name)
        try:
            with database.working(transactional=bool(claim.transactional)):
                yield session
        except Exception as error:
            output.writelines(traceback.format_exception(error))
            outcome = failure(error)
            with suppress(WrongState):
                self._record(claim, outcome, _kept(output))
            if self._raise_errors and outcome.ending is Ending.FAILED and not isinstance(error, Retry | Fail):
                raise
        finally:
            for conn in session.opened:
                conn.close()
            database.set("application_name", name_before)

    def _record(self, claim: Claim, outcome: Outcome, output: str | None) -> None:
        delay = None if outcome.retry_after is None else timedelta(seconds=outcome.retry_after)
        if outcome.ending is Ending.POSTPONED:
            self._client.postpone(claim.run_id, claim.token, delay or timedelta(0), output)
        else:
            given = (claim.run_id, claim.token, outcome.error, output, outcome.sqlstate)
            self._client.fail(*given, retry_after=delay, final=outcome.final, retry=outcome.retry)


def _call_as_django_does(function: HandlerFunction, run: Run) -> object:
    """Under async_to_sync, the ORM's async methods come back to this thread, and so to the test's transaction."""
    from asgiref.sync import async_to_sync

    async def wait_for(coroutine: Coroutine[Any, Any, object]) -> object:
        return await coroutine

    returned = function(run)
    return async_to_sync(wait_for)(returned) if isinstance(returned, Coroutine) else returned


def _kept(output: io.StringIO) -> str | None:
    return storable(output.getvalue()) or None


def _run(claim: Claim, session: AttemptConnections) -> Run:
    columns = {each.name: getattr(claim, each.name) for each in fields(Run) if hasattr(claim, each.name)}
    columns["scheduled_for"] = claim.scheduled_for.astimezone(timezone.utc)
    return Run(**columns, _connections=session)
