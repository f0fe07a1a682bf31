"""The guarantees as checks on the public views and on what jobs really did. `conn` is a psycopg connection."""

from collections import Counter, defaultdict
from itertools import pairwise

from support import rows


def accounted(conn, job_id):
    """A job's scheduled runs and skipped ranges, each as its first and last occurrence, in order."""
    query = """
        SELECT scheduled_for, scheduled_for FROM recurring.runs WHERE job_id = %s AND origin = 'schedule'
        UNION ALL
        SELECT first_occurrence, last_occurrence FROM recurring.skips WHERE job_id = %s
        ORDER BY 1"""
    return rows(conn, query, job_id, job_id)


def check_occurrences(conn, job_id, occurrences):
    """The job's runs and skipped ranges cover each of these occurrences once, and nothing else."""
    position = {instant: number for number, instant in enumerate(occurrences)}
    covered = Counter()
    for first, last in accounted(conn, job_id):
        assert {first, last} <= position.keys(), (
            f"job {job_id}: {first} to {last} are not occurrences behind its cursor"
        )
        covered.update(occurrences[position[first] : position[last] + 1])
    wrong = {str(instant): covered[instant] for instant in occurrences if covered[instant] != 1}
    assert not wrong, f"job {job_id}: occurrences that vanished or doubled"


def check_effects(conn):
    """Each transactional run that succeeded has one row in the table `effects`, and there is no other row."""
    query = """
        SELECT run_id, a.successes, e.effects
        FROM (SELECT run_id, count(*) AS successes FROM recurring.attempts WHERE outcome = 'succeeded' AND transactional
              GROUP BY run_id) a
        FULL JOIN (SELECT run_id, count(*) AS effects FROM effects GROUP BY run_id) e USING (run_id)
        WHERE (a.successes, e.effects) IS DISTINCT FROM (1, 1)"""
    assert rows(conn, query) == [], "runs whose effects do not match their record"


def check_attempts(conn):
    """A run's attempts are numbered without a hole, and only its last can be under way or a success."""
    query = """
        SELECT r.run_id, r.state, r.attempt, array_agg(a.outcome ORDER BY a.attempt)
        FROM recurring.runs r LEFT JOIN recurring.attempts a USING (run_id)
        GROUP BY r.run_id, r.state, r.attempt
        HAVING count(DISTINCT a.attempt) <> r.attempt OR count(a.attempt) <> r.attempt
            OR count(*) FILTER (WHERE a.outcome = 'succeeded') <> (r.state = 'succeeded')::integer
            OR count(a.attempt) FILTER (WHERE a.outcome IS NULL) <> (r.state = 'running')::integer"""
    assert rows(conn, query) == [], "runs whose attempts do not add up"


def check_followers(conn, leader, follower):
    """Each success of the leader has one run of the follower, for the same instant, and nothing else has one."""
    query = "SELECT scheduled_for FROM recurring.runs WHERE job = %s AND %s IN (state, origin) ORDER BY 1"
    assert rows(conn, query, follower, "after") == rows(conn, query, leader, "succeeded"), f"{follower} after {leader}"


def check_apart(spans):
    """No two of one job's spans overlap. A span is the job, a start, an end and a label."""
    by_job = defaultdict(list)
    for job, *span in spans:
        by_job[job].append(span)
    overlaps = [
        (job, earlier, later)
        for job, its_spans in by_job.items()
        for earlier, later in pairwise(sorted(its_spans))
        if later[0] < earlier[1]
    ]
    assert overlaps == []


def check_at_most(limit, spans):
    """No more than that many spans, of any job, overlap."""
    under_way = 0
    for _, step in sorted(event for _, start, end, _ in spans for event in ((start, 1), (end, -1))):
        under_way += step
        assert under_way <= limit


def recorded_spans(conn, jobs):
    query = """
        SELECT r.job, a.started_at, a.finished_at, run_id || '/' || a.attempt
        FROM recurring.attempts a JOIN recurring.runs r USING (run_id) WHERE r.job = ANY (%s)"""
    return rows(conn, query, list(jobs))


def check_join(conn, leaders, join):
    """The join has a run for each instant for which all leaders have succeeded, and no more than any has successes."""
    query = "SELECT scheduled_for FROM recurring.runs WHERE job = %s AND %s IN (state, origin)"
    successes = [Counter(rows(conn, query, leader, "succeeded")) for leader in leaders]
    joined = Counter(rows(conn, query, join, "after"))
    backfilled = set(rows(conn, query, join, "backfill"))
    complete = set.intersection(*map(set, successes))
    assert complete - backfilled <= joined.keys() <= complete, f"{join} after {leaders}"
    assert [at for at in joined if joined[at] > 1 + sum(each[at] - 1 for each in successes)] == [], f"{join} ran twice"
