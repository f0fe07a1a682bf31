-- Limits on how many runs of a queue may be running. They are exact, because a claim counts a queue's running runs
-- only while it holds the lock on that queue's row.

-- The running runs of each queue that has any.
CREATE FUNCTION recurring._running_by_queue(who name) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(c.queue, c.running), '{}')
            FROM (SELECT r.queue, count(*) AS running FROM recurring._runs r
                  WHERE r.running_id IS NOT NULL AND r.owner IS NOT DISTINCT FROM who GROUP BY r.queue) c);
END $$;

-- How many more of a queue's runs may start. NULL means any number.
CREATE FUNCTION recurring._room(queue recurring._queues, running jsonb) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (queue).paused THEN 0
            ELSE (queue).max_running - coalesce((running ->> (queue).name)::bigint, 0) END;

-- Why a queue starts nothing, in the words of runs.waiting_for. NULL if it has room.
CREATE FUNCTION recurring._queue_holds(who name, queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT CASE WHEN q.paused THEN format('the queue %s: it is paused', q.name)
                        WHEN recurring._room(q, recurring._running_by_queue(who)) <= 0
                        THEN format('room in the queue %s: at most %s may run at once', q.name, q.max_running) END
            FROM recurring._queues q WHERE q.owner = who AND q.name = queue);
END $$;

-- Leaves out the lines of paused and full queues, and shares each limited queue's room among its lines.
CREATE FUNCTION recurring._limit_lines(who name, lines recurring._line[], wanted bigint, at timestamptz)
RETURNS recurring._line[]
LANGUAGE plpgsql AS $$
DECLARE
    restricted CONSTANT text[] := ARRAY(
        SELECT DISTINCT l.queue FROM unnest(lines) l
        WHERE (SELECT q.paused OR q.max_running IS NOT NULL FROM recurring._queues q
               WHERE q.owner = who AND q.name = l.queue));
    running jsonb;
    locked recurring._queues[];
BEGIN
    IF cardinality(restricted) = 0 THEN
        RETURN lines;
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        PERFORM recurring._refuse('transaction_isolation', current_setting('transaction_isolation'),
            'an older snapshot cannot count the running runs of a queue with a limit', 'Claim at READ COMMITTED.',
            '55000');
    END IF;

    -- The first count only chooses which queues to lock. The second, under the locks, is the one that holds.
    running := recurring._running_by_queue(who);
    locked := ARRAY(
        SELECT q.queue
        FROM (SELECT l.queue FROM unnest(lines) l WHERE l.queue IN (SELECT unnest(restricted))
              ORDER BY l.priority, l.is_backfill, l.due_at, l.run_id) l,
             LATERAL (SELECT q AS queue FROM recurring._queues q
                      WHERE q.owner = who AND q.name = l.queue AND recurring._room(q, running) > 0
                      FOR NO KEY UPDATE SKIP LOCKED) q
        LIMIT wanted);
    IF cardinality(locked) > 0 THEN
        running := recurring._running_by_queue(who);
        -- Another claim may pass over these queues meanwhile, and must look again.
        PERFORM recurring._wake_agents();
    END IF;
    RETURN ARRAY(
        SELECT l FROM unnest(lines) l WHERE (l.queue = ANY (restricted)) IS NOT TRUE
        UNION ALL
        SELECT ROW((r.line).queue, (r.line).lane, (r.line).handler, (r.line).priority, (r.line).is_backfill,
                   (r.line).due_at, (r.line).run_id, count(*))::recurring._line
        FROM (SELECT DISTINCT q.name, least(greatest(recurring._room(q, running), 0), wanted) AS room
              FROM unnest(locked) q) q,
             LATERAL (SELECT l AS line FROM unnest(lines) l, recurring._front_of(who, l, q.room, '{}', at) r
                      WHERE l.queue = q.name ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT q.room) r
        GROUP BY r.line);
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
