CREATE FUNCTION recurring._find_failed(who name, max_count integer) RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'failed', 'error', h.job COLLATE "default",
           format('Run %s, for %s, failed: %s', h.run_id, recurring._instant_text(h.scheduled_for),
                  recurring._head(split_part(h.error, E'\n', 1), 200)),
           format('Mend the cause, then SELECT recurring.retry(%1$s); or dismiss it with recurring.cancel(%1$s).',
               h.run_id)
    FROM recurring._history h
    WHERE h.unresolved AND h.owner = who
      AND (SELECT d.missed = 'all' OR h.run_id = coalesce(recurring._last_result(who, h.job), h.run_id)
           FROM recurring._jobs j,
                LATERAL (SELECT d.missed FROM recurring._definitions d
                         WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
           WHERE j.job_id = h.job_id AND j.owner = who)
    LIMIT max_count;

    RETURN QUERY
    SELECT 'tick_error', 'error', j.name COLLATE "default", 'Its schedule cannot be evaluated: ' || j.tick_error,
           'Change its schedule or time_zone, or mend the server''s time zone data. Ticks try again every minute.'
    FROM recurring._jobs j WHERE j.tick_error IS NOT NULL AND j.owner = who LIMIT max_count;
END $$;
