"""The pages say what the commands do, and their examples run."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import click
import jsonschema
import pytest

from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS, RunOptions
from pg_recurring.cli import COMMANDS
from pg_recurring.cli import cli as root
from pg_recurring.config.fields import HANDLER_KEYS, REPEAT_KEYS, TOP_KEYS, WINDOW_KEYS
from pg_recurring.config.yaml_reader import parse_yaml
from support import rows, value

DOCS = Path(__file__).parents[3] / "docs"
SCHEMA = json.loads(files("pg_recurring").joinpath("schemas/config.schema.json").read_text())
NAMES = [name for section in COMMANDS.values() for name in section]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def table_rows(page, heading):
    """The first word of each row of a section."""
    section = (DOCS / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `([\w-]+)", section, re.MULTILINE)


def command(name):
    return root.get_command(click.Context(root), name)


def test_the_reference_lists_every_command():
    table = (DOCS / "cli.md").read_text().split("## Commands\n")[1].split("\n## ")[0]
    assert sorted(re.findall(r"`([\w-]+)`", table)) == sorted(NAMES)


def test_each_option_of_a_job_or_a_run_is_one_of_its_command():
    for name, keys in ("schedule", OPTIONS.keys() - {"schedule"}), ("enqueue", RunOptions.__annotations__):
        offered = {option for param in command(name).params for option in param.opts}
        assert {f"--{key.replace('_', '-')}" for key in keys} <= offered


def test_the_reference_the_schema_the_reader_and_sql_have_the_same_keys(db):
    arguments = value(db, "SELECT proargnames FROM pg_proc WHERE oid = 'recurring.schedule'::regproc")
    assert set(arguments) - {"name", "owner"} == set(OPTIONS)
    parts = {name: part["properties"] for name, part in SCHEMA["definitions"].items()}
    assert set(OPTIONS) == set(parts["settings"])
    assert tuple(parts["handler"]) == HANDLER_KEYS
    assert tuple(table_rows("file.md", "Queues")) == tuple(QUEUE_OPTIONS) == tuple(parts["queue"])
    assert tuple(table_rows("file.md", "Top-level keys")) == TOP_KEYS == tuple(SCHEMA["properties"])[1:]
    assert (tuple(parts["window"]), tuple(parts["window"]["repeat"]["properties"])) == (WINDOW_KEYS, REPEAT_KEYS)


def test_the_schema_takes_the_examples():
    for example in blocks("file.md", "yaml"):
        jsonschema.validate(parse_yaml(example, "example"), SCHEMA)


def test_the_example_of_an_rrule_and_a_join(cli, write):
    cli("apply", write(blocks("file.md", "yaml")[2]))
    assert cli.json("next", "--job", "sprint-review", "-n", 2)["occurrences"] == [
        "2037-01-05T15:00:00+00:00",
        "2037-02-02T15:00:00+00:00",
    ]
    assert {one["action"] for one in cli.json("apply", write(cli("export").stdout))} == {"unchanged"}
    assert "RRULE" not in cli("jobs").stdout


def test_the_first_commands_and_those_about_keys_and_queues(cli):
    start, _, *others = blocks("cli.md", "sh")
    for line in re.findall("^pg-recurring (?!status)(.*)", "".join([start, *others]), re.MULTILINE):
        cli(*shlex.split(line, comments=True))
    assert cli.json("runs")[0]["state"] == "cancelled"


def test_the_example_of_resuming(cli, set_clock):
    set_clock("2027-01-20T00:00Z")
    cli("schedule", "invoices", "@monthly", "SELECT 1")
    for example in blocks("cli.md", "console")[0].split("$ pg-recurring ")[1:]:
        prompt, printed = example.split("\n", 1)
        assert cli(*prompt.split()).stdout == printed
        set_clock("2027-02-03T00:00Z")


@pytest.mark.parametrize(
    "text",
    [
        "jobs: {}",
        "{source: a, jobs: {a: {shedule: x}}}",
        "{source: a, jobs: {a: {missed: never}}}",
        "{source: a, jobs: {a: {schedule: {days: [1]}}}}",
        "handlers: {a: {command: [x], python: 'a:b'}}",
        "handlers: {a: {command: backup --full}}",
        "calendars: {bank: [1.1.2027]}",
    ],
)
def test_the_schema_refuses_what_check_refuses(offline, write, text):
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(parse_yaml(text, "example"))
    offline("check", write(text), "--offline", code=1)


def test_the_examples_in_help_are_valid_command_lines(offline):
    overview = offline("--help").stdout
    for name in NAMES:
        assert f"\n  {name} " in overview
        text = offline(name, "--help").stdout.replace("\\\n", "")
        lines = re.findall(rf"^ +pg-recurring {name}\b([^|>#\n]*)", text, re.MULTILINE)
        assert lines, f"{name} has no example"
        if command(name).callback.__module__.split(".")[-1] not in ("agent", "convert", "systemd_unit", "web"):
            for line in lines:
                command(name).make_context(name, shlex.split(line))


def test_the_example_file_checks_applies_and_runs(cli, write, db, tmp_path, set_clock):
    (tmp_path / write('#!/bin/sh\necho "$1 to $TARGET"; exit 24', "backup.sh")).chmod(0o755)
    write("def daily(run):\n    print('report', run.args)", "reports.py")
    db.execute("CREATE TABLE feed (seen_at timestamptz); CREATE FUNCTION poll_feed() RETURNS int RETURN 1")
    set_clock("2027-12-04T12:00Z")
    file = write(blocks("file.md", "yaml")[1])
    assert cli("check", file).output == "No errors: 4 jobs, 2 handlers, 1 calendar, 1 queue.\n"
    cli("apply", file)
    assert {job["name"]: job["next_run_at"] for job in cli.json("jobs")} == {
        "nightly-backup": "2027-12-05T01:00:00+00:00",
        "payroll": "2027-12-30T08:00:00+00:00",
        "poll-feed": "2027-12-06T07:00:00+00:00",
        "tokyo-report": "2027-12-05T22:00:00+00:00",
    }
    for name in ("nightly-backup", "payroll", "poll-feed"):
        cli("run", name)
    subprocess.run(
        [sys.executable, "-m", "pg_recurring", "agent", "--once", "--config", tmp_path / file], check=True, cwd="/"
    )
    runs = rows(db, "SELECT state, output FROM recurring.runs ORDER BY job")
    assert [state for state, _ in runs] == ["succeeded"] * 3
    assert [output.strip() for _, output in runs[:2]] == ["--full to /var/backups", "report {'kind': 'payroll'}"]


def test_the_example_of_a_difference(cli, write):
    example = blocks("file.md", "yaml")[1]
    earlier = example.replace(", 2027-12-31", "").replace(", timeout: 2 hours", "").replace("0 2 *", "0 3 *")
    earlier = earlier.replace("max_running: 2", "max_running: 1")
    cli("apply", write(earlier + '  old-report: {schedule: "@daily", handler: report}\n'))
    prompt, printed = blocks("file.md", "console")[0].split("\n", 1)
    write(example)
    assert cli(*prompt.split()[2:]).stdout == printed


def test_the_example_of_jobs_from_the_environment(cli, monkeypatch):
    for line in blocks("file.md", "sh")[-1].splitlines():
        monkeypatch.setenv(*shlex.split(line)[1].split("=", 1))
    cli("apply")
    assert [(job["name"], job["source"]) for job in cli.json("jobs")] == [("poll-feed", "env"), ("schedule-1", "env")]


def test_a_sql_job_feeds_procrastinate_once_for_each_day(cli, write, db, dsn, set_clock):
    from procrastinate.schema import SchemaManager

    db.execute(SchemaManager.get_schema())
    write(blocks("task-queues.md", "python")[0], "tasks.py")
    set_clock("2027-03-01T00:00Z")
    cli("apply", write(blocks("task-queues.md", "yaml")[0]))
    set_clock("2027-03-03T12:00Z")

    # A worker that enqueues the first day and is lost before it commits.
    db.execute("SELECT recurring.tick()")
    [attempt] = rows(db, "SELECT run_id, token FROM recurring.claim('lost')")
    with db.transaction(force_rollback=True):
        db.execute("SELECT recurring.execute(%s, %s)", attempt)
        assert value(db, "SELECT count(*) FROM procrastinate_jobs") == 1
    set_clock("2027-03-03T13:00Z")

    env = os.environ | {"DATABASE_URL": dsn, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    agent, worker = blocks("task-queues.md", "sh")[0].splitlines()
    agents = [subprocess.Popen(f"{agent} --once", shell=True, env=env) for _ in range(2)]
    assert [process.wait() for process in agents] == [0, 0]
    done = subprocess.run(f"{worker} --one-shot", shell=True, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [f"digest for eu on 2027-03-0{day}" for day in (1, 2, 3)]
    assert rows(db, "SELECT status::text FROM procrastinate_jobs") == [("succeeded",)] * 3
