"""The examples of the pages on Python jobs and handlers."""

import re
import runpy
import subprocess
import sys
from decimal import Decimal
from uuid import UUID

from agents import finished
from pg_recurring.config import load_configs
from support import rows, value
from tools.cluster import PROJECT

CONFTEST = """
import psycopg, pytest

@pytest.fixture
def conn():
    with psycopg.connect({dsn!r}) as conn:
        yield conn
"""
SESSION = """
import psycopg
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker
from pg_recurring import Client

Session = sessionmaker(create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect({dsn!r})))
"""


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)


def test_exactly_once(agents, db, dsn, tmp_path):
    app, transactional, own_session, *_ = blocks("python.md")
    (tmp_path / "jobs.py").write_text(app + SESSION.format(dsn=dsn) + transactional + own_session)
    db.execute("CREATE TABLE accounts AS SELECT 105.0 AS balance")
    agents.start("--app=jobs:app")
    for job in ("charge_fees", "pay_interest"):
        assert finished(db, value(db, "SELECT recurring.run_now(%s)", job)).state == "succeeded"
    assert rows(db, "SELECT balance::integer FROM accounts") == [(101,)]


def test_testing(dsn, tmp_path):
    (tmp_path / "myapp").mkdir()
    (tmp_path / "myapp/jobs.py").write_text(blocks("python.md")[0])
    (tmp_path / "conftest.py").write_text(CONFTEST.format(dsn=dsn))
    (tmp_path / "test_page.py").write_text("\n".join(blocks("testing.md")))
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_the_file_of_handlers(tmp_path):
    (tmp_path / "recurring.yml").write_text(blocks("handlers.md", "yaml")[0])
    [config] = load_configs([tmp_path / "recurring.yml"], {})
    assert list(config.handlers) == ["dump", "report"]


def test_tasks(agents, db, tmp_path):
    declared, calls, *_ = blocks("tasks.md")
    (tmp_path / "tasks.py").write_text(declared)
    names = {"conn": db, "order": UUID(int=1), "amount": Decimal("1.50"), "when": None}
    exec(calls, runpy.run_path(tmp_path / "tasks.py") | names)
    db.execute(blocks("tasks.md", "sql")[0])
    agents.start("--app=tasks:app")
    db.execute("SELECT recurring.run_now('digest-42')")
    first, second, digest = (
        finished(db, run_id) for (run_id,) in rows(db, "SELECT run_id FROM recurring.runs ORDER BY 1")
    )
    assert first.output == f"refunding 1.50 of {UUID(int=1)}\n"
    assert second.output.startswith("refunding 9.5 of ")
    assert value(db, "SELECT result FROM recurring.runs WHERE run_id = %s", digest.run_id).startswith("42 on ")
