-- Work that should have started by now. The checks allow two minutes, which is twice an agent's longest poll.

CREATE FUNCTION recurring._find_overdue_jobs(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'error', j.name,
           format('It fell due %s ago, and no tick has enqueued it.', recurring._ago(j.due_at, at)),
           'Check that an agent is running, and that no open transaction has changed this job.',
           NULL::bigint, NULL::bigint, NULL, j.total, NULL, NULL
    FROM (SELECT j.name, j.due_at, count(*) OVER () AS total
          FROM (SELECT j.name, j.due_at, j.definition_id FROM recurring._jobs j
                WHERE j.owner = who AND j.due_at < at - interval '2 minutes' AND NOT j.paused AND NOT j.blocked
                  AND j.run_count < j.max_runs AND (only_job IS NULL OR j.name = only_job)
                ORDER BY j.due_at LIMIT max_read) j
          -- A job that waits for an earlier run of its own is blocked, also before a tick has marked it so.
          WHERE CASE WHEN (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                     THEN (SELECT d.overlap IN ('allow', 'replace')
                                  OR recurring._blocked_since(who, j.name, d.missed) IS NULL
                           FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = who)
                     ELSE true END
          ORDER BY j.due_at LIMIT max_count) j;
END $$;

-- Whether a job has been working off a backfill since some time.
CREATE FUNCTION recurring._backfill_moves(who name, job_name text, since timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM recurring._runs_at(who, job_name, '{running}', '{true}'))
        OR (SELECT true FROM recurring._history h
            WHERE h.job = job_name AND h.owner = who AND h.finished_at >= since AND h.is_backfill AND h.attempt > 0
            ORDER BY h.finished_at DESC LIMIT 1) IS NOT NULL;
END $$;

-- Ready runs may wait longer, since a burst takes its time. So may a backfill, for as long as its runs get their turns.
-- Those with no job are reported once for each queue.
CREATE FUNCTION recurring._find_overdue_runs(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'warning', r.job,
           format('Run %s has been ready for %s, and %s.', r.run_id, recurring._ago(r.ready_at, at),
                  CASE WHEN r.limits IS NULL THEN 'no agent has had room for it'
                       ELSE format('the queue %s runs only %s', recurring._shown(r.queue), r.limits) END),
           CASE WHEN r.limits IS NULL
                THEN 'Raise --concurrency, start another agent, or give long jobs a queue of their own.'
                ELSE 'Move some jobs to another queue, or raise the limit: '
                     || recurring._call_text('set_queue', who, r.queue, concat_ws(', ',
                            'max_running => ' || r.max_running + least(r.max_running, 2147483647 - r.max_running),
                            'max_rate => ' || r.max_rate + least(r.max_rate, 2147483647 - r.max_rate))) END,
           r.run_id, NULL::bigint, CASE WHEN r.job IS NULL THEN r.queue END, r.total, r.queue, NULL
    FROM (SELECT r.*, q.max_running, q.max_rate, recurring._limits(q) AS limits, count(*) OVER () AS total
          FROM (SELECT DISTINCT ON (r.job, r.queue) r.job, r.run_id, r.ready_at, r.queue, r.lane, r.handler,
                       r.is_backfill
                FROM recurring._runs r
                WHERE r.owner = who AND r.lane IS NOT NULL
                  AND r.ready_at < at - interval '10 minutes' AND (only_job IS NULL OR r.job = only_job)
                ORDER BY r.job, r.queue, r.is_backfill, r.ready_at, r.run_id) r
          LEFT JOIN recurring._queues q ON q.name = r.queue AND q.owner = who
          WHERE q.paused IS NOT TRUE AND recurring._served(who, r.queue, r.lane, r.handler, at)
            AND NOT (r.is_backfill AND recurring._backfill_moves(who, r.job, at - interval '10 minutes'))
          ORDER BY r.ready_at, r.run_id LIMIT max_count) r;
END $$;

CREATE FUNCTION recurring._find_blocked(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_ago CONSTANT timestamptz := at - interval '2 minutes';
BEGIN
    RETURN QUERY
    WITH started AS (
        -- Two parts, so that a long backfill is passed over in the index.
        SELECT r.job, r.run_id, r.stage, r.enqueued_at, r.started_at FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NOT NULL AND r.stage IN ('running', 'retrying')
        UNION ALL
        SELECT r.job, r.run_id, r.stage, r.enqueued_at, r.started_at FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NOT NULL AND r.stage = 'ready' AND r.is_backfill = false AND r.attempt > 0
    ), blocking AS (
        SELECT DISTINCT ON (r.job) r.*
        FROM started r,
             LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = r.job AND j.owner = who OFFSET 0) j
        WHERE (only_job IS NULL OR r.job = only_job) AND NOT j.paused
          AND (r.stage <> 'running' OR r.started_at < long_ago)
          AND (SELECT d.overlap <> 'allow' FROM recurring._definitions d
               WHERE d.definition_id = j.definition_id AND d.owner = who)
          -- A later occurrence is due, was skipped, or waits as a run.
          AND (j.due_at < long_ago AND j.run_count < j.max_runs
               OR (SELECT true FROM recurring._skips s
                   WHERE s.job = r.job AND s.owner = who AND s.last_occurrence >= r.enqueued_at
                     AND s.reason = 'overlap' AND s.first_occurrence < long_ago LIMIT 1)
               OR (SELECT true FROM recurring._runs w
                   WHERE w.job = r.job AND w.owner = who AND w.stage = 'waiting' AND NOT w.is_backfill
                     AND w.due_at < long_ago AND w.enqueued_at > r.started_at LIMIT 1))
        ORDER BY r.job, r.started_at
    )
    SELECT 'blocked', 'warning', r.job,
           format('Run %s %s, and later occurrences cannot start.', r.run_id,
                  CASE WHEN r.stage = 'running' THEN 'has been running for ' || recurring._ago(r.started_at, at)
                       ELSE 'is waiting to be tried again' END),
           format('A timeout stops such runs by itself. Wait, or SELECT recurring.cancel(%s);', r.run_id),
           r.run_id, NULL::bigint, NULL, r.total, NULL, NULL
    FROM (SELECT r.*, count(*) OVER () AS total FROM blocking r ORDER BY r.job LIMIT max_count) r;
END $$;

CREATE FUNCTION recurring._find_paused_queues(who name, max_count bigint) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'paused_queue', 'warning', NULL, format('The queue %s is paused.', recurring._shown(q.name)),
           recurring._call_text('set_queue', who, q.name, 'paused => false'),
           NULL::bigint, NULL::bigint, q.name, count(*) OVER (), q.name, NULL
    FROM recurring._queues q WHERE q.owner = who AND q.paused ORDER BY q.name LIMIT max_count;
END $$;
