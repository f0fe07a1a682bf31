"""The examples of the pages on Python jobs and handlers."""

import re
import subprocess
import sys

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
    app, _, transactional, own_session, *_ = blocks("python.md")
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
