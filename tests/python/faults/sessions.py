"""Several connections on one test clock, to be stepped through a race by hand."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta, timezone

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import namedtuple_row

from support import value, wait_for

START = datetime(2027, 3, 1, 23, 50, tzinfo=timezone.utc)
MINUTELY = "* * * * *"
EFFECT = "INSERT INTO public.effects VALUES (recurring.run_id())"


def minute(number):
    return START + timedelta(minutes=number)


def literal(given):
    return sql.Literal(json.dumps(given) if isinstance(given, dict) else given)


def stale_token():
    return pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="invalid token")


class Session:
    """`session.pause("a")` calls recurring.pause('a'). It gives a single value, or the rows if there is a set."""

    SETS = ("claim", "heartbeat", "pending", "apply")

    def __init__(self, scene, conn):
        self._scene = scene
        self.conn = conn

    def __getattr__(self, function):
        def call(*arguments, **named):
            given = [*map(literal, arguments)]
            given += [sql.SQL("{} => {}").format(sql.Identifier(name), literal(named[name])) for name in named]
            query = sql.SQL("SELECT * FROM recurring.{}({})").format(
                sql.Identifier(function), sql.SQL(", ").join(given)
            )
            found = self.rows(query.as_string())
            return found if function in self.SETS else found[0][0]

        return call

    def rows(self, query, *parameters):
        with psycopg.ClientCursor(self.conn, row_factory=namedtuple_row) as cursor:
            cursor.execute(f"SET recurring.now = '{self._scene.now or ''}'; {query}", parameters or None)
            cursor.nextset()
            return cursor.fetchall() if cursor.description else []

    def column(self, query, *parameters):
        return [row[0] for row in self.rows(query, *parameters)]

    def begin(self, isolation="READ COMMITTED"):
        """Above READ COMMITTED this also takes the snapshot."""
        self.conn.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")

    def commit(self):
        self.conn.execute("COMMIT")

    def rollback(self):
        self.conn.execute("ROLLBACK")

    def take(self, **options):
        """Tick, then claim the only run that may start."""
        self.tick()
        (attempt,) = self.claim("worker", 100, **options)
        return attempt

    def work_off(self):
        """Run all that may run at this instant, and return those attempts."""
        done = []
        while (self.tick(), claimed := self.claim("worker", 100)) != (0, []):
            for attempt in claimed:
                self.execute(attempt.run_id, attempt.token)
            done += claimed
        return done

    def state(self, run_id):
        return self.column("SELECT state FROM recurring.runs WHERE run_id = %s", run_id)[0]

    def outcomes(self, run_id):
        return self.column("SELECT outcome FROM recurring.attempts WHERE run_id = %s ORDER BY attempt", run_id)

    def effects(self):
        return self.column("SELECT run_id FROM effects ORDER BY run_id")

    def unfinished(self):
        return self.rows("SELECT run_id, job, state, waiting_for FROM recurring.runs WHERE finished_at IS NULL")


class Scene(ExitStack):
    """`now` is every session's clock; None gives them the real one."""

    def __init__(self, dsn):
        super().__init__()
        self.now = START
        self._dsn = dsn
        self._threads = self.enter_context(ThreadPoolExecutor(20))
        self._observer = self.session().conn
        self._observer.execute("SELECT recurring.configure('test_clock', 'on'); CREATE TABLE effects (run_id bigint)")

    def session(self):
        """A wait for a lock that the test does not end is an error, and not a test that hangs."""
        conn = psycopg.connect(self._dsn, autocommit=True, options="-c lock_timeout=20s")
        self.callback(conn.close)
        return Session(self, conn)

    def meanwhile(self, session, call):
        """Start a call, and return its future once it has ended or waits for a lock."""
        future = self._threads.submit(call)
        pid = session.conn.info.backend_pid
        wait_for(lambda: future.done() or value(self._observer, "SELECT pg_blocking_pids(%s)", pid))
        return future

    @contextmanager
    def waiting(self, session, call):
        """Start a call that must wait for a lock, which the block then gives up."""
        future = self.meanwhile(session, call)
        assert not future.done(), f"it did not wait, and gave {future.result()}"
        yield future
        future.exception()

    def at_once(self, session, call):
        """Make a call that must wait for no lock."""
        future = self.meanwhile(session, call)
        assert future.done(), "it waits for another transaction"
        return future.result()

    def clear(self):
        """As a new database, and much quicker. The test clock stays on."""
        deletes = """
            SELECT string_agg('DELETE FROM recurring.' || tablename, '; ') FROM pg_tables
            WHERE schemaname = 'recurring' AND tablename NOT IN ('_owners', '_installers')"""
        self._observer.execute(value(self._observer, deletes))
        self._observer.execute("DELETE FROM effects; UPDATE recurring._owners SET paused = false")
        self.now = START
