"""What each release is made to store before it is upgraded, and how that must go on afterwards."""

import json

import pytest
from psycopg import errors

from support import rows, value

FROM_FILE = '{"filed": {"schedule": "@hourly", "sql": "SELECT 1", "queue": "filed", "missed": "all"}}'

# Each step runs at its time of day on 2027-03-01. A job's queue has its name, so that it can be claimed on its own.
FIRST = {
    "00:30": f"""
        SELECT recurring.configure('keep_history', '400 days'), recurring.register('old', handlers => '{{work}}');
        SELECT recurring.set_calendar('bank', '{{2027-03-02}}');
        SELECT recurring.schedule('page', '@manual', handler => 'work', queue => 'page');
        SELECT recurring.schedule(name, '@hourly', handler => 'work', queue => name, missed => 'all',
                                  max_attempts => attempts, retry_delay => '3 hours', on_failure => 'page')
        FROM (VALUES ('good', 1), ('bad', 1), ('flaky', 2), ('busy', 1), ('unwanted', 1)) AS jobs (name, attempts);
        SELECT recurring.schedule('follower', after => 'good', handler => 'work', queue => 'follower');
        SELECT recurring.schedule('stuck', '@hourly', 'VACUUM', queue => 'stuck');
        SELECT recurring.schedule('careful', '@manual', handler => 'work', rerun_lost => false);
        SELECT recurring.schedule('sparse', '*/10 * * * *', 'SELECT 1', queue => 'sparse', missed => 'skip');
        SELECT recurring.schedule('asleep', '@hourly', 'SELECT 1', queue => 'asleep', paused => true);
        SELECT recurring.schedule('once', NULL, 'SELECT 1', queue => 'once', start_at => '2027-03-01 05:00Z');
        SELECT recurring.schedule('payroll', '0 9 * * * Europe/London', 'SELECT 1', except_calendar => 'bank',
                                  jitter => '1 minute', args => '{{"to": "Zoë"}}', comment => 'it''s daily');
        SELECT recurring.schedule('window', '{{"repeat": {{"every": "PT7H"}}}}', 'SELECT 1', queue => 'window');
        SELECT recurring.schedule('interval', '90 minutes', 'SELECT 1', queue => 'interval', max_runs => 9);
        SELECT recurring.apply('file', '{FROM_FILE}');
        SELECT recurring.enqueue('SELECT 1', key => key, queue => key) FROM unnest('{{done,failed}}'::text[]) key;
        SELECT recurring.enqueue('SELECT 1', key => 'later', queue => 'later', run_at => '2027-03-01 05:00Z');
        SELECT recurring.cancel(recurring.enqueue('SELECT 1', key => 'cancelled'))""",
    "01:00": """
        SELECT recurring.tick();
        SELECT recurring.complete(run_id, token, 'fine') FROM recurring.claim('old', 9, '{good,done}');
        SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('old', 9, '{bad,flaky,failed}');
        SELECT recurring.claim('old', 9, '{busy,unwanted,stuck}', lease => '1 day');
        SELECT recurring.cancel(run_id) FROM recurring.runs WHERE job = 'unwanted' AND owner = current_user""",
    "02:10": """
        SELECT recurring.tick();
        SELECT recurring.backfill('good', '2027-02-28 22:00Z', '2027-02-28 23:00Z'), recurring.run_now('busy');
        SELECT recurring.apply('file', '{}');
        UPDATE recurring.jobs SET priority = 7 WHERE name = 'payroll' AND owner = current_user""",
}

OFFERED = {"jobs": {"deployed": {"schedule": "@hourly", "sql": "SELECT 1", "queue": "deployed", "missed": "all"}}}
NEWER = {"jobs": {"deployed": OFFERED["jobs"]["deployed"] | {"priority": 5}}}


def deploy(agent, content):
    """What an agent of 0.2.0 does with its file."""
    return f"""
        SELECT recurring.register('{agent}', alive_for => '1 day');
        SELECT recurring.apply(source, '{json.dumps(content["jobs"])}')
        FROM recurring.offer('{agent}', '{json.dumps({"app": content})}')"""


# What 0.2.0 added. It is told beside the first story.
SECOND = {
    "00:30": f"""
        SELECT recurring.schedule(name, '0 1 * * *', handler => 'work', queue => name)
        FROM unnest('{{left,right}}'::text[]) name;
        SELECT recurring.schedule('both', after_all => '{{left,right}}', handler => 'work', queue => 'both');
        SELECT recurring.schedule('rule', 'DTSTART;TZID=Europe/Berlin:20270301T020000 FREQ=HOURLY;COUNT=4 '
                                  'EXDATE:20270301T040000', 'SELECT 1', queue => 'rule', missed => 'all');
        SELECT recurring.schedule('resting', '@hourly', 'SELECT 1', queue => 'resting', keep_history => '2 days');
        SELECT recurring.pause('resting', until => '2027-03-01 05:00Z');
        SELECT recurring.schedule('ledger', '0 1 * * *', handler => 'work', queue => 'ledger',
                                  pause_on_failure => true);
        SELECT recurring.schedule('prompt', '0 1 * * *', 'SELECT 1', queue => 'prompt', start_within => '30 minutes');
        SELECT recurring.schedule('fresh', '@hourly', 'SELECT 1', queue => 'fresh', overlap => 'replace');
        SELECT recurring.schedule('tell', '@manual', handler => 'work', queue => 'tell');
        SELECT recurring.configure('on_problem', 'tell');
        SELECT recurring.set_queue('narrow', max_running => 1), recurring.set_queue('closed', paused => true);
        SELECT recurring.enqueue('SELECT 1', queue => queue) FROM unnest('{{narrow,narrow,closed}}'::text[]) queue;
        SELECT recurring.enqueue(handler => 'work', key => 'answer', queue => 'answer');
        SELECT recurring.enqueue(handler => 'work', key => 'moved', queue => 'moved', on_conflict => 'replace',
                                 run_at => run_at)
        FROM unnest('{{2027-03-01 01:00Z,2027-03-01 05:00Z}}'::timestamptz[]) run_at;
        {deploy("blue", OFFERED)}""",
    "01:00": """
        SELECT recurring.complete(run_id, token, result => '{"sum": 42}')
        FROM recurring.claim('old', 9, '{left,answer}');
        SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('old', 9, '{ledger}');
        SELECT recurring.claim('old', 9, '{narrow}', lease => '1 day')""",
    "02:10": deploy("green", NEWER),
}

STORIES = {"0.1.0": [FIRST], "0.2.0": [FIRST, SECOND]}


def at(conn, time):
    conn.execute("SELECT set_config('recurring.now', %s, false)", [f"2027-03-01 {time}Z"])


def work(conn, queue):
    """Completes that queue's runs until none is left, and returns their times of day."""
    times = []
    while True:
        conn.execute("SELECT recurring.tick()")
        claimed = rows(conn, "SELECT run_id, token FROM recurring.claim('new', 1, %s)", [queue])
        if not claimed:
            return times
        conn.execute("SELECT recurring.complete(%s, %s)", claimed[0])
        time = "SELECT to_char(scheduled_for AT TIME ZONE 'UTC', 'HH24:MI') FROM recurring.runs WHERE run_id = %s"
        times.append(value(conn, time, claimed[0][0]))


def first_goes_on(conn, tokens):
    mine = "FROM recurring.runs WHERE owner = current_user"
    assert work(conn, "flaky") == work(conn, "busy") == work(conn, "later") == []
    stop = rows(conn, "SELECT recurring.heartbeat('old', %s)", [token for _, token in tokens.values()])
    assert stop == [(tokens["unwanted"][1],)]
    for job in "busy", "stuck":
        conn.execute("SELECT recurring.complete(%s, %s)", tokens[job])
    assert sorted(work(conn, "busy")) == ["02:00", "02:10"]
    assert work(conn, "stuck") == ["02:00"]
    assert work(conn, "good") == ["02:00", "22:00", "23:00"]
    assert sorted(work(conn, "follower")) == ["01:00", "02:00", "22:00", "23:00"]
    assert work(conn, "page") == ["01:00"]
    assert ("failed", "bad") in rows(conn, "SELECT problem, job FROM recurring.health WHERE owner = current_user")

    for key in "done", "failed", "later":
        stored = value(conn, f"SELECT run_id {mine} AND key = %s", key)
        assert value(conn, "SELECT recurring.enqueue('SELECT 1', key => %s)", key) == stored
    conn.execute("SELECT recurring.apply('file', %s)", [FROM_FILE])
    assert work(conn, "filed") == ["01:00", "02:00"]

    at(conn, "05:00")
    assert work(conn, "flaky") == ["01:00", "02:00", "03:00", "04:00", "05:00"]
    assert work(conn, "later") == work(conn, "once") == work(conn, "sparse") == work(conn, "interval") == ["05:00"]
    assert work(conn, "asleep") == []
    conn.execute(f"SELECT recurring.retry(run_id) {mine} AND job = 'bad' AND state = 'failed'")
    assert "01:00" in work(conn, "bad")


def second_goes_on(conn):
    mine = "FROM recurring.runs WHERE owner = current_user"
    assert work(conn, "both") == work(conn, "prompt") == work(conn, "ledger") == []
    assert work(conn, "right") == work(conn, "both") == ["01:00"]
    conn.execute("SELECT recurring.resume('ledger')")
    assert work(conn, "ledger") == ["01:00"]
    assert work(conn, "fresh") == ["05:00"]
    assert work(conn, "rule") == ["01:00", "02:00", "04:00"]
    assert work(conn, "resting") == work(conn, "moved") == ["05:00"]
    assert work(conn, "tell") != []

    assert work(conn, "narrow") == work(conn, "closed") == []
    held = "FROM recurring._runs WHERE owner = current_user AND queue = 'narrow' AND token IS NOT NULL"
    conn.execute(f"SELECT recurring.complete(run_id, token) {held}")
    conn.execute("SELECT recurring.set_queue('closed', paused => false)")
    assert work(conn, "narrow") == work(conn, "closed") == ["00:30"]

    answer = value(conn, "SELECT recurring.enqueue(handler => 'work', key => 'answer')")
    assert value(conn, f"SELECT result {mine} AND run_id = %s", answer) == {"sum": 42}
    with pytest.raises(errors.InvalidParameterValue, match=f"run {answer} has it"):
        conn.execute("SELECT recurring.enqueue(handler => 'other', key => 'answer')")

    # The older agent's restart does not undo the newer one's file.
    conn.execute(deploy("blue", OFFERED))
    assert value(conn, "SELECT priority FROM recurring.jobs WHERE name = 'deployed' AND owner = current_user") == 5
    assert work(conn, "deployed") == ["01:00", "02:00", "03:00", "04:00", "05:00"]
