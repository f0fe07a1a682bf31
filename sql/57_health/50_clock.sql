-- The nearest and the farthest next runs: the first are about to matter, and a clock that was ahead leaves the last.
CREATE FUNCTION recurring._find_stale(who name, at timestamptz, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'clock', 'warning', j.name COLLATE "default",
           format('Its next run, %s, is not the one that its schedule names.', recurring._instant_text(j.next_run_at)),
           'Check the server''s clock and time zone data. Ticks mend this by themselves, and record it in changes.'
    FROM recurring._jobs j,
         LATERAL (SELECT d.rule, d.start_at FROM recurring._definitions d
                  WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
    WHERE j.owner = who AND j.job_id = ANY (ARRAY(
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
               ORDER BY s.due_at LIMIT 250)
              UNION ALL
              (SELECT s.job_id FROM recurring._jobs s
               WHERE s.owner = who AND s.due_at IS NOT NULL AND NOT s.paused AND NOT s.blocked AND s.run_count < s.max_runs
               ORDER BY s.due_at DESC LIMIT 250)))
      AND recurring._is_stale(j, d.rule, d.start_at, at)
    LIMIT max_count;
END $$;
