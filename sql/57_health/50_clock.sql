-- Jobs whose stored next run is not the one that their schedule names. Evaluating a schedule is costly, so this looks
-- at a sample: the nearest next runs, which are about to matter, and the farthest, which a clock that was ahead leaves.
CREATE FUNCTION recurring._find_stale(who name, at timestamptz, only_job text, max_count bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH active AS NOT MATERIALIZED (
        SELECT s.job_id, s.name, s.due_at FROM recurring._jobs s
        WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
    ), sample AS (
        (SELECT * FROM active a ORDER BY a.due_at LIMIT 250)
        UNION ALL
        (SELECT * FROM active a ORDER BY a.due_at DESC LIMIT 250)
    )
    SELECT 'clock', 'warning', j.name,
           format('Its next run, %s, is not the one that its schedule names.', recurring._instant_text(j.next_run_at)),
           'Check the server''s clock and time zone data. Ticks mend this by themselves, and record it in changes.',
           NULL::bigint, NULL::bigint, NULL, count(*) OVER (), NULL, NULL
    FROM recurring._jobs j,
         LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                  WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
    WHERE j.owner = who
      AND j.job_id = ANY (ARRAY(SELECT s.job_id FROM sample s WHERE only_job IS NULL OR s.name = only_job))
      AND recurring._is_stale(j, d.rule, d.start_at, at)
    ORDER BY j.name LIMIT max_count;
END $$;
