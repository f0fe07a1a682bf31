"""What a type checker sees of the two clients."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import Any
from psycopg import AsyncConnection, Connection
from pg_recurring.client import AsyncClient, Client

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
