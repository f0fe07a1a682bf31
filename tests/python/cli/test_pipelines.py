"""A step that waits for several others, in the file and on the command line."""

import pytest

DIAMOND = """
    source: night
    defaults: {sql: SELECT 1}
    jobs:
      extract: {schedule: "@manual"}
      "007": {after: [extract]}
      slow: {after: extract, handler: absent}
      report:
        after: [007, slow]
"""


def test_a_list_under_after_waits_for_all_and_is_exported_as_a_list(cli, write, db):
    assert 'after: ["007", slow]' in cli("apply", write(DIAMOND)).stdout
    assert 'after: ["007", slow]' in cli("export").stdout
    cli("run", "extract")
    db.execute("CALL recurring.work()")
    assert [join["missing"] for join in cli.json("show", "report")["joins"]] == [["slow"]]
    assert "Waiting for earlier steps" in cli("show", "report").stdout
    cli("unschedule", "extract", "slow", "report", "007")


def test_check_and_apply_warn_of_schedules_that_never_meet(cli, write):
    file = write(DIAMOND.replace("after: extract,", 'schedule: "10 * * * *",').replace("@manual", "0 1 * * *"))
    warning = 'the job "report" may never run: "extract" and "slow" have no occurrence in common'
    assert f"warning: {file}:7: {warning}" in cli("check", file, "--no-handlers").stderr
    assert f"warning: {warning}" in cli("apply", file).stderr


def test_after_may_be_repeated(cli):
    for name in "ab":
        cli("schedule", name, "@manual", "SELECT 1")
    assert cli.json("schedule", "c", "--after", "a", "--after", "b", "--sql", "SELECT 1")["after_all"] == ["a", "b"]


@pytest.mark.parametrize(
    ("listed", "options", "said"),
    [
        ("[]", [], ':8: job "report": after is an empty list'),
        ("[slow, nobody]", [], ':8: job "report": '),
        ("[slow, report]", ["--offline"], "after makes a cycle"),
    ],
)
def test_a_bad_list_is_reported_at_its_line(cli, write, listed, options, said):
    assert said in cli("check", write(DIAMOND.replace("[007, slow]", listed)), "--no-handlers", *options, code=1).stderr


def test_purge_erases_the_runs_of_a_job_also_after_its_removal(cli, db):
    for name in "ab":
        cli("schedule", name, "@manual", "SELECT 1")
        cli("run", name)
    db.execute("CALL recurring.work()")
    cli("unschedule", "a")
    assert cli("unschedule", "a", "b", "--purge").stdout == 'Purged "a".\nPurged "b".\n'
    assert cli.json("runs") == []
    assert 'no job named "c"' in cli("unschedule", "c", "--purge", code=1).stderr
