"""The async burst's handler with a pool of its own: the same statement, driver and pool size as pgqueuer's."""

from __future__ import annotations

import asyncio
import json
import os
from functools import cache

import asyncpg

from pg_recurring import App, Run

app = App("bench")


@cache
def pool() -> asyncio.Future[asyncpg.Pool]:
    return asyncio.ensure_future(asyncpg.create_pool(**json.loads(os.environ["BENCH_DATABASE"])))


@app.handler(concurrency=100)
async def insert(run: Run) -> None:
    await (await asyncio.shield(pool())).execute("INSERT INTO hits (job) VALUES ($1)", run.args)
