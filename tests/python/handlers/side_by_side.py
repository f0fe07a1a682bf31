"""The async handlers that test_sharing.py runs in shared workers."""

import asyncio
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from psycopg import sql
from psycopg.rows import dict_row

from pg_recurring import AsyncClient, Fail

tenant = ContextVar("tenant", default=None)
waiting = []
logging.basicConfig(format="%(message)s", level=logging.INFO)


def arrive(run):
    with open(os.environ["FOLDER"] + "/pids", "a") as pids:
        print(os.getpid(), file=pids)


async def gate(name="go"):
    while not Path(os.environ["FOLDER"], name).exists():
        await asyncio.sleep(0.01)


async def work(run):
    """`args` names one of the functions below."""
    return await globals()[run.args](run)


async def waits(run):
    inherited = tenant.get()
    tenant.set(run.run_id)
    print("printed", run.run_id)
    arrive(run)
    await gate()
    logging.getLogger(__name__).info("logged %s", run.run_id)
    await asyncio.to_thread(sys.stderr.buffer.write, f"thread é {run.run_id}\n".encode())
    return [os.getpid(), inherited, tenant.get()]


async def quick(run):
    return os.getpid()


async def sleeps(run):
    async def child():
        try:
            await asyncio.sleep(600)
        finally:
            print("child ended")

    task = asyncio.create_task(child())  # noqa: F841, RUF006
    try:
        arrive(run)
        await asyncio.sleep(600)
    finally:
        print("finally")


async def sleeps_in_database(run):
    await run.async_connection.execute("SELECT pg_sleep(600)")


async def stubborn(run):
    arrive(run)
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(600)


async def in_a_thread(run):
    arrive(run)
    await asyncio.to_thread(time.sleep, 600)


async def in_a_process(run):
    child = subprocess.Popen(["sleep", "600"])
    Path(os.environ["FOLDER"], "child").write_text(f"{child.pid}\n")
    arrive(run)
    await asyncio.sleep(600)


async def leaves_thread(run):
    threading.Thread(target=time.sleep, args=[600], name="left").start()
    return os.getpid()


async def crashes(run):
    os.abort()


async def cancels_the_workers_task(run):
    await run.async_connection.execute("SELECT")
    asyncio.current_task().cancel()


async def exits(run):
    sys.exit(3)


async def session(run):
    conn = run.async_connection
    async with conn.cursor(row_factory=dict_row) as cursor:
        await cursor.execute("SELECT pg_backend_pid() AS pid, current_setting('work_mem') AS before")
        found = await cursor.fetchone()
    await conn.execute("SET work_mem = '77MB'")
    await asyncio.sleep(0.01)
    return found | {"run_id": await AsyncClient(conn).run_id(), "last": run.last_result, "up": run.upstream_results}


async def looks_up(run):
    return run.upstream_results


async def writes(run):
    conn = run.async_connection
    with suppress(ZeroDivisionError):
        async with conn.transaction():
            await conn.execute("INSERT INTO effects (what) VALUES ('savepoint')")
            raise ZeroDivisionError
    await conn.execute("INSERT INTO effects (what) VALUES (recurring.run_id())")
    if run.run_id % 3 == 0:
        raise Fail("undone")
    return run.run_id


async def writes_and_swallows_the_timeout(run):
    await run.async_connection.execute("INSERT INTO effects (what) VALUES ('late')")
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(600)


async def uses_the_blocking_connection(run):
    run.connection.execute("SELECT")


async def exits_in_a_task(run):
    await asyncio.create_task(exits(run))


async def holds_a_connection(run):
    await run.async_connection.execute("SELECT")
    await waits(run)


async def prints_in_threads(run):
    await asyncio.get_running_loop().run_in_executor(None, print, "executor", run.run_id)
    thread = threading.Thread(target=print, args=["thread", run.run_id])
    thread.start()
    thread.join()


async def prints_much(run):
    sys.stdout.write("x" * 40_000_000 + "end")


def arrives_and_sleeps():
    Path(os.environ["FOLDER"], "child").write_text(f"{os.getpid()}\n")
    time.sleep(600)


async def in_multiprocessing(run):
    multiprocessing.Process(target=arrives_and_sleeps).start()
    await gate("child")
    await sleeps(run)


async def in_a_process_pool(run):
    call = asyncio.get_running_loop().run_in_executor(ProcessPoolExecutor(1), arrives_and_sleeps)
    await gate("child")
    arrive(run)
    await call


async def changes_the_process(run):
    found = [os.getpid(), subprocess.getstatusoutput("echo $LEFT; false")]
    os.putenv("LEFT", "over")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    return found


async def closes_its_output(run):
    os.close(1)
    return os.getpid()


async def quotes(run):
    return sql.SQL("{} = {}").format(sql.Identifier("a b"), "it's").as_string(run.async_connection)


async def asks_for_the_backend(run):
    return run.async_connection.info.backend_pid


async def ends_with_two_others(run):
    waiting.append(released := asyncio.Event())
    if len(waiting) == 3:
        for _ in range(3):
            waiting.pop().set()
    await released.wait()


async def in_a_killed_shells_process(run):
    shell = await asyncio.create_subprocess_shell("sleep 600 & echo $! > $FOLDER/child; wait")
    await gate("child")
    try:
        await sleeps(run)
    finally:
        shell.kill()


async def runs_programs(run):
    await (await asyncio.create_subprocess_shell(f"sleep 0.0{run.run_id % 10} &")).wait()
    await asyncio.to_thread(subprocess.run, ["sleep", "0.05"])
    return os.getpid()


async def blocks(run):
    time.sleep(0.3)


async def pauses_and_blocks(run):
    with run.connect() as conn:
        conn.execute("SELECT recurring.pause_all()")
    await blocks(run)


async def keeps_blocking(run):
    arrive(run)
    while True:
        await blocks(run)
        await asyncio.sleep(0)
