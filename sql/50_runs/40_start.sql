-- Starting attempts: a claim picks runs, and starts them in the same transaction.

-- Locks the best ready runs, and returns their ids in order. Up to "spare" more follow, for as long as the next in
-- line is of the handler "spare_for", or without one is fit for a batch.
CREATE FUNCTION recurring._pick_runs(
    who name, max_count integer, spare integer, queues text[], lanes text[], handlers text[], at timestamptz,
    spare_for text DEFAULT NULL
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT bigint := max_count::bigint + spare;
    paused boolean;
    unmerged text[];
    restricted text[];
    lines recurring._line[];
    picked recurring._picked[];
    run_ids bigint[];
    fits boolean[];
BEGIN
    SELECT (SELECT o.paused FROM recurring._owners o WHERE o.owner = who),
           array_agg(q.name) FILTER (WHERE q.name <> 'default') || text 'default',
           array_agg(q.name) FILTER (WHERE recurring._is_restricted(q))
    INTO paused, unmerged, restricted FROM recurring._queues q WHERE q.owner = who;
    IF paused THEN
        RETURN '{}'::bigint[];
    END IF;
    lines := recurring._find_lines(who, queues, unmerged, at);
    IF cardinality(lines) = 0 THEN
        RETURN '{}'::bigint[];
    END IF;
    lines := ARRAY(
        SELECT DISTINCT l FROM unnest(lines) l
        WHERE l.lane = ANY (lanes) AND (l.handler = '' OR handlers IS NULL OR l.handler = ANY (handlers)));
    picked := CASE WHEN restricted IS NULL THEN recurring._lock_best(who, lines, wanted, unmerged, at)
                   ELSE recurring._lock_best_within_limits(who, lines, wanted, unmerged, restricted, at) END;

    SELECT array_agg(p.run_id), array_agg((p.fit_for = coalesce(_pick_runs.spare_for, '')) IS TRUE)
    INTO run_ids, fits FROM unnest(picked) p;
    IF cardinality(run_ids) > max_count THEN
        run_ids := run_ids[:coalesce(array_position(fits, false, max_count + 1) - 1, cardinality(run_ids))];
    END IF;
    IF restricted IS NOT NULL THEN
        PERFORM recurring._count_starts(who, run_ids);
    END IF;
    RETURN coalesce(run_ids, '{}');
END $$;

-- Starts attempts on runs that _pick_runs has locked, and returns their tokens in the same order.
CREATE FUNCTION recurring._start(
    who name, run_ids bigint[], by_agent text, lease interval, is_inline boolean, at timestamptz,
    handler_options jsonb DEFAULT NULL
) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    tokens uuid[];
BEGIN
    WITH started AS (
        UPDATE recurring._runs r
        SET stage = 'running', running_id = r.run_id, lane = NULL, token = gen_random_uuid(), attempt = r.attempt + 1,
            agent = by_agent, started_at = at,
            handler_transactional = (handler_options -> r.handler ->> 'transactional')::boolean,
            handler_timeout = (handler_options -> r.handler ->> 'timeout')::interval
        WHERE r.run_id = ANY (run_ids) AND r.owner = who
        RETURNING r.run_id, r.token, r.priority, r.is_backfill, r.due_at
    ), leased AS (
        INSERT INTO recurring._leases (token, run_id, expires_at, inline, owner)
        SELECT s.token, s.run_id, at + lease, is_inline, who FROM started s
    )
    SELECT array_agg(s.token ORDER BY s.priority, s.is_backfill, s.due_at, s.run_id) INTO tokens FROM started s;
    RETURN tokens;
END $$;

-- For an attempt whose work has not begun, so that this update cannot get in the way of its transaction.
CREATE FUNCTION recurring._restart_clock(who name, claimed_run bigint, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r SET started_at = at
    WHERE r.ctid = ANY (ARRAY(SELECT l.ctid FROM recurring._runs l WHERE l.running_id = claimed_run AND l.owner = who
                              FOR NO KEY UPDATE SKIP LOCKED));
END $$;
