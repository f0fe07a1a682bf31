"""Any sequence of calls keeps the ledger. The clock is the test's, and the occurrences are worked out here."""

import sys
from collections import Counter
from contextlib import nullcontext
from datetime import timedelta

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from psycopg.errors import ObjectNotInPrerequisiteState

from faults import ledger
from faults.sessions import EFFECT, START, minute, stale_token

RRULE = "DTSTART:20270301T000000Z\nRRULE:FREQ=MINUTELY;INTERVAL=3"
STEPS = {"* * * * *": 1, "*/2 * * * *": 2, "*/5 * * * *": 5, RRULE: 3}
LIMIT = 3

SETTINGS = {
    "missed": st.sampled_from(["latest", "all", "skip"]),
    "grace": st.sampled_from(["20 seconds", "5 minutes"]),
    "overlap": st.sampled_from(["wait", "skip", "allow", "replace"]),
    "max_attempts": st.sampled_from([1, 3]),
    "retry_delay": st.sampled_from(["0 seconds", "70 seconds"]),
    "rerun_lost": st.sampled_from([None, True, False]),
    "queue": st.sampled_from(["default", "narrow"]),
    "start_within": st.sampled_from([None, None, "200 seconds"]),
    "pause_on_failure": st.sampled_from([False, False, True]),
    "keep_history": st.sampled_from([None, "1 day"]),
    "jitter": st.sampled_from([None, "50 seconds", "3 minutes"]),
    "sql": st.sampled_from([EFFECT, f"{EFFECT} -- changed"]),
    "schedule": st.sampled_from(list(STEPS)),
}


def is_allowed(definition):
    return (definition["overlap"], definition["missed"]) != ("replace", "all")


DEFINITIONS = st.fixed_dictionaries(SETTINGS).filter(is_allowed)
# What each name is for. "filed" and "filed too" come from apply.
OWN = {"leader": {}, "limited": {"max_runs": LIMIT}, "weekdays": {"except_calendar": "closed"}}
OWN_NAMES = st.sampled_from(list(OWN))
FILES = st.dictionaries(st.sampled_from(["filed", "filed too"]), DEFINITIONS)
PICKS = st.integers(0, 20)
JOBS = """
    SELECT j.*, coalesce(c.dates, '{}') AS closed
    FROM recurring.jobs j LEFT JOIN recurring.calendars c ON c.name = j.except_calendar ORDER BY j.name"""

ENQUEUED = """
    SELECT job, scheduled_for FROM recurring.runs WHERE run_id > %s AND origin = 'schedule' ORDER BY 2, job_id"""
SEEN = """
    SELECT reason FROM recurring.skips UNION SELECT origin FROM recurring.runs UNION SELECT state FROM recurring.runs
    UNION SELECT outcome FROM recurring.attempts UNION SELECT action FROM recurring.changes
    UNION SELECT 'replaced' FROM recurring.runs WHERE error LIKE 'replaced by%'
    UNION SELECT 'joined' FROM recurring.runs WHERE job = 'join' AND origin = 'after'
    UNION SELECT 'paused by a failure' FROM recurring.changes WHERE new_value ? 'failed_run'"""


class Timeline:
    """The occurrences of one job, under each timing that it has had."""

    def __init__(self, now):
        self.past = []
        self.since = now
        self.timing = None

    def until(self, end):
        step, closed = self.timing
        minutes = map(minute, range(int((end - START).total_seconds() // 60) + 1))
        return self.past + [m for m in minutes if m > self.since and m.minute % step == 0 and m.date() not in closed]

    def change(self, timing, old_until, now):
        if self.timing:
            self.past = self.until(old_until)
        self.since, self.timing = now, timing


class Scheduler(RuleBasedStateMachine):
    def __init__(self, scene, session, seen):
        super().__init__()
        scene.clear()
        self.scene, self.db, self.seen = scene, session, seen
        self.jobs, self.timelines, self.attempts = {}, {}, []
        self.all_paused = False
        self.narrow = (None, False)
        self.db.set_calendar("closed", "{}")

    @initialize(leader=DEFINITIONS, other=DEFINITIONS, name=OWN_NAMES, file=FILES)
    def start(self, leader, other, name, file):
        self.db.schedule("leader", **leader)
        self.db.schedule("follower", sql=EFFECT, after="leader", max_attempts=2)
        self.db.schedule("second", sql=EFFECT, after="leader", queue="narrow", start_within="5 minutes")
        self.db.schedule("join", sql=EFFECT, after_all="{follower,second}")
        self.db.schedule(name, **other, **OWN[name])
        self.db.apply("file", file)
        self.occurrences_add_up()
        self.wait_tick_and_claim(150)

    def pick(self, number):
        return list(self.jobs)[number % len(self.jobs)]

    # Operators

    @rule(name=OWN_NAMES, definition=DEFINITIONS)
    def schedule(self, name, definition):
        self.db.schedule(name, **definition, **OWN[name])

    @rule(number=PICKS, column=st.sampled_from(list(SETTINGS)), definition=DEFINITIONS)
    def update(self, number, column, definition):
        job = self.jobs[self.pick(number)]
        if job.schedule and is_allowed(job._asdict() | {column: definition[column]}):
            self.db.rows(f"UPDATE recurring.jobs SET {column} = %s WHERE name = %s", definition[column], job.name)

    @rule(name=st.sampled_from(["limited", "weekdays"]))
    def unschedule(self, name):
        assert self.db.unschedule(name) == (name in self.jobs)

    @rule(name=st.sampled_from(["limited", "weekdays"]))
    def purge(self, name):
        runs = self.db.rows("SELECT run_id, state FROM recurring.runs WHERE job = %s", name)
        if name in self.jobs and all(run.state != "running" for run in runs):
            assert self.db.unschedule(name, purge=True)
            assert self.db.rows("SELECT FROM recurring.runs WHERE job = %s", name) == []
            self.db.rows("DELETE FROM effects WHERE run_id = ANY (%s)", [run.run_id for run in runs])
            del self.jobs[name]

    @rule(max_running=st.sampled_from([None, 1, 1, 2]), paused=st.sampled_from([False, False, True]))
    def set_queue(self, max_running, paused):
        self.db.set_queue("narrow", max_running, paused)
        self.narrow = (max_running, paused)

    @rule(number=PICKS)
    def pause_for_a_while(self, number):
        self.db.pause(self.pick(number), until=self.scene.now + timedelta(seconds=100))

    @rule(file=FILES)
    def apply(self, file):
        self.db.apply("file", file)

    @rule(closed=st.sets(st.sampled_from([minute(0).date(), minute(10).date()])))
    def set_calendar(self, closed):
        self.db.set_calendar("closed", "{" + ",".join(map(str, closed)) + "}")

    @rule(number=PICKS, catch_up=st.sampled_from([None, True, False]))
    def pause_or_resume(self, number, catch_up):
        name = self.pick(number)
        self.db.resume(name, catch_up) if self.jobs[name].paused else self.db.pause(name)

    @rule(pausing=st.sampled_from([False, False, True]))
    def pause_or_resume_all(self, pausing):
        self.db.pause_all() if pausing else self.db.resume_all()
        self.all_paused = pausing

    @rule(number=PICKS)
    def run_now(self, number):
        self.db.run_now(self.pick(number))

    @rule(number=PICKS, minutes=st.integers(0, 4))
    def backfill(self, number, minutes):
        name, now = self.pick(number), self.scene.now
        covered = "SELECT scheduled_for FROM recurring.runs WHERE job = %s AND state NOT IN ('failed', 'cancelled')"
        before = Counter(self.db.column(covered, name))
        count = self.db.backfill(name, now - timedelta(minutes=minutes), now)
        added = Counter(self.db.column(covered, name)) - before
        assert len(added) == added.total() == count
        assert not added.keys() & before.keys()

    @rule(delay=st.sampled_from([0, 45]), queue=SETTINGS["queue"], keyed=st.sampled_from([None, "keep", "replace"]))
    def enqueue(self, delay, queue, keyed):
        holder = self.db.find_run("key") if keyed else None
        options = {"key": "key", "on_conflict": keyed} if keyed else {}
        run_at = self.scene.now + timedelta(seconds=delay)
        run_id = self.db.enqueue(EFFECT, run_at=run_at, max_attempts=2, queue=queue, **options)
        if keyed == "replace":
            assert self.db.state(run_id) in ("queued", "retrying")
            assert holder in (None, run_id) or self.db.state(holder) not in ("queued", "retrying")
        else:
            assert holder in (None, run_id) or self.db.state(holder) == "running"  # and is being cancelled
        assert self.db.state(run_id) != "cancelled"

    @rule(number=PICKS)
    def cancel(self, number):
        if runs := sorted(self.db.unfinished()):
            assert self.db.cancel(runs[number % len(runs)].run_id)

    @rule(number=PICKS)
    def retry(self, number):
        query = """
            SELECT run_id FROM recurring.runs
            WHERE state IN ('failed', 'cancelled') AND (job IS NULL OR job = ANY (%s)) ORDER BY 1"""
        if ended := self.db.column(query, list(self.jobs)):
            run_id = ended[number % len(ended)]
            assert self.db.retry(run_id) == self.db.retry(run_id)

    # Workers

    @rule(seconds=st.sampled_from([10, 30, 60, 150, 400]))
    def wait(self, seconds):
        self.scene.now += timedelta(seconds=seconds)

    @rule()
    def tick(self):
        """pending() does not foresee that the tick first ends a lost or late run, or gives one back to max_runs."""
        known = max(self.db.column("SELECT run_id FROM recurring.runs"), default=0)
        unfinished = {run.run_id: run.job for run in self.db.unfinished()}
        pending = [(row.job, row.scheduled_for) for row in self.db.pending()]
        count = self.db.tick()
        enqueued = self.db.rows(ENQUEUED, known)
        freed = [unfinished[run_id] for run_id in unfinished.keys() - {run.run_id for run in self.db.unfinished()}]
        freed += [job.name for job in self.jobs.values() if job.state == "finished"]
        paused_by_a_failure = self.db.column(
            "SELECT name FROM recurring.jobs WHERE paused_by_run = ANY (%s)", list(unfinished)
        )
        pending = [(job, instant) for job, instant in pending if job not in paused_by_a_failure]
        assert [run for run in enqueued if run in pending or run.job not in freed] == pending
        assert count == len(enqueued)
        self.seen["pending"] += len(pending)

    @rule(count=st.sampled_from([1, 10]))
    def claim(self, count):
        claimed = self.db.claim("worker", count, lease="100 seconds")
        assert not (claimed and self.all_paused)
        self.occurrences_add_up()  # A claim can fail a late run, and so pause its job.
        runs = self.db.rows("SELECT run_id, job, origin, queue FROM recurring.runs WHERE state = 'running'")
        if any(attempt.queue == "narrow" for attempt in claimed):
            max_running, paused = self.narrow
            assert not paused
            assert max_running is None or sum(run.queue == "narrow" for run in runs) <= max_running
        running, origins = Counter(run.job for run in runs), {run.run_id: run.origin for run in runs}
        for attempt in (attempt for attempt in claimed if attempt.job):
            job, origin = self.jobs[attempt.job], origins[attempt.run_id]
            assert (attempt.job_id, attempt.sql) == (job.job_id, job.sql)
            assert job.overlap == "allow" or running[job.name] == 1
            assert not job.paused or origin == "manual"
            if job.start_within and origin == "schedule":
                assert self.scene.now <= attempt.scheduled_for + job.start_within
            if (job.missed, origin, attempt.attempt) == ("skip", "schedule", 1):
                assert self.scene.now <= attempt.scheduled_for + job.grace + (job.jitter or timedelta())
        self.attempts += claimed

    @rule(seconds=st.sampled_from([30, 60, 150]))
    def wait_tick_and_claim(self, seconds):
        self.wait(seconds)
        self.tick()
        self.claim(10)

    @precondition(lambda self: self.attempts)
    @rule(number=PICKS, how=st.sampled_from(["execute", "complete", "fail", "release", "unclaim"]))
    def end_attempt(self, number, how):
        attempt = self.attempts.pop(number % len(self.attempts))
        query = "SELECT 1 FROM recurring.runs WHERE run_id = %s AND attempt = %s AND state = 'running'"
        held = self.db.rows(query, attempt.run_id, attempt.attempt)
        with nullcontext() if held else stale_token():
            self.end(how, attempt.run_id, attempt.token)
        self.seen["ended" if held else "stale token"] += 1

    @precondition(lambda self: self.attempts)
    @rule(seconds=st.sampled_from([0, 150]), how=st.sampled_from(["execute", "fail"]))
    def end_every_attempt(self, seconds, how):
        self.wait(seconds)
        self.tick()
        while self.attempts:
            self.end_attempt(0, how)

    def execute(self, *key):
        """Work that was cancelled or paused since its claim does not begin, and goes back."""
        try:
            self.db.execute(*key)
        except ObjectNotInPrerequisiteState:
            self.db.release(*key, started=False)
            self.seen["not begun"] += 1

    def end(self, how, *key):
        if how == "execute":
            self.execute(*key)
        elif how == "complete":
            with self.db.conn.transaction():
                self.db.rows("INSERT INTO effects VALUES (%s)", key[0])
                self.db.complete(*key)
        elif how == "fail":
            self.db.fail(*key, "no")
        else:
            self.db.release(*key, started=how == "release")

    @precondition(lambda self: self.attempts)
    @rule()
    def heartbeat(self):
        self.db.heartbeat("worker", [attempt.token for attempt in self.attempts], "100 seconds")

    @rule()
    def work_off(self):
        """Afterwards each run that is left has a reason to wait, and it is not the lack of an agent."""
        self.db.work_off()
        assert self.db.pending() == []
        assert [run for run in self.db.unfinished() if (run.waiting_for or "").startswith("an agent")] == []

    # The ledger

    @invariant()
    def occurrences_add_up(self):
        before, now = {job.job_id: job for job in self.jobs.values()}, self.scene.now
        self.jobs = {job.name: job for job in self.db.rows(JOBS)}
        for job in (job for job in self.jobs.values() if job.schedule):
            before.pop(job.job_id, None)
            timeline = self.timelines.setdefault(job.job_id, Timeline(now))
            finished = job.run_count == job.max_runs
            if (timing := (STEPS[job.schedule], job.closed)) != timeline.timing:
                timeline.change(timing, self.last_accounted(job) if finished else now, now)
            until = self.last_accounted(job) if finished else min(now, job.next_run_at - timedelta(microseconds=1))
            ledger.check_occurrences(self.db.conn, job.job_id, timeline.until(until))
        for removed in (job for job in before.values() if job.schedule):
            until = self.last_accounted(removed) if removed.state == "finished" else now
            ledger.check_occurrences(self.db.conn, removed.job_id, self.timelines[removed.job_id].until(until))

    def last_accounted(self, job):
        return ledger.accounted(self.db.conn, job.job_id)[-1][1]

    def teardown(self):
        """Everything drains, and adds up. Hypothesis also calls this after a failure, which must stay visible."""
        if sys.exc_info()[0]:
            return
        self.db.resume_all()
        self.db.set_queue("narrow", 1, False)
        self.db.rows(
            "UPDATE recurring.jobs SET paused = false, pause_on_failure = false WHERE paused OR pause_on_failure"
        )
        for _ in range(2):
            self.wait(200)
            self.db.work_off()
        assert self.db.unfinished() == []
        overdue = "SELECT name FROM recurring.jobs WHERE next_run_at + coalesce(jitter, '0') <= %s"
        assert self.db.rows(overdue, self.scene.now) == []
        self.occurrences_add_up()
        ledger.check_effects(self.db.conn)
        ledger.check_attempts(self.db.conn)
        ledger.check_followers(self.db.conn, "leader", "follower")
        ledger.check_join(self.db.conn, ["follower", "second"], "join")
        counts = """
            SELECT j.name FROM recurring.jobs j
            WHERE j.run_count > j.max_runs OR j.run_count <> (
                SELECT count(*) FROM recurring.runs r WHERE r.job_id = j.job_id AND r.origin = 'schedule')"""
        assert self.db.rows(counts) == []
        self.seen.update(self.db.column(SEEN))


def test_any_sequence_of_calls_keeps_the_ledger(scene, one):
    seen = Counter()
    # Shrinking a failure would take many minutes.
    options = settings(max_examples=60, stateful_step_count=50, phases=[Phase.generate], report_multiple_bugs=False)
    run_state_machine_as_test(lambda: Scheduler(scene, one, seen), settings=options)
    expected = "pending ended missed overlap paused removed backfill retry after lost cancelled failed late"
    assert {*expected.split(), "stale token", "not begun", "replaced", "paused by a failure", "joined", "purged"} <= (
        +seen
    ).keys()
