"""procrastinate with an async task and eight at a time, as a program: DSN JOBS DUE.

As with pgqueuer, the jobs are in its queue already, so it evaluates no schedule, and it is woken at the due instant.
"""

from __future__ import annotations

import asyncio
import sys
import time

from procrastinate import App, PsycopgConnector
from psycopg_pool import AsyncConnectionPool

CONCURRENCY = 8


async def main(dsn: str, jobs: int, due: int) -> None:
    app = App(connector=PsycopgConnector(conninfo=dsn, min_size=CONCURRENCY))
    pool = AsyncConnectionPool(dsn, min_size=CONCURRENCY, kwargs={"autocommit": True}, open=False)

    @app.task(name="insert")
    async def insert(job: int) -> None:
        async with pool.connection() as conn:
            await conn.execute("INSERT INTO hits (job) VALUES (%s)", [job])

    async def wake_when_due() -> None:
        await asyncio.sleep(due - time.time() + 0.002)
        async with pool.connection() as conn:
            await conn.execute("""NOTIFY procrastinate_any_queue_v1, '{"type": "job_inserted", "job_id": 1}'""")

    async with app.open_async(), pool:
        await app.schema_manager.apply_schema_async()
        await insert.batch_defer_async(*({"job": job} for job in range(1, jobs + 1)))
        async with pool.connection() as conn:
            await conn.execute("UPDATE procrastinate_jobs SET scheduled_at = to_timestamp(%s)", [due])
        print("ready", flush=True)
        waking = asyncio.create_task(wake_when_due())
        await app.run_worker_async(concurrency=CONCURRENCY)
        waking.cancel()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
