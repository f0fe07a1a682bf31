"""Real agent processes, and the things that stand between them and their server.

def test_something(agents, db):                 # `from agents import agents` in the folder's conftest.py
    agent = agents.start("--lease=2s", handlers={"hello": shell("echo hello")})
    run_id = enqueue(db, handler="hello")
    assert finished(db, run_id).output == "hello\\n"
"""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

from support import value, wait_for


class Agent:
    """One `pg-recurring agent` process. Its standard error goes to a file."""

    def __init__(self, options, log_path, env=None, cwd=None, open_files=None):
        self.log_path = log_path
        limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
        with open(log_path, "wb") as log:
            self.process = subprocess.Popen(
                [*limit, sys.executable, "-m", "pg_recurring", "agent", *map(str, options)],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | (env or {}),
                cwd=cwd,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def wait_for_log(self, text, times=1):
        wait_for(lambda: not self.alive or self.log.count(text) >= times)
        assert self.log.count(text) >= times, self.log

    def signal(self, number):
        self.process.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def wait(self):
        """The exit code."""
        return self.process.wait(60)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def keeper(self):
        """Its keeper as a psutil.Process, or None."""
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if any(word.endswith("keeper_process.py") for word in child.cmdline()):
                    return child
        return None

    def resident_megabytes(self, *, peak=False):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) / 1024


class Agents:
    """Starts agents, and at the end kills those that are left. A traceback in an agent's log fails the test."""

    def __init__(self, folder, dsn):
        self.folder = folder
        self.dsn = dsn
        self.started = []
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self.started:
            agent.kill()
            print(f"--- agent {agent.pid}\n{agent.log[-4000:]}")
        assert not [agent.pid for agent in self.started if "Traceback" in agent.log]

    def spawn(self, *options, dsn=None, handlers=None, env=None, open_files=None):
        """Does not wait. It runs in `folder`; `handlers` become a --config file."""
        number = next(self._numbers)
        options = ["--dsn", dsn or self.dsn, *options]
        if handlers:
            file = self.folder / f"agent{number}.json"
            file.write_text(json.dumps({"handlers": handlers}))
            options += ["--config", file]
        self.started.append(Agent(options, self.folder / f"agent{number}.log", env, self.folder, open_files))
        return self.started[-1]

    def start(self, *options, **settings):
        """Returns once it is connected."""
        agent = self.spawn(*options, **settings)
        agent.wait_for_log("connected to")
        return agent

    def once(self, *options, **settings):
        """Returns once an agent with --once has done its work."""
        agent = self.spawn("--once", *options, **settings)
        assert agent.wait() == 0, agent.log
        return agent


@pytest.fixture
def agents(tmp_path, dsn):
    with Agents(tmp_path, dsn) as agents:
        yield agents


def shell(script, **settings):
    """A handler for `handlers=`."""
    return {"command": ["sh", "-c", script], **settings}


def enqueue(db, sql=None, **arguments):
    """recurring.enqueue with these named arguments: the run's id."""
    arguments = {"sql": sql, **arguments}
    if "args" in arguments:
        arguments["args"] = Jsonb(arguments["args"])
    named = ", ".join(f"{name} => %s" for name in arguments)
    return value(db, f"SELECT recurring.enqueue({named})", *arguments.values())


def run_row(db, run_id):
    return (
        db.cursor(row_factory=namedtuple_row)
        .execute("SELECT * FROM recurring.runs WHERE run_id = %s", [run_id])
        .fetchone()
    )


def finished(db, run_id):
    """Waits for the run's end: its row of recurring.runs."""
    return wait_for(lambda: (row := run_row(db, run_id)).finished_at and row)


def outcomes(db, run_id):
    return value(db, "SELECT array_agg(outcome ORDER BY attempt) FROM recurring.attempts WHERE run_id = %s", run_id)


def sleeping_backend(db):
    """Waits until some backend of this database is in pg_sleep: its process id."""
    query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    return wait_for(lambda: value(db, query))


def pids_in(path, count=1):
    """Waits until a handler has written that many process ids to the file."""
    wait_for(lambda: path.exists() and path.read_text().endswith("\n") and len(path.read_text().split()) >= count)
    return [int(word) for word in path.read_text().split()]


def gone(*pids):
    """None of these processes runs any more. One that only waits to be reaped is gone."""
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


class PgBouncer:
    """Debian's pgbouncer in transaction mode, in front of a cluster, on a Unix socket. Use as a context manager."""

    def __init__(self, cluster, pool_size=10, users=("app",), ignored=""):
        self._settings = f"""
            [databases]
            * = host={cluster.host} port={cluster.port}
            [pgbouncer]
            pool_mode = transaction
            default_pool_size = {pool_size}
            server_login_retry = 0.1
            listen_port = 6432
            unix_socket_dir = {{folder}}
            ignore_startup_parameters = {ignored}
            auth_type = trust
            auth_file = {{folder}}/users
        """
        self._users = users

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pgbouncer."))
        (self.folder / "users").write_text("".join(f'"{user}" ""\n' for user in self._users))
        settings = self.folder / "pgbouncer.ini"
        settings.write_text("\n".join(map(str.strip, self._settings.format(folder=self.folder).splitlines())))
        account = "nobody" if os.geteuid() == 0 else None
        if account:
            shutil.chown(self.folder, account)
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen([program, settings], stderr=log, user=account, env={})
        wait_for(lambda: self.process.poll() is not None or (self.folder / ".s.PGSQL.6432").exists())
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def dsn(self, dbname, user="app"):
        return f"host={self.folder} port=6432 dbname={dbname} user={user}"

    def connect(self, dbname, user="app"):
        return psycopg.connect(self.dsn(dbname, user), autocommit=True, prepare_threshold=None)


class Proxy:
    """A network that can misbehave, in front of a cluster, on a Unix socket. Use as a context manager."""

    def __init__(self, cluster):
        self._server = f"{cluster.host}/.s.PGSQL.{cluster.port}"
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._losses = []
        self.lost = threading.Event()
        """Set when one of the losses below has struck."""

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="proxy.")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self.folder}/.s.PGSQL.5432")
        self._listener.listen(64)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(self._listener)
        self.cut()
        self.resume()
        shutil.rmtree(self.folder)

    def dsn(self, dsn):
        """That connection string, through the proxy."""
        return make_conninfo(dsn, host=self.folder, port=5432)

    def hang(self):
        """Nothing gets through in either direction, and nothing is closed."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut(self):
        """Break every open connection."""
        while self._sockets:
            self._close(self._sockets.pop())

    def lose_reply(self, request):
        """The next request that contains these bytes is carried out, and its connection breaks instead of an answer."""
        self._losses.append((request, "reply"))

    def lose_request(self, request):
        """The next request that contains these bytes breaks its connection, and never arrives."""
        self._losses.append((request, "request"))

    def lose_client(self, request):
        """As `lose_request`, but only the client sees the break. The server goes on waiting for it."""
        self._losses.append((request, "client"))

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket(socket.AF_UNIX)
                self._sockets += [client, server]
                if server.connect_ex(self._server):
                    self._close(client, server)
                    continue
                doomed = threading.Event()
                threading.Thread(target=self._requests, args=(client, server, doomed), daemon=True).start()
                threading.Thread(target=self._replies, args=(client, server, doomed), daemon=True).start()

    def _requests(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(65536):
                self._flowing.wait()
                if self._losses and self._losses[0][0] in data:
                    if (loss := self._losses.pop(0)[1]) != "reply":
                        self.lost.set()
                        self._close(client, *([server] if loss == "request" else []))
                        return
                    doomed.set()
                server.sendall(data)
        self._flowing.wait()
        self._close(client, server)

    def _replies(self, client, server, doomed):
        with suppress(OSError):
            while data := server.recv(65536):
                self._flowing.wait()
                if not doomed.is_set():
                    client.sendall(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # ready for the next query, so it has committed
                    self.lost.set()
                    break
        self._flowing.wait()
        self._close(client, server)

    @staticmethod
    def _close(*sockets):
        for end in sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
