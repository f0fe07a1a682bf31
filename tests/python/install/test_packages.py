"""The wheel, built from the source archive, and a git URL, each installed far from the checkout, do real work."""

import functools
import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import pytest

import tutorial
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tools.cluster import PROJECT, run

JOBS = """
    CREATE TABLE effects (run_id bigint, scheduled_for timestamptz);
    CREATE PROCEDURE record_and_commit() LANGUAGE plpgsql AS
        'BEGIN INSERT INTO effects VALUES (recurring.run_id(), recurring.scheduled_for()); COMMIT; END';
    SELECT recurring.schedule(name, schedule, sql, handler, missed => 'all', max_runs => 3)
    FROM (VALUES ('INSERT INTO effects VALUES (recurring.run_id(), recurring.scheduled_for())')) AS _ (record),
    LATERAL (VALUES
        ('cron', '* * * * * *', record, NULL),
        ('window', '{"repeat": {"every": "PT1S"}}', record, NULL),
        ('interval', '1 second', record, NULL),
        ('once', NULL, record, NULL),
        ('call', '1 second', 'CALL record_and_commit()', NULL),
        ('vacuum', '1 second', 'VACUUM effects', NULL),
        ('command', '1 second', NULL, 'command'),
        ('python', '1 second', NULL, 'python'),
        ('failing', '1 second', 'SELECT 1 / 0', NULL)
    ) AS jobs (name, schedule, sql, handler)
"""
HANDLERS = {
    "command": {"command": ["sh", "-c", "echo $RECURRING_RUN_ID >> effects"]},
    "python": {"python": "tasks:record"},
}
TASKS = """
def record(run):
    with open("effects", "a") as effects:
        effects.write(f"{run.run_id}\\n")
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What pip is given. The wheel is built from the source archive, and the repository holds the files as they are."""
    folder = tmp_path_factory.mktemp("packages")
    repository = folder / "repository"
    ignored = [pattern.strip("/") for pattern in (PROJECT / ".gitignore").read_text().split()]
    shutil.copytree(PROJECT, repository, ignore=shutil.ignore_patterns(".git", *ignored))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message=Test"]:
        run(*git, *command)
    run(sys.executable, "-m", "build", f"--outdir={folder}", repository)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{repository.as_uri()}"}


def test_the_wheel_holds_the_whole_package_and_the_same_sql(sources, tmp_path):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        wheel.extractall(tmp_path)
    package = PROJECT / "python"
    files = [path.relative_to(package) for path in package.rglob("*") if "__pycache__" not in path.parts]
    assert [file for file in files if not (tmp_path / file).exists()] == []
    packaged = Scripts(tmp_path / "pg_recurring/install/extension")
    assert packaged.everything() == Scripts().everything()
    assert packaged.upgrade("0.1.0") == Scripts().upgrade("0.1.0")


@pytest.fixture(scope="module")
def installed(sources, tmp_path_factory):
    """Call it for the folder of programs in an environment that has only that source."""

    @functools.cache
    def installed(source):
        venv = tmp_path_factory.mktemp(source)
        run(sys.executable, "-m", "venv", "--without-pip", venv)
        run(sys.executable, "-m", "pip", f"--python={venv}", "install", "--no-compile", sources[source])
        return venv / "bin"

    return installed


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial(installed, source, server, managed, tmp_path):
    tutorial.follow(server if source == "git" else managed, installed(source), tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_two_agents_run_each_form_of_job_once(installed, source, empty, server, managed, tmp_path):
    program = installed(source) / "pg-recurring"
    assert "install" in run(program, "--help")  # It imports every command, here without the extra "web".
    db = empty(server if source == "git" else managed)
    conn = db.connect()
    run(program, "install", "--dsn", db.dsn())
    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / "recurring.yml").write_text(json.dumps({"handlers": HANDLERS}))

    with ExitStack() as stack:
        for _ in range(2):
            command = [program, "agent", "--dsn", db.dsn(), "--config", "recurring.yml"]
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path)).terminate)
        wait_for(lambda: value(conn, "SELECT count(*) = 2 FROM recurring.agents WHERE alive"))
        conn.execute(JOBS)
        wait_for(lambda: value(conn, "SELECT count(finished_at) >= 25 FROM recurring.runs"))

    outcomes = """
        SELECT job, state, count(*), count(DISTINCT scheduled_for), max(attempt) FROM recurring.runs GROUP BY 1, 2"""
    succeeding = ["cron", "window", "interval", "call", "vacuum", "command", "python"]
    assert set(rows(conn, outcomes)) == {
        *((job, "succeeded", 3, 3, 1) for job in succeeding),
        ("once", "succeeded", 1, 1, 1),
        ("failing", "failed", 3, 3, 1),
    }
    assert "division by zero" in value(conn, "SELECT error FROM recurring.runs WHERE job = 'failing'")
    runs_of = "SELECT run_id, scheduled_for FROM recurring.runs WHERE job = ANY (%s) ORDER BY run_id"
    in_sql = rows(conn, runs_of, ["cron", "window", "interval", "once", "call"])
    assert rows(conn, "SELECT * FROM effects ORDER BY run_id") == in_sql
    in_handlers = [run_id for run_id, _ in rows(conn, runs_of, ["command", "python"])]
    assert sorted(map(int, (tmp_path / "effects").read_text().split())) == in_handlers
