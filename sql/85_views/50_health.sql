-- What is wrong, from the stored state alone. Each check reads an index of suspects or a bounded sample, and stops
-- after max_count findings.

CREATE TYPE recurring._finding AS (problem text, severity text, job text, detail text, hint text);

CREATE FUNCTION recurring._ago(instant timestamptz, at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN recurring._duration_text(date_trunc(CASE WHEN at - instant < interval '2 hours' THEN 'minute'
                                                WHEN at - instant < interval '2 days' THEN 'hour'
                                                ELSE 'day' END, at - instant));

-- Jobs and ready runs that no live agent would take. Jobs are looked at by route: one probe for each queue and handler.
CREATE FUNCTION recurring._find_unserved(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE route(key, queue, lane, handler) AS (
        SELECT '' COLLATE "C", '' COLLATE "C", '' COLLATE "C", '' COLLATE "C"
        UNION ALL
        SELECT d.* FROM route r, LATERAL (
            SELECT d.route, d.queue, d.lane, d.handler FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route > r.key ORDER BY d.route LIMIT 1) d
    ), unserved AS (
        SELECT d.name AS job, r.queue, r.handler
        FROM route r, LATERAL (
            SELECT d.name FROM recurring._definitions d
            WHERE d.in_force AND d.owner = who AND d.route = r.key
              AND (SELECT NOT j.paused AND j.run_count < j.max_runs AND (j.passive OR j.next_run_at IS NOT NULL)
                   FROM recurring._jobs j WHERE j.job_id = d.job_id AND j.owner = who)
            LIMIT max_count) d
        WHERE r.lane <> '' AND NOT recurring._served(who, r.queue, r.lane, r.handler, at)
        UNION ALL
        SELECT r.job, in_queue, r.handler
        FROM recurring._ready_queues(who) in_queue, unnest(recurring._lanes(NULL, true)) in_lane, LATERAL (
            SELECT DISTINCT r.job, r.handler FROM (
                SELECT r.job, r.handler FROM recurring._runs r
                WHERE r.owner = who AND r.queue = in_queue AND r.lane = in_lane
                ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id
                LIMIT CASE WHEN in_lane = 'handler' THEN 100000 ELSE 1000 END) r) r
        WHERE NOT recurring._served(who, in_queue, in_lane, r.handler, at)
    )
    SELECT DISTINCT 'unserved', 'error', u.job COLLATE "default",
           format('No live agent takes %s in the queue %s.',
                  coalesce('the handler ' || nullif(recurring._shown(u.handler), 'NULL'), 'this SQL'),
                  recurring._shown(u.queue)) COLLATE "default",
           recurring._agent_hint(who, u.queue, u.handler) COLLATE "default"
    FROM (SELECT * FROM unserved LIMIT 2 * max_count) u;
END $$;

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

CREATE FUNCTION recurring._find_failed(who name, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'failed', 'error', h.job COLLATE "default",
           format('Run %s, for %s, failed: %s', h.run_id, recurring._instant_text(h.scheduled_for),
                  recurring._head(split_part(h.error, E'\n', 1), 200)),
           format('Mend the cause, then SELECT recurring.retry(%1$s); or dismiss it with recurring.cancel(%1$s).',
               h.run_id)
    FROM recurring._history h
    WHERE h.unresolved AND h.owner = who
      AND (SELECT d.missed = 'all' OR h.run_id = coalesce(recurring._last_result(who, h.job), h.run_id)
           FROM recurring._jobs j,
                LATERAL (SELECT d.missed FROM recurring._definitions d
                         WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
           WHERE j.job_id = h.job_id AND j.owner = who)
    LIMIT max_count;

    RETURN QUERY
    SELECT 'tick_error', 'error', j.name COLLATE "default", 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.'
    FROM recurring._jobs j WHERE j.tick_error IS NOT NULL AND j.owner = who LIMIT max_count;
END $$;

-- The nearest and the farthest next runs: the first are about to matter, and a clock that was ahead leaves the last.
CREATE FUNCTION recurring._find_stale(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'clock', 'warning', j.name COLLATE "default",
           format('Its next run, %s, is not the one that its schedule names.', recurring._instant_text(j.next_run_at)),
           'Check the server''s clock and time zone data. Ticks mend this by themselves, and record it in changes.'
    FROM recurring._jobs j,
         LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                  WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
    WHERE j.owner = who AND j.job_id = ANY (ARRAY(
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
               ORDER BY s.due_at LIMIT 250)
              UNION ALL
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
               ORDER BY s.due_at DESC LIMIT 250)))
      AND recurring._is_stale(j, d.rule, d.start_at, at)
    LIMIT max_count;
END $$;

CREATE FUNCTION recurring._findings(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings recurring._owners;
BEGIN
    IF to_regrole(quote_ident(who)) IS NULL THEN
        RETURN QUERY
        SELECT 'orphaned', 'error', d.name COLLATE "default", format('Its owner, %I, is no longer a role.', who),
               format('Create the role again, or DELETE FROM recurring.jobs WHERE owner = %L.', who)
        FROM recurring._definitions d WHERE d.in_force AND d.owner = who LIMIT max_count;
        RETURN;
    END IF;

    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who;
    IF settings.test_clock THEN
        RETURN NEXT ROW('clock', 'warning', NULL, format('The test clock is on for %I.', who),
                        format('Outside tests, SELECT recurring.configure(''test_clock'', ''off'', %L).', who)
                   )::recurring._finding;
    END IF;
    IF settings.paused THEN
        RETURN NEXT ROW('paused_all', 'warning', NULL, format('Everything of %I is paused.', who),
                        format('SELECT recurring.resume_all(%L).', who))::recurring._finding;
    ELSE
        RETURN QUERY SELECT * FROM recurring._find_overdue(who, at, max_count);
        RETURN QUERY SELECT * FROM recurring._find_blocked(who, at, max_count);
    END IF;

    IF EXISTS (SELECT FROM recurring._agents a WHERE a.owner = who AND a.alive_until > at) THEN
        RETURN QUERY SELECT * FROM recurring._find_unserved(who, at, max_count);
    ELSIF EXISTS (SELECT FROM recurring._find_unserved(who, at, 1))
          OR EXISTS (SELECT FROM recurring._wakeups e
                     WHERE e.owner = who
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who))
          OR EXISTS (SELECT FROM recurring._leases l
                     WHERE l.owner = who AND l.expires_at > '-infinity' AND l.expires_at < at
                       AND (SELECT true FROM recurring._runs r WHERE r.run_id = l.run_id AND r.owner = who))
    THEN
        RETURN NEXT ROW('no_agent', 'error', NULL, format('%I has work to do and no live agent.', who),
                        format('Start "pg-recurring agent" as the role %I.', who))::recurring._finding;
    END IF;
    RETURN QUERY SELECT * FROM recurring._find_failed(who, max_count);
    RETURN QUERY SELECT * FROM recurring._find_stale(who, at, max_count);
END $$;

CREATE FUNCTION recurring._health()
RETURNS TABLE (problem text, severity text, job text, detail text, hint text, owner name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shown CONSTANT integer := 20;
    at CONSTANT timestamptz := recurring._now();
BEGIN
    RETURN QUERY
    SELECT f.problem, f.severity, CASE WHEN f.n <= shown THEN f.job END,
           CASE WHEN f.n <= shown THEN f.detail ELSE format('There are more than these %s.', shown) END,
           CASE WHEN f.n <= shown THEN f.hint ELSE 'Deal with those, then look again.' END, f.who
    FROM (SELECT f.*, who, row_number() OVER (PARTITION BY who, f.problem ORDER BY f.severity, f.job, f.detail) AS n
          FROM unnest(recurring._visible_owners()) who, recurring._findings(who, at, shown + 1) f) f
    WHERE f.n <= shown + 1
    ORDER BY f.severity, f.problem, f.who, f.n;
END $$;

CREATE VIEW recurring.health WITH (security_invoker) AS SELECT * FROM recurring._health();
COMMENT ON VIEW recurring.health IS
    'What is wrong and what to do about it, at most 20 jobs for each problem. Empty when all is well.';
