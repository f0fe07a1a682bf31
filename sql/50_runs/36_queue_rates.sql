-- Limits on how many attempts of a queue may start within a period. The period slides: no stretch of that length holds
-- more starts. They are counted under the lock on the queue's row, as running runs are.

-- The starts that still count against a queue's rate. Those far ahead were counted under a wrong clock.
CREATE FUNCTION recurring._recent_starts(q recurring._queues, at timestamptz)
RETURNS TABLE (instant timestamptz, starts integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT e.instant, e.starts
    FROM (SELECT s.instants, s.starts FROM recurring._queue_starts s
          WHERE s.owner = (q).owner AND s.queue = (q).name ORDER BY s.version DESC LIMIT 1) s,
         unnest(s.instants, s.starts) e(instant, starts)
    WHERE e.instant > at - (q).per AND e.instant < at + interval '1 minute';
END;

-- How many more attempts the rate lets start now. NULL means any number.
CREATE FUNCTION recurring._starts_left(queue recurring._queues, at timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN queue.max_rate IS NOT NULL
                THEN queue.max_rate - (SELECT coalesce(sum(s.starts), 0) FROM recurring._recent_starts(queue, at) s) END;
END $$;

-- If a queue has used up its rate, sets a timer for its next start. Nothing else would tell the agents.
CREATE FUNCTION recurring._wake_for_next_start(queue recurring._queues, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._wakeups (owner, wake_at)
    SELECT queue.owner, s.instant + queue.per
    FROM (SELECT s.instant, sum(s.starts) OVER (ORDER BY s.instant DESC) AS since
          FROM recurring._recent_starts(queue, at) s) s
    WHERE s.since >= queue.max_rate ORDER BY s.instant DESC LIMIT 1;
END $$;

-- Counts the runs that a claim is about to start, in those of its locked queues that have a rate.
--
-- Starts within one hundredth of the period all count from the last of them. That errs on the side of the limit, and
-- keeps the list short whatever the rate.
CREATE FUNCTION recurring._count_starts(who name, run_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._now();
    used record;
BEGIN
    FOR used IN
        SELECT q.queue, r.starts
        FROM (SELECT r.queue, count(*) AS starts FROM recurring._runs r
              WHERE r.run_id = ANY (run_ids) AND r.owner = who GROUP BY r.queue) r,
             LATERAL (SELECT q AS queue FROM recurring._queues q
                      WHERE q.owner = who AND q.name = r.queue AND q.max_rate IS NOT NULL OFFSET 0) q
    LOOP
        WITH replaced AS (
            DELETE FROM recurring._queue_starts d WHERE d.ctid = (
                SELECT s.ctid FROM recurring._queue_starts s WHERE s.owner = who AND s.queue = (used.queue).name
                ORDER BY s.version DESC LIMIT 1)
            RETURNING d.version
        )
        INSERT INTO recurring._queue_starts (owner, queue, version, instants, starts)
        SELECT who, (used.queue).name, coalesce((TABLE replaced), 0) + 1, array_agg(g.instant), array_agg(g.starts)
        FROM (SELECT max(s.instant) AS instant, sum(s.starts) AS starts
              FROM (SELECT * FROM recurring._recent_starts(used.queue, at) UNION ALL VALUES (at, used.starts)) s
              GROUP BY floor(100 * extract(epoch FROM s.instant) / extract(epoch FROM (used.queue).per))) g;
        PERFORM recurring._wake_for_next_start(used.queue, at);
    END LOOP;
END $$;
