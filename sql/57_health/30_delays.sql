-- Two minutes is twice the longest poll. Ready runs may wait longer, since a burst takes its time.
CREATE FUNCTION recurring._find_overdue(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'overdue', 'error', j.name COLLATE "default",
           format('It fell due %s ago, and no tick has enqueued it.', recurring._ago(j.due_at, at)),
           'Check that an agent is running, and that no open transaction has changed this job.'
    FROM recurring._jobs j
    WHERE j.owner = who AND j.due_at < at - interval '2 minutes' AND NOT j.paused AND NOT j.blocked
      AND j.run_count < j.max_runs
      AND (SELECT d.overlap = 'allow' OR recurring._blocked_since(who, j.name, d.missed) IS NULL
           FROM recurring._definitions d WHERE d.definition_id = j.definition_id AND d.owner = who)
    ORDER BY j.due_at LIMIT max_count;

    RETURN QUERY
    SELECT 'overdue', 'warning', r.job COLLATE "default",
           format('Run %s has been ready for %s, and no agent has had room for it.', r.run_id,
                  recurring._ago(r.ready_at, at)),
           'Raise --concurrency, start another agent, or give long jobs a queue of their own.'
    FROM (SELECT DISTINCT ON (r.job) r.job, r.run_id, r.ready_at FROM recurring._runs r
          WHERE r.owner = who AND r.lane IS NOT NULL AND NOT r.is_backfill AND r.ready_at < at - interval '10 minutes'
          ORDER BY r.job, r.ready_at) r
    WHERE (SELECT recurring._served(who, s.queue, s.lane, s.handler, at) FROM recurring._runs s
           WHERE s.run_id = r.run_id AND s.owner = who)
    LIMIT max_count;
END $$;

CREATE FUNCTION recurring._find_blocked(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_ago CONSTANT timestamptz := at - interval '2 minutes';
BEGIN
    RETURN QUERY
    SELECT 'blocked', 'warning', r.job COLLATE "default",
           format('Run %s %s, and later occurrences cannot start.', r.run_id,
                  CASE WHEN r.stage = 'running' THEN 'has been running for ' || recurring._ago(r.started_at, at)
                       ELSE 'is waiting to be tried again' END),
           format('Wait, or SELECT recurring.cancel(%s). A timeout stops such runs by itself.', r.run_id)
    FROM recurring._runs r,
         LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = r.job AND j.owner = who AND NOT j.paused OFFSET 0) j
    WHERE r.owner = who AND r.job IS NOT NULL AND r.attempt > 0 AND (r.stage <> 'running' OR r.started_at < long_ago)
      AND (SELECT d.overlap <> 'allow' FROM recurring._definitions d
           WHERE d.definition_id = j.definition_id AND d.owner = who)
      AND (j.due_at < long_ago AND j.run_count < j.max_runs
           OR (SELECT true FROM recurring._skips s
               WHERE s.job = r.job AND s.owner = who AND s.last_occurrence >= r.enqueued_at AND s.reason = 'overlap'
                 AND s.first_occurrence < long_ago LIMIT 1)
           OR (SELECT true FROM recurring._runs w
               WHERE w.job = r.job AND w.owner = who AND w.stage = 'waiting' AND NOT w.is_backfill AND w.due_at < long_ago
                 AND w.enqueued_at > r.started_at LIMIT 1))
    LIMIT max_count;
END $$;
