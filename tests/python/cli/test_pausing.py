"""pause and resume say what they did, and to whom."""

import shlex

from support import rows


def test_pause_all_says_whose_and_all_owners_leaves_out_none(cli, cluster, dbname, admin):
    as_superuser = ("--dsn", cluster.dsn(dbname))
    me = admin.info.user
    paused = "SELECT owner FROM recurring.health WHERE problem = 'paused_all' ORDER BY owner"
    cli("enqueue", "SELECT 1")
    said = cli("pause", "--all", *as_superuser)
    assert said.stdout.startswith(f'Paused everything of "{me}".')
    assert 'did not pause the jobs of "app"' in said.stderr
    assert rows(admin, paused) == [(me,)]

    assert cli.json("pause", "--all-owners", *as_superuser)["owners"] == ["app", me]
    assert rows(admin, paused) == [("app",), (me,)]
    assert 'did not resume the jobs of "app"' in cli("resume", "--all", *as_superuser).stderr
    assert cli("resume", "--all", "--all-owners", *as_superuser).stderr == ""
    assert rows(admin, paused) == []
    assert "not both" in cli("pause", "--all-owners", "--owner", "app", code=2).stderr


def test_resume_prints_the_command_that_runs_what_it_skipped(cli, set_clock):
    set_clock("2027-01-20T00:00Z")
    cli("schedule", "the month's bill", "@monthly Europe/Berlin", "SELECT 1")
    cli("pause", "the month's bill")
    set_clock("2027-02-03T00:00Z")
    *_, said, command = cli("resume", "the month's bill").stdout.splitlines()
    assert said == "Skipped the occurrence of 2027-02-01 00:00 CET. To run it:"
    cli(*shlex.split(command)[1:])
    assert [run["scheduled_for"] for run in cli.json("runs")] == ["2027-01-31T23:00:00+00:00"]
    cli("pause", "the month's bill")
    assert cli.json("resume", "the month's bill")["skipped"] == {}


def test_a_pause_ends_at_a_time_in_the_jobs_zone(cli, db, set_clock):
    set_clock("2027-01-01T00:00Z")
    cli("schedule", "a", "@hourly Asia/Tokyo", "SELECT 1")
    assert cli("pause", "a", "--until", "2027-01-04").stdout == 'Paused "a" until Mon 2027-01-04 00:00 JST.\n'
    assert "2027-01-04 00:00 JST" in cli("show", "a").stdout
    set_clock("2027-01-03T15:00Z")
    db.execute("SELECT recurring.tick()")
    assert cli.json("show", "a")["state"] == "active"


def test_pause_all_ends_by_itself(cli, db, set_clock):
    set_clock("2027-01-01T00:00Z")
    assert "not in the future" in cli("pause", "--all", "--until", "2026-12-31", code=1).stderr
    said = cli("pause", "--all", "--until", "2027-01-04 06:00").stdout
    assert said.startswith('Paused everything of "app" until Mon 2027-01-04 06:00 UTC.')
    assert "is paused until 2027-01-04T06:00:00Z" in cli("status").stdout
    set_clock("2027-01-04T06:00Z")
    cli("enqueue", "SELECT 1")
    db.execute("CALL recurring.work()")
    assert [run["state"] for run in cli.json("runs")] == ["succeeded"]
