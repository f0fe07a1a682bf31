-- Limits on how many runs of a queue may be running. They are exact, because a claim counts a queue's running runs
-- only while it holds the lock on that queue's row.

-- A queue's limits in words. NULL if it has none.
CREATE FUNCTION recurring._limits(queue recurring._queues) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN nullif(concat_ws(' and ', queue.max_running || ' at a time',
        queue.max_rate || ' per ' || regexp_replace(recurring._duration_text(queue.per), '^1 ', '')), '');
END $$;

-- Whether a queue has a limit or a pause.
CREATE FUNCTION recurring._is_restricted(queue recurring._queues) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (queue).paused OR (queue).max_running IS NOT NULL OR (queue).max_rate IS NOT NULL;

-- The running runs of each queue that has any.
CREATE FUNCTION recurring._running_by_queue(who name) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(c.queue, c.running), '{}')
            FROM (SELECT r.queue, count(*) AS running FROM recurring._runs r
                  WHERE r.running_id IS NOT NULL AND r.owner IS NOT DISTINCT FROM who GROUP BY r.queue) c);
END $$;

-- How many more of a queue's runs may start. NULL means any number.
CREATE FUNCTION recurring._room(queue recurring._queues, running jsonb, at timestamptz) RETURNS bigint
LANGUAGE sql STABLE
RETURN CASE WHEN (queue).paused THEN 0
            ELSE least((queue).max_running - coalesce((running ->> (queue).name)::bigint, 0),
                       recurring._starts_left(queue, at)) END;

-- Why a queue starts nothing, in the words of runs.waiting_for. NULL if it has room.
CREATE FUNCTION recurring._queue_holds(who name, queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN q.paused THEN format('the queue %s: it is paused', q.name)
                        WHEN recurring._starts_left(q, recurring._now()) <= 0
                        THEN format('the rate of the queue %s: at most %s', q.name, recurring._limits(q))
                        WHEN recurring._room(q, recurring._running_by_queue(who), recurring._now()) <= 0
                        THEN format('room in the queue %s: at most %s may run at once', q.name, q.max_running) END
            FROM recurring._queues q WHERE q.owner = who AND q.name = queue);
END $$;

-- As _lock_best, where some queues are paused or have a limit.
CREATE FUNCTION recurring._lock_best_within_limits(
    who name, lines recurring._line[], wanted bigint, unmerged text[], restricted text[], at timestamptz
) RETURNS recurring._picked[]
LANGUAGE plpgsql AS $$
DECLARE
    picked recurring._picked[] := '{}'::recurring._picked[];
    before_lock jsonb;
    running jsonb;
    limited record;
    queue recurring._queues;
    locked integer := 0;
BEGIN
    FOR limited IN
        SELECT l.queue, array_agg(l) AS lines FROM unnest(lines) l WHERE l.queue = ANY (restricted) GROUP BY l.queue
        ORDER BY min(ARRAY[l.priority, l.is_backfill::integer, date_part('epoch', l.due_at)])
    LOOP
        IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
            PERFORM recurring._refuse('transaction_isolation', current_setting('transaction_isolation'),
                'an older snapshot cannot count the running runs of a queue with a limit', 'Claim at READ COMMITTED.',
                '55000');
        END IF;
        -- The first count only spares full queues the lock. The one under the lock is the one that holds.
        before_lock := coalesce(before_lock, recurring._running_by_queue(who));
        SELECT * INTO queue FROM recurring._queues q
        WHERE q.owner = who AND q.name = limited.queue AND recurring._room(q, before_lock, at) > 0
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        running := recurring._running_by_queue(who);
        -- The runs of a batch begin later, and would bunch up beyond a rate.
        picked := picked || ARRAY(
            SELECT ROW(p.priority, p.is_backfill, p.due_at, p.run_id,
                       CASE WHEN queue.max_rate IS NULL OR p.fit_for <> '' THEN p.fit_for END)::recurring._picked
            FROM unnest(recurring._lock_best(
                who, limited.lines, least(greatest(recurring._room(queue, running, at), 0), wanted), unmerged, at)) p);
        -- The best runs are all in the queues with the best heads, so no more queues are needed than runs.
        locked := locked + 1;
        EXIT WHEN locked >= wanted AND cardinality(picked) >= wanted;
    END LOOP;
    IF cardinality(picked) > 0 THEN
        -- Another claim may pass over these queues meanwhile, and must look again.
        PERFORM recurring._wake_agents();
    END IF;

    -- From the other queues, lock only as many as belong among the best.
    lines := ARRAY(SELECT l FROM unnest(lines) l WHERE (l.queue = ANY (restricted)) IS NOT TRUE);
    picked := picked || recurring._lock_best(who, lines, (
        SELECT count(r.place) FROM (
            SELECT r.* FROM unnest(lines) l, recurring._front_of(who, l, wanted, unmerged, at) r
            UNION ALL
            SELECT NULL, p.priority, p.is_backfill, p.due_at, p.run_id FROM unnest(picked) p
            ORDER BY priority, is_backfill, due_at, run_id LIMIT wanted) r), unmerged, at);
    RETURN ARRAY(SELECT p FROM unnest(picked) p ORDER BY p LIMIT wanted);
END $$;

-- Takes a newly configured queue's runs out of the merged lines, so that claims need not read past them.
CREATE FUNCTION recurring._unmerge_queue(who name, in_queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs u SET merged = false WHERE u.ctid = ANY (ARRAY(
        SELECT r.ctid FROM recurring._runs r
        WHERE r.owner = who AND r.queue = in_queue AND r.lane IS NOT NULL AND r.merged IS NOT FALSE
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;
