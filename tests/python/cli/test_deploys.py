"""Files that are applied together or rolled back, and edits by hand that they will undo."""

import pytest

from support import rows, value

JOB = "{report: {schedule: '@daily', sql: SELECT 1}}"


def test_files_are_one_change_in_any_order(cli, write, db):
    cli("apply", write(f"{{source: shop, jobs: {JOB}}}"))
    job_id = value(db, "SELECT job_id FROM recurring.jobs")
    files = [
        write("{source: mail, jobs: {send: {after: report, sql: SELECT 2}}}", "mail.yml"),
        write(f"{{source: billing, jobs: {JOB}}}", "billing.yml"),
        write("{source: shop, jobs: {}}", "shop.yml"),
    ]
    cli("check", *files)
    assert "Jobs: 1 created, 1 updated." in cli("apply", *files).stdout
    assert rows(db, "SELECT job_id, source FROM recurring.jobs WHERE name = 'report'") == [(job_id, "billing")]


def test_a_queues_declared_pause_goes_with_its_file_and_an_operators_stays(cli, write, db):
    old = write("{source: shop, jobs: {}}", "old.yml")
    new = write(
        "{source: shop, jobs: {}, queues: {a: {paused: true}, b: {paused: true}, c: {paused: true}}}", "new.yml"
    )
    paused = "SELECT array_agg(name ORDER BY name) FROM recurring.queues WHERE paused"
    cli("set-queue", "a", "--paused")
    cli("apply", new)
    cli("set-queue", "b", "--paused")
    cli("apply", new)
    cli("apply", write("{source: other, jobs: {}}"))
    assert value(db, paused) == ["a", "b", "c"]
    cli("apply", old)
    assert value(db, paused) == ["a", "b"]


@pytest.mark.parametrize(
    ("edit", "is_undone"),
    [
        ("UPDATE recurring.jobs SET priority = 1", True),
        ("SELECT recurring.schedule('{}', '@hourly', 'SELECT 1')", True),
        ("""SELECT recurring.apply(NULL, '{{"{}": {{"sql": "SELECT 2"}}}}')""", True),
        ("SELECT recurring.unschedule('{}')", True),
        ("DELETE FROM recurring.jobs", True),
        ("SELECT recurring.resume('{}')", True),
        ("UPDATE recurring.jobs SET paused = false", True),
        ("UPDATE recurring.jobs SET priority = priority", False),
        ("SELECT recurring.pause('{}')", False),
        ("SELECT recurring.run_now('{}')", False),
    ],
)
def test_an_edit_gives_a_notice_exactly_if_the_file_undoes_it(cli, write, db, edit, is_undone):
    file = write("{source: shop, jobs: {filed: {schedule: '@daily', sql: SELECT 1, paused: true}}}")
    cli("apply", file)
    cli("schedule", "own", "@daily", "SELECT 1", "--paused")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute(edit.format("own") + ";" + edit.format("filed"))
    expected = 'the source "shop" declares the job "filed", so this will be undone when that is next applied'
    assert [notice for notice in notices if "undone" in notice] == [expected] * is_undone
    assert (cli.json("apply", file)[0]["action"] != "unchanged") == is_undone


def test_the_command_line_passes_the_notice_on(cli, write):
    cli("apply", write("{source: shop, jobs: {filed: {schedule: '@daily', sql: SELECT 1, paused: true}}}"))
    assert "will be undone" in cli("resume", "filed").stderr
    assert "will be undone" in cli("unschedule", "filed").stderr
