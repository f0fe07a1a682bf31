CREATE FUNCTION recurring._lanes(handlers text[], take_sql boolean) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN take_sql IS NOT FALSE THEN '{inline,sql}'::text[] ELSE '{}' END
    || CASE WHEN cardinality(handlers) = 0 THEN '{}'::text[] ELSE '{handler}' END;

-- The queues that hold ready runs, with one index probe for each.
CREATE FUNCTION recurring._ready_queues(who name) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE found(queue) AS (
        SELECT '' COLLATE "C"
        UNION ALL
        SELECT (SELECT r.queue FROM recurring._runs r WHERE r.lane IS NOT NULL AND r.owner = who AND r.queue > f.queue
                ORDER BY r.queue LIMIT 1)
        FROM found f WHERE f.queue IS NOT NULL)
    SELECT f.queue FROM found f WHERE f.queue <> '';
END;

-- Locks the best ready runs, and returns their ids in order. Up to "spare" more follow, for as long as the next in
-- line can be prefetched: it is a first attempt of transactional SQL with no deadline, and is rerun if lost.
CREATE FUNCTION recurring._pick_runs(
    who name, max_count integer, spare integer, queues text[], lanes text[], handlers text[], at timestamptz
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    state record;
    wanted CONSTANT bigint := max_count::bigint + spare;
    run_ids bigint[];
    prefetchable boolean[];
BEGIN
    SELECT (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) AS paused,
           (SELECT true FROM recurring._wakeups e WHERE e.owner = who AND e.wake_at <= at LIMIT 1) AS has_wakeups
    INTO state;
    IF state.paused THEN
        RETURN '{}'::bigint[];
    ELSIF state.has_wakeups THEN
        -- Priority counts only among ready runs, so all that have come due go in first, within a bound.
        FOR _round IN 1 .. 20 LOOP
            EXIT WHEN NOT recurring._process_wakeups(who, at);
        END LOOP;
    END IF;

    -- The head of each queue's lanes, merged. A backlog in another queue or lane is never read.
    SELECT array_agg(r.run_id), array_agg(r.prefetchable) INTO run_ids, prefetchable
    FROM (SELECT r.run_id, r.prefetchable
          FROM (SELECT * FROM recurring._ready_queues(who) WHERE queues IS NULL
                UNION ALL SELECT DISTINCT unnest(queues)) q(in_queue), unnest(lanes) in_lane, LATERAL (
              SELECT r.run_id, r.priority, r.is_backfill, r.due_at,
                     r.lane = 'inline' AND r.rerun_lost AND r.attempt = 0 AND r.expires_at IS NULL AS prefetchable
              FROM recurring._runs r
              WHERE r.owner = who AND r.queue = in_queue AND r.lane = in_lane
                AND (r.handler IS NULL OR handlers IS NULL OR r.handler = ANY (handlers))
                AND (r.expires_at IS NULL OR r.expires_at >= at)
              ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT wanted FOR NO KEY UPDATE SKIP LOCKED) r
          ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT wanted) r;
    IF cardinality(run_ids) > max_count THEN
        RETURN run_ids[:coalesce(array_position(prefetchable, false, max_count + 1) - 1, cardinality(run_ids))];
    END IF;
    RETURN coalesce(run_ids, '{}');
END $$;

CREATE FUNCTION recurring.claim(
    agent text, max_count integer DEFAULT 1, queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL,
    take_sql boolean DEFAULT true, lease interval DEFAULT '2 minutes', spare integer DEFAULT 0
) RETURNS TABLE (
    run_id bigint, token uuid, job_id bigint, job text, scheduled_for timestamptz, attempt integer, sql text,
    handler text, args jsonb, timeout interval, transactional boolean, owner name, queue text, time_zone text,
    scheduled_local timestamp, statements text[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    lease_length CONSTANT interval := recurring._duration('lease', lease, false);
    run_ids bigint[];
BEGIN
    IF (length(agent) BETWEEN 1 AND 500 AND max_count >= 0 AND spare >= 0) IS NOT TRUE THEN
        PERFORM recurring._check_name('agent', agent), recurring._check_at_least('max_count', max_count, 0),
                recurring._check_at_least('spare', spare, 0);
    END IF;
    run_ids := recurring._pick_runs(who, max_count, spare, queues, recurring._lanes(handlers, take_sql), handlers, at);
    IF cardinality(run_ids) = 0 THEN
        RETURN;
    END IF;
    -- The clock is read again: the attempt before one of these may have ended after this call began.
    PERFORM recurring._start(who, run_ids, agent, lease_length, false, recurring._now());
    RETURN QUERY
    SELECT r.run_id, r.token, r.job_id, r.job, r.scheduled_for, r.attempt, d.sql, d.handler, coalesce(r.args, d.args),
           d.timeout, d.in_transaction, who, d.queue, coalesce((d.rule).zone, 'UTC'),
           recurring._run_local(r.scheduled_for, (d.rule).zone),
           CASE WHEN d.sql IS NOT NULL AND NOT d.in_transaction THEN recurring._statements(d.sql) END
    FROM recurring._runs r,
         LATERAL (SELECT * FROM recurring._definitions d WHERE d.definition_id = r.definition_id AND d.owner = who
                  OFFSET 0) d
    WHERE r.run_id = ANY (run_ids) AND r.owner = who
    ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id;
END $$;
COMMENT ON FUNCTION recurring.claim IS
    'Starts attempts on the current role''s ready runs, by priority and then by due time, each under a lease. '
    'NULL for queues or handlers means any. "statements" is set for SQL that must be sent one statement at a time.';
