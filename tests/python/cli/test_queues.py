"""Queues in the file and on the command line."""

import pytest

from support import rows

STORED = "SELECT name, max_running, paused FROM recurring.queues"


def test_set_queue_changes_only_what_is_mentioned(cli, db):
    cli("set-queue", "heavy", "--max-running", 2)
    assert (
        cli("set-queue", "heavy", "--paused").stdout == 'The queue "heavy" runs at most 2 at a time, and is paused.\n'
    )
    cli("enqueue", "SELECT 1", "--queue", "heavy")
    assert cli("queues").stdout.splitlines()[1].split() == ["heavy", "paused", "2", "at", "a", "time", "0", "1"]
    cli("set-queue", "heavy", "--no-limit")
    assert rows(db, STORED) == [("heavy", None, True)]
    assert "1 or more" in cli("set-queue", "heavy", "--max-running", 0, code=1).stderr
    cli("set-queue", "heavy", code=2)


def test_a_file_sets_a_limit_and_leaves_an_operators_pause(cli, write, db):
    file = write("queues: {heavy: {max_running: 2}}")
    assert "~ queue heavy\n    max_running: (default) -> 2\n" in cli("apply", file, "--dry-run").stdout
    assert rows(db, STORED) == []
    cli("apply", file)
    cli("set-queue", "heavy", "--paused")
    assert cli("apply", file).stdout == "Queues: 1 unchanged.\n"
    exported = cli("export").stdout
    assert exported == "queues:\n  heavy:\n    max_running: 2\n    paused: true\n"
    cli("apply", write("queues: {heavy: {paused: false}}"))
    assert rows(db, STORED) == []
    cli("apply", write(exported))
    assert rows(db, STORED) == [("heavy", 2, True)]


def test_a_rate_on_the_command_line_and_in_a_file(cli, write, db):
    said = cli("set-queue", "api", "--max-running", 2, "--max-rate", 100, "--per", "1 minute").stdout
    assert said == 'The queue "api" runs at most 2 at a time and 100 per minute.\n'
    assert "unit" in cli("set-queue", "api", "--per", 60, code=1).stderr
    exported = cli("export").stdout
    assert exported == 'queues:\n  api:\n    max_running: 2\n    max_rate: 100\n    per: "1 minute"\n'
    assert cli("apply", write(exported)).stdout == "Queues: 1 unchanged.\n"
    assert 'per: "1 minute" -> "1 second"' in cli("apply", write("queues: {api: {max_rate: 5}}")).stdout
    assert rows(db, "SELECT limits FROM recurring.queues") == [("5 per second",)]
    cli("set-queue", "api", "--no-limit")
    assert rows(db, STORED) == []


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("max_running: 0", ':4: queue "b": invalid max_running'),
        ("max_running: 99999999999", "out of range"),
        ("max_running: many", ':4: queue "b": max_running must be a whole number'),
        ("max_running:", ':4: queue "b": max_running is empty'),
        ("{max_rate: 1, per: 60}", "not a duration with a unit"),
        ("{max_rate: 1, per: 1\N{NO-BREAK SPACE}minute}", "no-break space"),
        ("per: 1 minute", ':4: queue "b": invalid per'),
        ("concurrency: 2", 'The nearest valid key is "max_running"'),
        ("{max_running: 2}\n---\nqueues: {b: {max_running: 3}}", 'queue "b" has other settings'),
    ],
)
def test_a_mistake_in_one_queue_changes_none(cli, write, db, entry, said):
    assert said in cli("apply", write(f"queues:\n  a: {{max_running: 1}}\n  b:\n    {entry}"), code=1).stderr
    assert rows(db, STORED) == []


def test_a_rate_that_cannot_be_read_is_not_also_called_missing(cli, write):
    [error] = cli.json("check", write("queues: {api: {max_rate: 10/s, per: 1 minute}}"), code=1)["errors"]
    assert error["message"] == 'queue "api": max_rate must be a whole number, not "10/s"'
