"""Running the converters as a user does, and putting what they print to work."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from pg_recurring.cli import cli
from pg_recurring.config import apply_configs, load_configs
from pg_recurring.config.defaults import DEFAULT_ZONE


@dataclass
class Converted:
    exit_code: int
    errors: str
    path: Path

    @property
    def config(self):
        """The output, read back by the loader that `apply` and the agent use."""
        assert self.exit_code == 0, self.errors
        return load_configs([self.path], {})[0]

    @property
    def jobs(self):
        """With the file's default zone as each job's own."""
        return {
            name: {"time_zone" if key == DEFAULT_ZONE else key: value for key, value in job.items()}
            for name, job in self.config.jobs.items()
        }

    @property
    def job(self):
        (only,) = self.jobs.values()
        return only

    def apply(self, conn):
        return dict(apply_configs(conn, [self.config])[0])

    def refused(self, *phrases):
        return self.exit_code != 0 and not self.path.read_bytes() and all(text in self.errors for text in phrases)


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
        output = tmp_path / f"converted-{len(list(tmp_path.glob('converted-*')))}.yml"
        output.write_bytes(result.stdout_bytes)
        return Converted(result.exit_code, result.stderr, output)

    return run


@pytest.fixture
def convert(command, tmp_path):
    """Convert a text, in UTC unless zone says otherwise."""

    def run(text, *options, name="schedule.yml", zone="UTC"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return command("convert", path, *options, *(("--time-zone", zone) if zone else ()))

    return run


@pytest.fixture
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture
def run_each_job(db, dsn):
    """Apply a converted file paused, and let a real agent run each job once. Gives the runs' (state, output)."""

    def run(converted, environ=None):
        converted.apply(db)
        db.execute("SELECT recurring.run_now(name) FROM recurring.jobs")
        agent = [sys.executable, "-m", "pg_recurring", "agent", "--once", "--dsn", dsn, "--config", converted.path]
        subprocess.run(agent, env=environ, check=True, timeout=120)
        return db.execute("SELECT state, output FROM recurring.runs ORDER BY run_id").fetchall()

    return run
