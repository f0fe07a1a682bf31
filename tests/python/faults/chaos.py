"""Three agents at the workload, and seeded faults for them. The seed fixes which faults come, but not their timing."""

import os
import random
import time
from collections import Counter
from contextlib import contextmanager

import psycopg

from agents import Agents
from faults import workload
from support import rows, value, wait_for
from tools.cluster import Cluster

SEED = int(os.environ.get("SOAK_SEED", "1"))
DECK = ["kill"] * 2 + ["freeze"] * 2 + ["terminate"] * 4 + ["restart", "open_transaction", "maintenance"]
OPTIONS = (f"--lease={workload.LEASE}s", "--poll=200ms", "--concurrency=8", "--log-level=warning")
OPERATIONS = (
    "SELECT recurring.run_now(%(job)s)",
    "SELECT recurring.pause(%(job)s)",
    "SELECT recurring.pause(%(job)s, until => now() + '300 ms')",
    "UPDATE recurring.jobs SET priority = priority + 1 WHERE name = %(job)s",
    "SELECT recurring.cancel(min(run_id)) FROM recurring.runs WHERE job = %(job)s AND finished_at IS NULL",
)


@contextmanager
def server():
    """A server of the test's own, since it will be stopped, with the extension in the database "app"."""
    with Cluster(workload.SERVER) as cluster:
        cluster.psql("CREATE ROLE app LOGIN")
        cluster.psql("CREATE DATABASE app OWNER app")
        cluster.psql("CREATE EXTENSION pg_recurring", "app", "app")
        yield cluster


class Chaos(Agents):
    """Use as a context manager. The agents connect by `dsn`; faults and checks go straight to `cluster`."""

    def __init__(self, folder, dsn, cluster):
        super().__init__(folder, dsn)
        self.cluster = cluster
        self.faults = Counter()
        self._random = random.Random(SEED)
        self._deck = []
        self._thaw_at = {}
        self._team = []
        self._left_open = []

    def __enter__(self):
        print(f"SOAK_SEED={SEED}")
        (self.folder / "toil.py").write_text(workload.MODULE)
        with self.connect() as conn:
            workload.define(conn)
            self._team = [self._recruit() for _ in range(3)]
            self._wait_for_team(conn)
        return self

    def connect(self):
        options = "-c lock_timeout=30s"
        return psycopg.connect(
            self.cluster.dsn("app", "app"), autocommit=True, application_name="test", options=options
        )

    def strike(self, count):
        for _ in range(count):
            self._pass(self._random.uniform(0.1, 0.6))
            self._close_transactions()
            self._deck = self._deck or self._random.sample(DECK, len(DECK))
            fault, choice = self._deck.pop(), self._random.random()
            with self.connect() as conn:
                self._operate(conn)
                getattr(self, f"_{fault}")(conn, choice)
            self.faults[fault] += 1

    def strike_until_hurt(self):
        """Go on until each kind of work has been lost with its lease, and a run has been replaced."""
        for _ in range(200):
            with self.connect() as conn:
                if not (lacking := workload.lacking(conn, workload.DAMAGE)):
                    return
            self.strike(1)
        raise AssertionError(f"nothing has hurt {lacking}")

    def settle(self):
        """Let the last fault's leases run out and the agents finish, then check the records."""
        self._pass(1.5 * workload.LEASE)
        self._close_transactions()
        self._pass(max(self._thaw_at.values(), default=0) - time.monotonic())
        with self.connect() as conn:
            self._resume(conn)
            workload.drain(conn, self.folder)
            print(dict(self.faults), dict(rows(conn, "SELECT outcome, count(*) FROM recurring.attempts GROUP BY 1")))
            workload.check_records(conn)
            self._wait_for_team(conn)
        assert [agent.stop() for agent in self._team] == [0, 0, 0]

    def check_executions(self, *former_primaries):
        logs = [cluster.log for cluster in (self.cluster, *former_primaries)]
        with self.connect() as conn:
            workload.check_executions(conn, self.folder / "beats", *logs)
        lines = [line for log in logs for line in log.read_text().splitlines()]
        assert [line for line in lines if "deadlock detected" in line or "violates" in line] == []

    def _recruit(self):
        return self.spawn(*OPTIONS, handlers=workload.HANDLERS)

    def _wait_for_team(self, conn):
        pids = [agent.pid for agent in self._team]
        wait_for(lambda: value(conn, "SELECT array_agg(pid) @> %s::integer[] FROM recurring.agents", pids))

    def _pass(self, seconds):
        time.sleep(max(0, seconds))
        assert [agent.log for agent in self._team if not agent.alive] == [], "an agent gave up"
        for agent in [agent for agent, instant in self._thaw_at.items() if instant <= time.monotonic()]:
            del self._thaw_at[agent]
            agent.thaw()

    def _operate(self, conn):
        self._resume(conn)
        conn.execute(self._random.choice(OPERATIONS), {"job": self._random.choice(list(workload.JOBS))})

    def _resume(self, conn):
        conn.execute("SELECT recurring.resume(name) FROM recurring.jobs WHERE paused")

    def _victim(self, conn, choice):
        """An agent that is not frozen, and at work if one is."""
        query = "SELECT a.pid FROM recurring.runs r JOIN recurring.agents a USING (agent) WHERE r.state = 'running'"
        busy = {pid for (pid,) in rows(conn, query)}
        awake = [agent for agent in self._team if agent not in self._thaw_at]
        victims = [agent for agent in awake if agent.pid in busy] or awake
        return victims[int(choice * len(victims))]

    def _kill(self, conn, choice):
        victim = self._victim(conn, choice)
        victim.kill()
        self._team[self._team.index(victim)] = self._recruit()

    def _freeze(self, conn, choice):
        """One agent stays awake, to take over."""
        if len(self._thaw_at) == len(self._team) - 1:
            self._pass(min(self._thaw_at.values()) - time.monotonic())
        victim = self._victim(conn, choice)
        victim.freeze()
        self._thaw_at[victim] = time.monotonic() + workload.LEASE * (1.1 + choice)

    def _terminate(self, conn, choice):
        query = "SELECT pid FROM pg_stat_activity WHERE usename = 'app' AND application_name <> 'test'"
        backends = wait_for(lambda: rows(conn, f"{query} ORDER BY random() LIMIT %s", 1 + int(choice * 4)))
        conn.execute("SELECT pg_terminate_backend(unnest(%s::integer[]))", [[pid for (pid,) in backends]])

    def _restart(self, conn, choice):
        self.cluster.stop("immediate")
        self.cluster.start()

    def _open_transaction(self, conn, choice):
        """It cancels the running handlers and changes a job, and stays open until the next fault."""
        left_open = self.connect()
        self._left_open.append((left_open, "COMMIT" if choice < 0.5 else "ROLLBACK"))
        left_open.execute("BEGIN")
        left_open.execute(self._random.choice(OPERATIONS), {"job": self._random.choice(list(workload.JOBS))})
        left_open.execute(
            "SELECT recurring.cancel(run_id) FROM recurring.runs WHERE state = 'running' AND job LIKE '%-once'"
        )
        self._pass(choice * workload.LEASE)

    def _close_transactions(self):
        while self._left_open:
            left_open, ending = self._left_open.pop()
            with left_open:
                left_open.execute(ending)

    def _maintenance(self, conn, choice):
        """Either takes each of our tables' exclusive locks in turn, and moves rows or index entries."""
        tables = rows(conn, "SELECT format('recurring.%I', tablename) FROM pg_tables WHERE schemaname = 'recurring'")
        for (table,) in tables:
            conn.execute(f"VACUUM FULL {table}" if choice < 0.5 else f"REINDEX TABLE {table}")
