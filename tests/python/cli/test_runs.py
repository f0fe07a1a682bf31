"""Runs by key, their results, and their output."""

import subprocess
import sys

import pytest

from pg_recurring import Client
from pg_recurring.cli.logs import added_to


def test_a_run_is_moved_shown_and_cancelled_by_its_key(cli):
    def enqueue(day, *words):
        run = cli.json("enqueue", "--handler", "h", "--key", "k", "--run-at", day, *words)
        return run["scheduled_for"][:10]

    assert [enqueue("2037-03-01"), enqueue("2037-03-02")] == ["2037-03-01"] * 2
    assert enqueue("2037-03-08", "--on-conflict", "replace") == "2037-03-08"
    assert cli.json("show", "--key", "k")["scheduled_for"].startswith("2037-03-08")
    assert "is cancelled" in cli("cancel", "--key", "k").stdout
    assert 'no run has the key "k"' in cli("cancel", "--key", "k", code=1).stderr
    assert enqueue("2037-04-01") == "2037-04-01"


def test_cancelling_by_key_does_not_dismiss_a_failure(cli, db):
    cli("enqueue", "SELECT 1 / 0", "--key", "k")
    db.execute("CALL recurring.work()")
    assert "has already failed" in cli("cancel", "--key", "k", code=1).stderr
    assert cli.json("show", "--key", "k")["dismissed"] is False


def test_a_result_is_shown(cli, db):
    client = Client(db)
    client.schedule("a", "@manual", handler="h")
    client.run_now("a")
    [claim] = client.claim("me")
    client.complete(claim.run_id, claim.token, result={"rows": 7})
    assert '{"rows": 7}' in cli("show", "--run", claim.run_id).stdout
    assert client.last_result("a") == {"rows": 7}


def test_logs_follows_a_run_through_its_attempts(cli, db, dsn):
    client = Client(db)
    run_id = client.enqueue(handler="h", max_attempts=2)
    [first] = client.claim("me")
    client.set_output(run_id, first.token, "one\n")
    assert cli("logs", run_id).stdout == "one\n"

    command = [sys.executable, "-m", "pg_recurring", "logs", "-f", str(run_id), "--dsn", dsn]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "one\n"
            client.set_output(run_id, first.token, "one\ntwo \x1b[2J\n")
            assert follower.stdout.readline() == "two \\x1b[2J\n"
            client.fail(run_id, first.token, "broken", "one\ntwo \x1b[2J\nthree", retry_after="0 seconds")
            client.tick()
            [second] = client.claim("me")
            client.complete(run_id, second.token, "one\n")
            printed, remarks = follower.communicate(timeout=60)
        finally:
            follower.kill()
    assert printed == "three\none\n"
    assert "Attempt 1: failed: broken\n" in remarks
    assert remarks.endswith(f"Run {run_id} has succeeded.\n")


@pytest.mark.parametrize(("moved", "found"), [(0, True), (10, True), (900, True), (1000, False)])
def test_logs_finds_its_place_in_a_tail_that_has_moved_on(moved, found):
    lines = [f"line {number}\n" for number in range(2000)]
    old, new = "".join(lines[:1000]), "".join(lines[moved : moved + 1000])
    assert added_to(old, new) == ("".join(lines[1000 : moved + 1000]) if found else None)
