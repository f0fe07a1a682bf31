"""The handler of the Python burst. Like its peers, it inserts one row on a connection that is kept."""

from __future__ import annotations

from pg_recurring import App, Run

app = App("bench")


@app.handler()
def insert(run: Run) -> None:
    run.connection.execute("INSERT INTO hits (job) VALUES (%s)", [run.args])
