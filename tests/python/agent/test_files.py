"""Applying files at start and on SIGHUP, several files and several databases."""

import signal

import psycopg
import pytest

from agents import enqueue, finished
from support import rows, value, wait_for

FILE = """
source: {source}
handlers:
  {source}-says: {{command: [echo, {word}]}}
jobs:
  {word}: {{schedule: "{schedule}", handler: {source}-says}}
"""


def write(folder, word, source="shop", schedule="@yearly"):
    path = folder / f"{source}.yml"
    path.write_text(FILE.format(word=word, source=source, schedule=schedule))
    return path


def jobs(db):
    return [name for (name,) in rows(db, "SELECT name FROM recurring.jobs ORDER BY name")]


def says(db):
    return finished(db, enqueue(db, handler="shop-says")).output.strip()


def test_sighup_takes_a_good_file_and_keeps_the_old_for_a_bad_one(agents, db, tmp_path):
    file = write(tmp_path, "first")
    agent = agents.start("--config", file)
    assert (jobs(db), says(db)) == (["first"], "first")

    write(tmp_path, "second")
    agent.signal(signal.SIGHUP)
    agent.wait_for_log("reloaded")
    assert (jobs(db), says(db)) == (["second"], "second")

    write(tmp_path, "third", schedule="61 * * * *")
    agent.signal(signal.SIGHUP)
    agent.wait_for_log(f"keeping the old configuration: {file}:6")
    file.write_text("jobs: [")
    agent.signal(signal.SIGHUP)
    agent.wait_for_log("keeping the old configuration", times=2)
    assert (jobs(db), says(db)) == (["second"], "second")


def test_a_bad_file_at_start_applies_none_of_the_files(agents, db, tmp_path):
    bad = write(tmp_path, "bad", source="other", schedule="61 * * * *")
    agent = agents.spawn("--config", write(tmp_path, "good"), "--config", bad)
    assert agent.wait() == 1
    assert f" error   {bad}:6" in agent.log
    assert jobs(db) == []


def test_files_may_not_contradict_each_other(agents, tmp_path):
    first = write(tmp_path, "first").rename(tmp_path / "first.yml")
    agent = agents.spawn("--config", first, "--config", write(tmp_path, "second"))
    assert agent.wait() == 1
    assert "first.yml" in agent.log


def test_no_apply_takes_only_the_handlers(agents, db, tmp_path):
    agents.start("--no-apply", "--config", write(tmp_path, "first"))
    assert (jobs(db), says(db)) == ([], "first")


def test_jobs_from_the_environment(agents, db):
    agents.once(env={"PG_RECURRING_SCHEDULE_0_CRON": "1 hour", "PG_RECURRING_SCHEDULE_0_SQL": "SELECT 1"})
    assert rows(db, "SELECT source, last_state FROM recurring.jobs") == [("env", "succeeded")]


def test_each_database_is_served_on_its_own(agents, cluster, db, tmp_path):
    files = ["--config", write(tmp_path, "a"), "--config", write(tmp_path, "b", source="other")]
    with cluster.database("app", "installed") as name:
        agent = agents.spawn("--dsn", cluster.dsn(name, "app"), *files)
        agent.wait_for_log("connected to", times=2)
        with psycopg.connect(cluster.dsn(name, "app"), autocommit=True) as second:
            assert jobs(db) == jobs(second) == ["a", "b"]
            assert says(second) == "a"
    agent.wait_for_log(f'database "{name}" does not exist')
    assert says(db) == "a"
    assert agent.stop() == 0
    wait_for(lambda: not value(db, "SELECT count(*) FROM recurring.agents WHERE alive"))


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("--poll=2m", "poll must be from 0.01 to 60 seconds"),
        ("--lease=soon", "not a duration"),
        ("--concurrency=0", "concurrency must be from 1"),
        ("--config=absent.yml", "absent.yml"),
        ("--app=absent:app", "No module named 'absent'"),
    ],
)
def test_bad_options(agents, option, error):
    agent = agents.spawn(option)
    assert agent.wait() != 0
    assert error in agent.log
