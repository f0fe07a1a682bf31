"""The examples of docs/client.md run."""

import asyncio
import re
from pathlib import Path

import psycopg

from support import rows

PAGE = (Path(__file__).parents[3] / "docs" / "client.md").read_text()


def test_the_examples(db, dsn, capsys):
    db.execute("CREATE TABLE trials (account int)")
    names = {"conn": db}
    exec("".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)), names)
    assert rows(db, "SELECT handler, args FROM recurring.runs") == [("remind", {"account": 42})]
    assert capsys.readouterr().out.startswith("schedule ")
    assert rows(db, "SELECT account FROM trials ORDER BY 1") == [(42,), (43,)]

    async def end_early():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            await names["end_trial_early"](conn, 44)

    asyncio.run(end_early())
    assert rows(db, "SELECT args FROM recurring.runs ORDER BY run_id")[1:] == [({"account": 44},)]
