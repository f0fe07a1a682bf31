"""The handler of the async burst. It inserts one row on a connection of its worker's pool."""

from __future__ import annotations

from pg_recurring import App, Run

app = App("bench")


@app.handler(concurrency=100)
async def insert(run: Run) -> None:
    await run.async_connection.execute("INSERT INTO hits (job) VALUES (%s)", [run.args])
