"""What a type checker sees of the two clients, and of tasks."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import Any
from psycopg import AsyncConnection, Connection
from pg_recurring import App, Run
from pg_recurring.client import AsyncClient, Client

app = App("shop")

@app.job("@daily", args={"order": 1})
@app.task(max_attempts=3)
def refund(order: int, note: str = "") -> str: return note

@app.task
async def digest(tenant: int) -> int: return tenant

@app.job("@daily")
def bare() -> None: ...

@app.job("@daily")
def with_run(run: Run) -> None: ...

@app.job("@daily")  # wrong
def with_others(order: int) -> None: ...

async def tasks(conn: Connection[Any]) -> None:
    note: str = refund(1, note="a")
    number: int = refund.using(conn, key="k", priority=1).enqueue(1, note="a") + await digest(1)
    number = await digest.using(conn, missed="all").schedule_async("d", "@daily", tenant=1)
    number = refund(1)  # wrong
    refund.enqueue("1")  # wrong
    refund.using(conn).enqueue(1, nose="a")  # wrong
    refund.using(conn, kye="k")  # wrong
    await digest.enqueue_async()  # wrong
    digest.schedule("d", "@daily", tenant="1")  # wrong

async def main(conn: Connection[Any], other: AsyncConnection[Any]) -> None:
    number: int = Client(conn).schedule("a", "@daily", handler="h", missed="all", max_attempts=3)
    name: str = (await AsyncClient(other).job("a")).name
    Client(conn).schedule("a", max_attemps=3)  # wrong
    await AsyncClient(other).schedule("a", missed="al")  # wrong
    Client(conn).enqueue(handler="h", missed="all")  # wrong
    name = Client(conn).run_now("a")  # wrong
    AsyncClient(other).pause("a")  # wrong
    Client(other)  # wrong
    AsyncClient(conn)  # wrong
"""


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # In the project's folder it shares the cache of make lint.
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    ).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert found == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}, report
