-- Choosing the ready runs that a claim starts.
--
-- A line is the ready runs that the same workers can take: those of one queue, lane and handler, in the order of
-- priority and due time. A claim finds the head of each line with one index probe, and merges the lines that it can
-- take. So it never reads another queue's backlog, or that of a handler that its worker lacks.
--
-- A worker for any queue would need a probe for each queue. So runs are also in a second index that leaves the queue
-- out, and make "merged" lines there. The default queue stays out of it, which spares most runs an index entry, and so
-- do the queues that set_queue may have limited.

CREATE TYPE recurring._line AS (
    queue       text COLLATE "C",  -- NULL for a merged line
    lane        text COLLATE "C",
    handler     text COLLATE "C",
    priority    integer,           -- these four are the place of its head
    is_backfill boolean,
    due_at      timestamptz,
    run_id      bigint
);

-- A run that a claim has locked. Its first four fields sort as the lines do.
CREATE TYPE recurring._picked AS (
    priority    integer,
    is_backfill boolean,
    due_at      timestamptz,
    run_id      bigint,
    -- Which claim may take it as a spare run, beyond max_count:
    --   a name  one whose spare_for is this handler
    --   ''      one for a batch. The run is a first attempt of transactional SQL, has no deadline, and is rerun if lost
    --   NULL    none
    fit_for     text
);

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

-- The lines of some queues, and on request the merged ones.
CREATE FUNCTION recurring._ready_lines(who name, queues text[], with_merged boolean) RETURNS SETOF recurring._line
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE own(queue, lane, handler, priority, is_backfill, due_at, run_id) AS (
        SELECT q COLLATE "C", '' COLLATE "C", '' COLLATE "C", 0, false, NULL::timestamptz, NULL::bigint
        FROM unnest(queues) q
        UNION ALL
        SELECT r.* FROM own l, LATERAL (
            SELECT r.queue, r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
            WHERE r.owner = who AND r.queue = l.queue AND r.lane IS NOT NULL
              AND (r.lane, r.handler) > (l.lane, l.handler)
            ORDER BY r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 1) r
    ), merged(queue, lane, handler, priority, is_backfill, due_at, run_id) AS (
        SELECT NULL::text COLLATE "C", '' COLLATE "C", '' COLLATE "C", 0, false, NULL::timestamptz, NULL::bigint
        WHERE with_merged
        UNION ALL
        SELECT l.queue, r.* FROM merged l, LATERAL (
            SELECT r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
            WHERE r.owner = who AND r.merged AND r.lane IS NOT NULL AND (r.lane, r.handler) > (l.lane, l.handler)
            ORDER BY r.lane, r.handler, r.priority, r.is_backfill, r.due_at, r.run_id LIMIT 1) r
    )
    SELECT l.* FROM (TABLE own UNION ALL TABLE merged) l WHERE l.run_id IS NOT NULL;
END;

-- The first runs of a line, not locked. "unmerged" are the queues that have lines of their own. One of their runs
-- is in a merged line too if it became ready while set_queue was at work.
CREATE FUNCTION recurring._front_of(who name, line recurring._line, size bigint, unmerged text[], at timestamptz)
RETURNS TABLE (place tid, priority integer, is_backfill boolean, due_at timestamptz, run_id bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    (SELECT r.ctid, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
     WHERE r.owner = who AND r.queue = (line).queue AND r.lane = (line).lane AND r.handler = (line).handler
       AND (r.priority, r.is_backfill, r.due_at, r.run_id)
           >= ((line).priority, (line).is_backfill, (line).due_at, (line).run_id)
       AND (r.expires_at < at) IS NOT TRUE
     ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT size)
    UNION ALL
    (SELECT r.ctid, r.priority, r.is_backfill, r.due_at, r.run_id FROM recurring._runs r
     WHERE (line).queue IS NULL AND r.owner = who AND r.merged AND r.lane = (line).lane AND r.handler = (line).handler
       AND (r.priority, r.is_backfill, r.due_at, r.run_id)
           >= ((line).priority, (line).is_backfill, (line).due_at, (line).run_id)
       AND (r.expires_at < at) IS NOT TRUE AND r.queue <> ALL (unmerged)
     ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT size);
END;

-- Processes the wake-ups that are due, and finds the lines of some queues; NULL means all.
CREATE FUNCTION recurring._find_lines(who name, queues text[], unmerged text[], at timestamptz)
RETURNS recurring._line[]
LANGUAGE plpgsql AS $$
DECLARE
    scope CONSTANT text := who || coalesce(queues::text, '');
    partial CONSTANT recurring._scan_start := recurring._partial_scan('claim', scope, at);
    read_before bigint;
    lines recurring._line[];
BEGIN
    IF EXISTS (SELECT FROM recurring._first_wakeup(who, partial.since, at)) THEN
        -- Priority counts only among ready runs, so all that have come due go in first, within a bound.
        FOR _round IN 1 .. 20 LOOP
            EXIT WHEN NOT recurring._process_wakeups(who, at, partial.since);
        END LOOP;
    END IF;
    IF partial.lines IS NOT NULL THEN
        RETURN ARRAY(SELECT jsonb_populate_recordset(NULL::recurring._line, partial.lines));
    END IF;

    -- A scan marks the dead entries that no snapshot needs, so only a second long one shows an old snapshot.
    FOR _pass IN 1 .. 2 LOOP
        read_before := recurring._entries_read();
        lines := ARRAY(SELECT l FROM recurring._ready_lines(who, coalesce(queues, unmerged), queues IS NULL) l);
        IF cardinality(lines) = 0 OR NOT recurring._scan_was_long(read_before) THEN
            RETURN lines;
        END IF;
    END LOOP;
    PERFORM recurring._allow_partial_scans('claim', scope, at, to_jsonb(lines));
    RETURN lines;
END $$;

-- Locks the best runs of some lines, and returns them in order. Only the runs that it takes get locked. If other
-- transactions hold those in front, it looks further.
CREATE FUNCTION recurring._lock_best(who name, lines recurring._line[], wanted bigint, unmerged text[], at timestamptz)
RETURNS recurring._picked[]
LANGUAGE plpgsql AS $$
DECLARE
    depth bigint := wanted;
    seen bigint;
    picked recurring._picked[];
BEGIN
    LOOP
        WITH candidate AS MATERIALIZED (
            SELECT r.place FROM unnest(lines) l, recurring._front_of(who, l, depth, unmerged, at) r
            ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id LIMIT depth)
        SELECT (SELECT count(*) FROM candidate), ARRAY(
            SELECT r.run FROM candidate c, LATERAL (
                SELECT ROW(r.priority, r.is_backfill, r.due_at, r.run_id,
                           CASE WHEN r.lane = 'handler'
                                  OR r.lane = 'inline' AND r.rerun_lost AND r.attempt = 0 AND r.expires_at IS NULL
                                THEN r.handler END
                       )::recurring._picked AS run
                FROM recurring._runs r
                WHERE r.ctid = c.place AND r.stage = 'ready'
                  -- The call may have waited for a table's lock since it read the clock.
                  AND (r.expires_at IS NULL OR r.expires_at >= recurring._now())
                  AND (r.job = ANY (ARRAY(SELECT p.job FROM recurring._pause_requests p WHERE p.owner = who)))
                      IS NOT TRUE
                FOR NO KEY UPDATE SKIP LOCKED) r
            LIMIT wanted)
        INTO seen, picked;
        EXIT WHEN seen < depth OR cardinality(picked) = wanted;
        depth := depth * 4;
    END LOOP;
    RETURN picked;
END $$;
