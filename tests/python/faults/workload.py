"""Jobs of every kind and policy, each due every second, and the ledger that they must keep whatever happens.

All work leaves beats, in the server's log or in a file. No rollback removes those, so they show when it really ran.
"""

import itertools
import re
from collections import Counter, defaultdict
from datetime import timedelta

from psycopg.types.json import Jsonb

from agents import shell
from faults import ledger
from faults.sessions import EFFECT
from support import rows, value, wait_for

LEASE = 1.5
LONG = 10  # seconds, so that lost work would go on well past its lease; cut short once all is calm
RRULE = "FREQ=SECONDLY"
SECOND = timedelta(seconds=1)
SERVER = {"fsync": "off", "log_min_error_statement": "panic", "log_error_verbosity": "terse"}

SETUP = """
CREATE TABLE effects (run_id bigint);
CREATE TABLE calm ();
CREATE SEQUENCE luck;
CREATE SEQUENCE fate;
SELECT recurring.set_queue('narrow', 2);
CREATE FUNCTION toil(job text, seconds float) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    until timestamptz := clock_timestamp() + make_interval(secs => seconds);
BEGIN
    LOOP
        RAISE LOG 'beat % % %', job, split_part(current_setting('application_name'), ' ', 3),
            extract(epoch FROM clock_timestamp());
        EXIT WHEN clock_timestamp() >= until OR job LIKE 'long-%' AND EXISTS (SELECT FROM calm);
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$"""

# The beats come from a child of the handler. Its input is their number.
HANDLERS = {
    "toil": shell("""
        count=$(cat)
        for _ in $(seq "$count"); do
            echo "beat $RECURRING_JOB $RECURRING_RUN_ID/$RECURRING_ATTEMPT $(date +%s.%N)" >> beats
            [ -e calm ] && break
            sleep 0.2
        done &
        wait"""),
    "toil_async": {"python": "toil:toil", "concurrency": 5},
}
# The same as an async function, whose attempts share a worker.
MODULE = f"""
import asyncio, os, time

async def toil(run):
    if run.transactional:
        await run.async_connection.execute("{EFFECT}")
    for _ in range(run.args):
        with open("beats", "a") as beats:
            beats.write(f"beat {{run.job}} {{run.run_id}}/{{run.attempt}} {{time.time()}}\\n")
        if os.path.exists("calm"):
            break
        await asyncio.sleep(0.2)
"""


def transactional(name, seconds, then="", **settings):
    return name, {"sql": f"{EFFECT}; SELECT toil('{name}', {seconds}); {then}", **settings}


def statements(name, seconds, **settings):
    sql = f"SELECT toil('{name}', {seconds}); SELECT toil('{name}', 0)"
    return name, {"sql": sql, "transactional": False, **settings}


def handler(name, seconds, **settings):
    return name, {"handler": "toil", "args": round(seconds / 0.2), **settings}


def shared(name, seconds, **settings):
    return handler(name, seconds, handler="toil_async", **settings)


def policies():
    for missed, overlap in itertools.product(("latest", "all", "skip"), ("wait", "skip", "allow")):
        # Work that outlasts its interval brings the policies into play, but would leave a backlog that only grows.
        seconds = 0.1 if (missed, overlap) == ("all", "wait") or overlap == "allow" else 1.2
        yield transactional(f"{missed}-{overlap}", seconds, missed=missed, overlap=overlap, grace="1s")


JOBS = dict(
    [
        *policies(),
        transactional("long-sql", LONG),
        statements("long-statements", LONG, rerun_lost=True),
        handler("long-handler", LONG, max_attempts=2, retry_delay="0.2s"),
        statements("statements-once", 0.6),
        handler("handler-once", 0.6),
        shared("long-shared", LONG, max_attempts=2, retry_delay="0.2s"),
        shared("shared-once", 0.6),
        shared("shared-transactional", 0.6, transactional=True),
        shared("shared-too-slow", 1, timeout="0.3s", rerun_lost=True),
        *(transactional(f"narrow-{number}", 0.5, queue="narrow") for number in range(3)),
        handler("replaced", 1.4, overlap="replace"),
        transactional("windowed", 1.2, missed="all", start_within="2s"),
        transactional("pausing", 0, "SELECT 1 / (nextval('fate') % 4)", pause_on_failure=True, keep_history="1 day"),
        transactional("rrule", 0, schedule=RRULE),
        transactional("jittered", 0, jitter="2s", missed="all"),
        transactional("limited", 0.1, max_runs=5),
        transactional("too-slow", 60, timeout="0.3s"),
        transactional(
            "unlucky", 0, "SELECT 1 / (nextval('luck') % 3 / 2)", max_attempts=2, retry_delay="0.2s", on_failure="alarm"
        ),
        transactional("alarm", 0, schedule="@manual"),
        transactional("extract", 0.1, missed="all"),
        handler("transform", 0.2, schedule=None, after="extract"),
        transactional("report", 0.1, schedule=None, after="transform"),
        transactional("audit", 0, schedule=None, after="extract"),
        transactional("publish", 0, schedule=None, after_all=["report", "audit"]),
        transactional("fan-out", 0, f"SELECT recurring.enqueue('{EFFECT}')"),
    ]
)
NARROW = {name for name, job in JOBS.items() if job.get("queue") == "narrow"}
EXCLUSIVE = {name for name, job in JOBS.items() if job.get("overlap") != "allow"}

# What must have happened for the ledger to mean something: a query, and what it must give.
DAMAGE = {
    """SELECT CASE WHEN r.handler IS NOT NULL THEN r.handler WHEN a.transactional THEN 'sql' ELSE 'statements' END
       FROM recurring.attempts a JOIN recurring.runs r USING (run_id)
       WHERE a.error LIKE 'the lease % ran out'""": {"sql", "statements", "toil", "toil_async"},
    # Once all is calm, no handler lasts long enough to be replaced.
    "SELECT job FROM recurring.runs WHERE error LIKE 'replaced by run %'": {"replaced"},
}
PROGRESS = {
    "SELECT job FROM recurring.runs WHERE state = 'succeeded'": JOBS.keys()
    - {"too-slow", "shared-too-slow", "replaced"},
    "SELECT outcome FROM recurring.attempts": {"failed", "timed_out", "lost"},
    "SELECT reason FROM recurring.skips": {"missed", "overlap", "late"},
    "SELECT job FROM recurring.changes WHERE new_value ? 'failed_run'": {"pausing"},
    "SELECT name FROM recurring.jobs WHERE state = 'finished'": {"limited"},
}


def lacking(conn, evidence):
    return set().union(*(wanted - {row[0] for row in rows(conn, query)} for query, wanted in evidence.items()))


def define(conn):
    conn.execute(SETUP)
    timing = {"schedule": "1 second", "start_at": value(conn, "SELECT date_trunc('second', now() + '1s')").isoformat()}
    conn.execute("SELECT recurring.apply('soak', %s)", [Jsonb({name: timing | job for name, job in JOBS.items()})])


def drain(conn, folder):
    """Wait until every job has gone on by itself, then end the schedules and wait for the last run."""
    (folder / "calm").touch()
    calm_since = value(conn, "INSERT INTO calm DEFAULT VALUES RETURNING now()")
    wait_until_empty(lambda: lacking(conn, PROGRESS))
    conn.execute("UPDATE recurring.jobs SET pause_on_failure = false, paused = false WHERE name = 'pausing'")
    # A failure may have paused it once more just before.
    conn.execute("SELECT recurring.resume('pausing')")
    behind = "SELECT name FROM recurring.jobs WHERE next_run_at <= %s"
    wait_until_empty(lambda: rows(conn, behind, calm_since))
    conn.execute("UPDATE recurring.jobs SET end_at = now() WHERE schedule <> '@manual'")
    unfinished = "SELECT run_id, job, state, waiting_for FROM recurring.runs WHERE finished_at IS NULL"
    wait_until_empty(lambda: rows(conn, unfinished))


def wait_until_empty(observe):
    try:
        wait_for(lambda: not observe(), timeout=120)
    except AssertionError:
        assert not observe()


def check_records(conn):
    """The ledger, by the public views and the table of effects."""
    query = "SELECT job_id, start_at, end_at, max_runs, run_count FROM recurring.jobs WHERE schedule <> '@manual'"
    for job_id, start, end, max_runs, run_count in rows(conn, query):
        # A tick may have come between end_at and the update that set it.
        last = ledger.accounted(conn, job_id)[-1][1]
        count = ((last if max_runs else max(last, end)) - start) // SECOND + 1
        ledger.check_occurrences(conn, job_id, [start + number * SECOND for number in range(count)])
        scheduled = value(conn, "SELECT count(*) FROM recurring.runs WHERE job_id = %s AND origin = 'schedule'", job_id)
        assert scheduled == run_count == (max_runs or run_count)
    assert rows(conn, "SELECT * FROM recurring.skips WHERE job IN ('all-wait', 'all-allow', 'extract')") == []
    ledger.check_effects(conn)
    ledger.check_attempts(conn)
    ledger.check_apart(ledger.recorded_spans(conn, EXCLUSIVE))
    ledger.check_followers(conn, "extract", "transform")
    ledger.check_followers(conn, "transform", "report")
    ledger.check_join(conn, ["report", "audit"], "publish")
    ledger.check_at_most(2, ledger.recorded_spans(conn, NARROW))
    too_late = """
        SELECT run_id FROM recurring.attempts a JOIN recurring.runs r USING (run_id)
        WHERE r.job = 'windowed' AND r.origin = 'schedule' AND a.outcome <> 'succeeded'
          AND a.started_at > r.scheduled_for + '2 seconds'"""
    assert rows(conn, too_late) == []

    runs = rows(conn, "SELECT job, state, origin FROM recurring.runs")
    states, origins = Counter(run[:2] for run in runs), Counter(run[2] for run in runs)
    assert origins["on_failure"] == states["unlucky", "failed"]
    assert origins["enqueue"] == states["fan-out", "succeeded"]
    blamed = """
        SELECT r.job, a.error FROM recurring.attempts a JOIN recurring.runs r USING (run_id)
        WHERE a.outcome = 'failed' AND coalesce(r.job, '') NOT IN ('unlucky', 'pausing')"""
    assert rows(conn, blamed) == [], "a fault was taken for the job's own failure"


def real_spans(*logs):
    """Each execution as its job, its first and last beat, and its run and attempt."""
    beats = defaultdict(list)
    for log in logs:
        for job, attempt, instant in re.findall(r"beat (\S+) (\d+/\d+) ([\d.]+)$", log.read_text(), re.MULTILINE):
            beats[job, attempt].append(float(instant))
    return [(job, min(instants), max(instants), attempt) for (job, attempt), instants in beats.items()]


def check_executions(conn, *logs):
    """The ledger, by what really ran."""
    spans = real_spans(*logs)
    ledger.check_apart(span for span in spans if span[0] in EXCLUSIVE)
    ledger.check_at_most(2, [span for span in spans if span[0] in NARROW])
    query = """
        SELECT run_id || '/' || a.attempt, a.outcome
        FROM recurring.attempts a JOIN recurring.runs r USING (run_id) WHERE r.job IS NOT NULL"""
    recorded, executed = dict(rows(conn, query)), {span[3] for span in spans}
    assert executed - recorded.keys() == set(), "work without an attempt"
    assert {attempt for attempt in recorded.keys() - executed if recorded[attempt] == "succeeded"} == set()
    assert [span for span in spans if span[0].endswith("-once") and not span[3].endswith("/1")] == []
