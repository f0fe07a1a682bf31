-- Most due jobs are "plain": they have only just fallen due and have no runs, so the cursor is their one pending
-- occurrence. Only the others are planned.
CREATE FUNCTION recurring.pending(as_of timestamptz DEFAULT recurring._now())
RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_instant('as_of', as_of);
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT who, j.* FROM unnest(recurring._visible_owners()) who, LATERAL (
            SELECT j.ctid AS job_row, j.job_id, j.name, j.next_run_at,
                   as_of < j.due_at + make_interval(secs => j.plain_for)
                   AND j.tick_error IS NULL AND j.ran_ahead IS NULL
                   AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                       IS NULL AS plain
            FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= as_of AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            UNION ALL
            -- Blocked jobs that have a wake-up, which the next tick will process first.
            SELECT j.ctid, j.job_id, j.name, j.next_run_at, false FROM recurring._wakeups e,
                 LATERAL (SELECT j.ctid, j.* FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who OFFSET 0) j
            WHERE e.owner = who AND e.wake_at <= as_of
              AND j.blocked AND j.due_at <= as_of AND NOT j.paused AND j.run_count < j.max_runs
            UNION ALL
            SELECT j.ctid, j.job_id, j.name, j.next_run_at, false FROM recurring._jobs j
            WHERE j.owner = who AND j.paused_until <= as_of AND j.run_count < j.max_runs
            OFFSET 0) j
        WHERE (SELECT o.paused AND (o.paused_until <= as_of) IS NOT TRUE FROM recurring._owners o
               WHERE o.owner = who) IS NOT TRUE
    )
    SELECT d.job_id, d.name COLLATE "default", d.next_run_at FROM due d WHERE d.plain
    UNION ALL
    SELECT s.job_id, s.job, instant
    FROM (SELECT d.who, array_agg(d.job_row) AS job_rows FROM due d WHERE NOT d.plain GROUP BY d.who) jobs,
         recurring._plan(jobs.who, jobs.job_rows, 'tick', as_of, 100000) s, unnest((s.advance).runs) instant
    ORDER BY 3, 1;
END $$;
COMMENT ON FUNCTION recurring.pending IS
    'The occurrences that ticks would enqueue at an instant, at most 100,000 for each job. Changes nothing.';
