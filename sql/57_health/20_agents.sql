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
