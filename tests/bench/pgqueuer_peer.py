"""pgqueuer on asyncpg and uvloop, as a program: DSN JOBS DUE.

It gets its best case. The jobs are in its queue already, so it evaluates no schedule, and it is woken at the due
instant, which it would otherwise oversleep.
"""

from __future__ import annotations

import asyncio
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager
from psycopg.conninfo import conninfo_to_dict


async def main(dsn: str, jobs: int, due: int) -> None:
    given = conninfo_to_dict(dsn)
    target = {"host": given["host"], "port": given["port"], "user": given["user"], "database": given["dbname"]}
    pool = await asyncpg.create_pool(**target)
    queries = Queries(AsyncpgDriver(await asyncpg.connect(**target)))
    await queries.install()
    await queries.enqueue(["insert"] * jobs, [b"%d" % job for job in range(1, jobs + 1)], [0] * jobs)
    await pool.execute("UPDATE pgqueuer SET execute_after = to_timestamp($1)", due)
    manager = QueueManager(queries)

    @manager.entrypoint("insert")
    async def insert(job: Job) -> None:
        await pool.execute("INSERT INTO hits (job) VALUES ($1)", int(job.payload or b""))

    async def wake_when_due() -> None:
        await asyncio.sleep(due - time.time() + 0.002)  # uvloop's timers can be a millisecond early
        await pool.execute("UPDATE pgqueuer SET priority = priority WHERE id = 1")  # its trigger notifies the worker

    print("ready", flush=True)
    await asyncio.gather(manager.run(), wake_when_due())


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
