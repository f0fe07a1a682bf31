"""Importing pg_jobs' table."""

import json
import shlex
import sys

import pytest

from support import rows

# Like pg_jobs' own: given an id, it looks the job up and acts on its definition.
WORKER = """
import sys, psycopg
(old_id,) = sys.argv[1:]
with psycopg.connect({dsn!r}) as conn:
    conn.execute("INSERT INTO jobs.log SELECT id, job_definition FROM jobs.job_schedule WHERE id = %s", [old_id])
"""


@pytest.fixture
def add(db):
    db.execute("""
        CREATE SCHEMA jobs;
        CREATE TABLE jobs.job_schedule (
            id serial PRIMARY KEY, schedule jsonb NOT NULL, job_name text, job_definition jsonb NOT NULL
        );
        ALTER SEQUENCE jobs.job_schedule_id_seq RESTART 41;
        CREATE TABLE jobs.log (id int, definition jsonb)
    """)

    def insert(schedule, name=None, definition="{}"):
        query = "INSERT INTO jobs.job_schedule (schedule, job_name, job_definition) VALUES (%s, %s, %s)"
        db.execute(query, (json.dumps(schedule), name, definition))

    return insert


def test_the_old_worker_runs_with_the_old_id(add, command, db, dsn, run_each_job, tmp_path):
    add({"time": ["00:30"]}, "report", '{"rate": 0.12345678901234567890, "to": "O\'Neil"}')
    add({"time": ["01:30"]}, "report", "[1]")
    add({"time": ["02:30"]}, None, '"{job_id}"')
    add({"time": ["03:30"]}, "*")
    (tmp_path / "old worker.py").write_text(WORKER.format(dsn=dsn))
    imported = command(
        "import", "pg_jobs", "--dsn", dsn, "--paused", "--worker", shlex.join([sys.executable, "old worker.py"])
    )
    assert [state for state, _ in run_each_job(imported)] == ["succeeded"] * 4
    assert "*" not in imported.config.handlers
    query = "SELECT id, name FROM jobs.log JOIN recurring.jobs ON args::text = definition::text ORDER BY id"
    assert rows(db, query) == [(41, "report-41"), (42, "report-42"), (43, "pg_jobs-43"), (44, "*")]


def test_a_schedule_stays_as_it_is_in_the_connections_zone(add, command, db, dsn):
    schedule = {"mon": [], "dow": [1, 5], "repeat": {"from": "08:00", "till": "09:00", "every": "PT01H00M"}}
    add(schedule, "poll")
    imported = command("import", "pg_jobs", "--dsn", f"{dsn} options='-c TimeZone=Europe/Sofia'")
    assert imported.job["schedule"] == schedule
    assert [handler.command for handler in imported.config.handlers.values()] == [("php", "job.worker.php", "41")]
    assert imported.errors == ""
    imported.apply(db)
    query = """
        SELECT to_char(t AT TIME ZONE 'UTC', 'Dy HH24:MI')
        FROM recurring.jobs, recurring.occurrences(schedule, '2027-01-01Z', 3, time_zone) t
    """
    assert rows(db, query) == [("Fri 06:00",), ("Fri 07:00",), ("Mon 06:00",)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"time": ["9:00 PM", "08:00:30", "24:00"]}, {"time": ["21:00"]}),
        ({"time": ["09:00"], "repeat": {"from": "22:00", "till": "02:00", "every": "PT01H"}}, {"time": ["09:00"]}),
        ({"repeat": {"from": "08:00:30", "till": "08:02", "every": "20 seconds"}}, {"time": ["08:00", "08:01"]}),
        ({"repeat": {"from": "22:00", "till": "24:00", "every": "01:00"}}, {"time": ["22:00", "23:00"]}),
        ({"time": ["09:00"], "dow": ["1", 0], "note": "x"}, {"dow": [1], "time": ["09:00"]}),
    ],
)
def test_a_loose_schedule_becomes_what_pg_jobs_did_with_it(add, command, db, dsn, schedule, expected):
    add(schedule)
    imported = command("import", "pg_jobs", "--dsn", dsn)
    assert imported.job["schedule"] == expected
    assert "jobs.job_schedule 41" in imported.errors
    assert imported.apply(db) == {"pg_jobs-41": "created"}


def test_schedules_that_never_fired_are_named(add, command, dsn):
    dead = [
        {"repeat": {"from": "22:00", "till": "02:00", "every": "PT15M"}},
        {"repeat": {"every": "PT15M"}},
        {"repeat": {"from": "08:00", "till": "09:00", "every": "PT00M"}},
        {"time": ["noonish"]},
        {"time": "09:00"},
        {"time": ["09:00"], "mon": [2], "day": [30]},
        {"time": ["09:00"], "dow": [0]},
        {},
        [],
    ]
    for schedule in [*dead, {"time": ["09:00"]}]:
        add(schedule)
    imported = command("import", "pg_jobs", "--dsn", dsn)
    assert list(imported.jobs) == ["pg_jobs-50"]
    assert imported.errors.count(": left out") == len(dead)


def test_the_wrong_database(command, dsn):
    assert command("import", "pg_jobs", "--dsn", dsn).refused("no table jobs.job_schedule")
