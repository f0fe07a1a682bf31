"""What every measure stands on: the server, its databases, child processes and the run's options."""

from __future__ import annotations

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psycopg
from psycopg.rows import TupleRow

from tools.cluster import PROJECT, SUPERUSER, Cluster, clean_environment

Connection = psycopg.Connection[TupleRow]
T = TypeVar("T")

ROLE = "app"
INSTALLED = "installed"
CRON_DATABASE = "cron"


class Broken(Exception):
    """A contender did not do the work, so its time means nothing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Broken(f"{what}: expected {wanted!r:.200}, found {found!r:.200}")


def value(conn: Connection, query: str, *parameters: object) -> Any:
    return conn.execute(query, parameters or None).fetchall()[0][0]


def wait_until(what: str, reached: Callable[[], object], timeout: float = 60) -> None:
    """Polls seldom, to leave the cores to the contender. No figure depends on when a poll returns."""
    deadline = time.monotonic() + timeout
    while not reached():
        if time.monotonic() > deadline:
            raise Broken(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.2)


def sleep_until(instant: float) -> None:
    time.sleep(max(0, instant - time.time()))


@dataclass(frozen=True)
class Child:
    """A running program."""

    process: subprocess.Popen[bytes]
    output: Callable[[], str]

    def check(self) -> None:
        if self.process.poll():
            raise Broken(f"{self.process.args!r:.200} exited with {self.process.returncode}:\n{self.output()[-2000:]}")

    def wait_until(self, what: str, reached: Callable[[], object], timeout: float = 60) -> None:
        def alive_and_reached() -> object:
            self.check()
            return reached()

        wait_until(what, alive_and_reached, timeout)

    def wait_until_ready(self) -> None:
        self.wait_until("a program to be ready", lambda: "ready" in self.output().splitlines(), timeout=600)


@contextmanager
def child(command: Sequence[object]) -> Iterator[Child]:
    """Runs a program for the length of the block. Its output goes to a file, as a service's would."""
    with tempfile.NamedTemporaryFile("r") as reader, open(reader.name, "ab") as writer:

        def output() -> str:
            reader.seek(0)
            return reader.read()

        words = [str(word) for word in command]
        process = subprocess.Popen(
            words, cwd=PROJECT, env=clean_environment(), stdin=subprocess.DEVNULL, stdout=writer, stderr=writer
        )
        try:
            yield Child(process, output)
        finally:
            process.terminate()
            try:
                process.wait(40)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@dataclass
class Bench:
    cluster: Cluster
    scale: float
    repeats: int
    with_peers: bool
    _kept: dict[object, Any] = field(default_factory=dict)

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Something that several measures share."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def dsn(self, database: str) -> str:
        return self.cluster.dsn(database, ROLE)

    def connect(self, database: str, role: str = ROLE) -> Connection:
        return psycopg.connect(self.cluster.dsn(database, role), autocommit=True)

    def administer(self, database: str, *statements: str) -> None:
        with self.connect(database, SUPERUSER) as admin:
            for statement in statements:
                admin.execute(statement)

    @contextmanager
    def database(self, template: str = INSTALLED) -> Iterator[str]:
        with self.cluster.database(ROLE, template) as name:
            yield name

    def lasting_database(self, name: str) -> str:
        self.administer("postgres", f"CREATE DATABASE {name} OWNER {ROLE} TEMPLATE {INSTALLED}")
        return name

    def settle(self, database: str) -> None:
        """Does now what the server would otherwise do in the background, in the middle of a measure."""
        self.administer(database, "VACUUM ANALYZE", "CHECKPOINT")


@contextmanager
def private_server(settings: Mapping[str, str]) -> Iterator[Cluster]:
    for_pg_cron = {
        "shared_preload_libraries": "pg_cron",
        "cron.database_name": CRON_DATABASE,
        "cron.max_running_jobs": "32",
        "max_worker_processes": "40",  # so that it may run as many jobs at once in background workers
    }
    cluster = Cluster({**for_pg_cron, **settings})
    cluster.settings["cron.host"] = cluster.host
    with cluster:
        install(cluster)
        cluster.psql(f"CREATE DATABASE {CRON_DATABASE} OWNER {ROLE}")
        cluster.psql(f"CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO {ROLE}", CRON_DATABASE)
        restart(cluster)  # pg_cron's launcher found no database the first time
        yield cluster


def install(cluster: Cluster) -> None:
    """The role that is measured was let in. Row-level security would not apply to the installer."""
    cluster.psql(f"CREATE ROLE {ROLE} LOGIN; CREATE ROLE installer LOGIN")
    cluster.psql(f"CREATE DATABASE {INSTALLED} OWNER {ROLE}")
    cluster.psql(f"GRANT CREATE ON DATABASE {INSTALLED} TO installer")
    cluster.psql("CREATE EXTENSION pg_recurring", INSTALLED, "installer")
    cluster.psql(f"SELECT recurring.grant_access('{ROLE}')", INSTALLED, "installer")


def restart(cluster: Cluster) -> None:
    cluster.stop()
    cluster.start()
