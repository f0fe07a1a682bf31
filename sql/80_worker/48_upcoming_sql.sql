-- Lets an idle worker do without connections for jobs, and still start them on time.
CREATE FUNCTION recurring.upcoming_sql(
    within interval, queues text[] DEFAULT NULL, OUT due_in interval, OUT runs integer
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    looked_at CONSTANT integer := 100;
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._now();
    until CONSTANT timestamptz := at + recurring._duration('within', within, true);
BEGIN
    WITH coming AS (
        SELECT c.due_at FROM (
            (SELECT j.due_at, j.definition_id FROM recurring._jobs j
             WHERE j.owner = who AND j.due_at BETWEEN at AND until
               AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
             ORDER BY j.due_at LIMIT looked_at)
            UNION ALL
            (SELECT w.wake_at,
                    (SELECT r.definition_id FROM recurring._runs r WHERE r.run_id = w.run_id AND r.owner = who)
             FROM recurring._wakeups w WHERE w.owner = who AND w.wake_at BETWEEN at AND until
             ORDER BY w.wake_at LIMIT looked_at)) c
        WHERE (SELECT d.sql IS NOT NULL AND (queues IS NULL OR d.queue = ANY (queues))
               FROM recurring._definitions d WHERE d.definition_id = c.definition_id AND d.owner = who)
          AND (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS NOT TRUE
    )
    SELECT min(c.due_at) - at, count(*) INTO due_in, runs
    FROM coming c WHERE c.due_at < (SELECT min(f.due_at) FROM coming f) + interval '1 second';
END $$;
COMMENT ON FUNCTION recurring.upcoming_sql IS
    'How long until the current role''s next SQL job or run falls due, and about how many do so in that second, so '
    'that a worker can connect in time. It looks at the next hundred only. due_in is NULL if it finds none.';
