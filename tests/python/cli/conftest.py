import json
import os
import textwrap

import pytest
from click.testing import CliRunner

from pg_recurring.cli import cli as root


class Commands:
    """Calls the command line in this process. An exception that would be a traceback fails the test."""

    def __call__(self, *words, code=0, input=None):
        result = CliRunner().invoke(
            root, list(map(str, words)), input, catch_exceptions=False, prog_name="pg-recurring"
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, code=0):
        return json.loads(self(*words, "--json", code=code).stdout)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """The command line in an empty folder, where libpq finds no server."""
    for variable in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PGHOST", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Commands()


@pytest.fixture
def cli(offline, dsn, monkeypatch):
    monkeypatch.setenv("PG_RECURRING_DSN", dsn)
    return offline


@pytest.fixture
def write(tmp_path):
    def write(text, name="recurring.yml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write


@pytest.fixture
def set_clock(db, monkeypatch):
    """Sets the database's clock for `db` and for each later connection."""
    db.execute("SELECT recurring.configure('test_clock', 'on')")

    def set_clock(instant):
        db.execute("SELECT set_config('recurring.now', %s, false)", (instant,))
        monkeypatch.setenv("PGOPTIONS", f"-c recurring.now={instant}")

    return set_clock
