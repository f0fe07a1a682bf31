"""The handlers that the tests of this folder run, in real workers."""

import asyncio
import io
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta

from pg_recurring import Client, Fail, Interrupted, Retry

kept = []
tenant = ContextVar("tenant", default=None)


def pid(run):
    return os.getpid()


def state(run):
    print("run", run.run_id)
    variables = {name: os.environ.get(name) for name in ("RECURRING_RUN_ID", "SECRET", "LEFT")}
    variables |= {"tenant": tenant.get(), "alarm": signal.alarm(0), "umask_left": os.umask(0o022) == 0o777}
    return {"pid": os.getpid(), "cwd": os.getcwd(), "closed": [conn.closed for conn in kept], **variables}


def untidy(run):
    print("untidy", end="")
    os.environ["LEFT"] = "behind"
    tenant.set("north")
    os.chdir("/")
    os.umask(0o777)
    signal.alarm(600)
    sys.stdout = io.StringIO()
    kept.append(run.connect())
    return os.getpid()


def crash(run):
    os.kill(os.getpid(), signal.SIGKILL)


def exits(run):
    sys.exit(run.args)


def waits_for_file(run):
    with open(run.args + ".pids", "a") as pids:
        print(os.getpid(), file=pids)
    while not os.path.exists(run.args):
        time.sleep(0.01)
    return os.getpid()


def leaves_process(run):
    os.system(f"sleep 600 > /dev/null 2>&1 & echo $! > {run.args}")
    return os.getpid()


def leaves_daemon(run):
    threading.Thread(target=chatter, name="chatter", daemon=True).start()
    return os.getpid()


def chatter():
    while True:
        time.sleep(0.001)
        print("chatter")


def leaves_thread(run):
    threading.Timer(0.1, print, ["late"]).start()
    return os.getpid()


def opens_pool(run):
    from psycopg_pool import ConnectionPool

    kept.append(ConnectionPool(run.args, min_size=1, open=True))
    return os.getpid()


def uses_processes(run):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(asks_for_run_id, [run])


def asks_for_run_id(run):
    with run.connect() as conn:
        return Client(conn).run_id()


async def event_loop(run):
    async def forever():
        try:
            await asyncio.sleep(600)
        finally:
            print("task ended")

    kept.append(asyncio.get_running_loop())
    task = asyncio.create_task(forever())
    kept[-1].call_later(0.05 if len(kept) == 1 else 600, print, "late timer")
    await asyncio.sleep(0 if len(kept) == 1 else 0.1)
    return [os.getpid(), len(kept), kept[0] is kept[-1], task.done()]


def sleeps(run):
    try:
        print(os.getpid())
        time.sleep(600)
    except Exception:
        print("swallowed")
    except Interrupted as interruption:
        print(interruption.reason)
        raise
    finally:
        print("finally")


async def sleeps_async(run):
    try:
        print(os.getpid())
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        print("finally")


async def blocks_async(run):
    sleeps(run)


def sleeps_in_database(run):
    run.connection.execute("SELECT pg_sleep(600)")


def handles_sigterm(run):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("own handler")))
    write(run)
    time.sleep(600)


def returns(run):
    return {
        "object": object(),
        "nan": float("nan"),
        "nul": "a\0b",
        "surrogate": "\ud800",
        "huge": "x" * (1 << 20),
        "long_in_jsonb": [1e300] * 5000,
        "escape": "\\u0000",
        "plain": {"é": [1, 2.5, None, True], "quote": "it's \\"},
    }[run.args]


def raises(run):
    raise ValueError("first line\nsee https://example.org/errors")


async def raises_group(run):
    async def broken():
        raise KeyError("region")

    async with asyncio.TaskGroup() as group:
        group.create_task(broken())


def retries(run):
    raise Retry(after=timedelta(hours=2))


def fails(run):
    raise Fail("no such account")


def hooks(run):
    sys.excepthook = lambda kind, error, frames: print("hook saw", kind.__name__)


def logs(run):
    logging.getLogger("shop").debug("hidden")
    logging.getLogger("shop").info("sent %d mails", 3)


def configures_logging(run):
    logging.basicConfig(format="own %(message)s")
    logs(run)


def counts(run):
    count = (run.last_result or {"count": 0})["count"] + 1
    return {"count": count, "previous": str(run.previous_scheduled_for), "succeeded": str(run.last_succeeded_for)}


def upstream(run):
    return run.upstream_results


def spoils_session(run):
    from psycopg.rows import dict_row

    with run.connection as conn:
        conn.execute("SET work_mem = '77MB'; CREATE TEMP TABLE scratch (); SELECT pg_advisory_lock(1); LISTEN news")
        conn.execute("PREPARE mine AS SELECT 1")
        conn.row_factory = dict_row
        return conn.execute("SELECT pg_backend_pid() AS pid").fetchone()["pid"]


def session(run):
    query = """
        SELECT pg_backend_pid(), recurring.run_id(), current_setting('work_mem'), to_regclass('scratch')::text,
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
               + (SELECT count(*) FROM pg_listening_channels()) + (SELECT count(*) FROM pg_prepared_statements)"""
    return run.connection.execute(query).fetchone()


def roles(run):
    with run.connect() as conn:
        return [each.execute("SELECT current_user::text").fetchone()[0] for each in (conn, run.connection)]


def write(run, what=None):
    run.connection.execute("INSERT INTO effects (what) VALUES (%s)", [what or run.handler])


def writes(run):
    write(run)
    print("written")
    return "done"


async def writes_async(run):
    await run.async_connection.execute("INSERT INTO effects (what) VALUES (recurring.args() #>> '{}')")
    if run.args == "undone":
        raise Fail("undone")


def writes_and_raises(run):
    write(run)
    raise KeyError("region")


def writes_and_commits(run):
    write(run)
    run.connection.commit()


def writes_and_sends_commit(run):
    write(run)
    run.connection.execute("COMMIT")
    raise KeyError("region")


def writes_and_hides_an_error(run):
    write(run)
    with suppress(Exception):
        run.connection.execute("SELECT 1/0")


def writes_around_a_savepoint(run):
    with suppress(Exception), run.connection.transaction():
        write(run, "rolled back")
        run.connection.execute("SELECT 1/0")
    write(run)


def writes_and_exits(run):
    write(run)
    os._exit(0)


def writes_and_ignores_the_timeout(run):
    write(run)
    with suppress(Interrupted):
        time.sleep(600)


def leaves_transaction_open(run):
    run.connection.execute("BEGIN")
    write(run)


def prints_around_a_wait(run):
    print("before")
    waits_for_file(run)
    print("after")


def wraps_stdout(run):
    """The wrapper closes the real stream when it is dropped."""
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="ascii")
    print("wrapped")


def forks(run):
    if not (child := os.fork()):
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def spoils_process(run):
    {
        "close": lambda: os.close(1),
        "dup2": lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
        "putenv": lambda: os.putenv("LEFT", "behind"),
        "unsetenv": lambda: os.unsetenv("KEPT"),
        "sigchld": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        "mask": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        "nice": lambda: os.nice(1),
    }[run.args]()


def inspects_process(run):
    print("printed")
    status = subprocess.run(["sh", "-c", 'echo "[$LEFT] [$KEPT]"; false']).returncode
    return [status, os.nice(0), list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]


def leaves_endless_thread(run):
    threading.Thread(target=time.sleep, args=[600]).start()
    return os.getpid()


def leaks(run):
    kept.append(b"x" * 40_000_000)
    return os.getpid()


def runs_a_program(run):
    subprocess.run(["sh", "-c", f"echo $$ >> {run.args}.pids; exec sleep 600"], check=True)


def writes_and_waits(run):
    write(run)
    waits_for_file(run)


def chooses_isolation(run):
    run.connection.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    return run.connection.execute("SHOW transaction_isolation").fetchone()[0]
