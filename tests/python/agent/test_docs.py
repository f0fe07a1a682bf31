"""The examples of docs/python.md and docs/backups.md."""

import re

from agents import enqueue
from support import rows
from tools.cluster import PROJECT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)


def test_the_app(agents, db, tmp_path):
    (tmp_path / "myapp").mkdir()
    (tmp_path / "myapp/jobs.py").write_text(blocks("python.md", "python")[0])
    agents.once("--app=myapp.jobs:app")
    db.execute("SELECT recurring.run_now('daily_report')")
    agents.once("--app=myapp.jobs:app")
    assert rows(db, "SELECT DISTINCT state, output FROM recurring.runs WHERE handler = 'remind'") == [
        ("succeeded", "reminding user 42\n")
    ]


def test_restoring_into_staging(agents, db):
    switch_off, choose = blocks("backups.md", "sql")
    db.execute("SELECT recurring.schedule(name, '1 hour', 'SELECT 1') FROM unnest('{refresh-views,mail}'::text[]) name")
    enqueue(db, "SELECT 'a reminder'")
    succeeded = "SELECT job FROM recurring.runs WHERE state = 'succeeded'"
    db.execute(switch_off)
    agents.once()
    assert rows(db, succeeded) == []
    db.execute(choose)
    agents.once()
    assert rows(db, succeeded) == [("refresh-views",)]
