-- Jobs that have gone for longer than succeed_within without a success, whatever the cause.
CREATE FUNCTION recurring._find_no_success(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'no_success', 'error', j.name,
           format('It must succeed within %s, and has had no success since %s.',
                  recurring._duration_text(j.succeed_within),
                  recurring._instant_text(date_trunc('second', j.succeed_by - j.succeed_within))),
           CASE WHEN j.paused THEN 'It is paused. To end that, ' || recurring._call_text('resume', who, j.name) || ' '
                ELSE 'Its runs and skips say what happened. ' END
           || 'To run it now, ' || recurring._call_text('run_now', who, j.name),
           (SELECT h.run_id FROM recurring._history h
            WHERE h.run_id = recurring._last_decided_run(who, j.name) AND h.owner = who AND h.state = 'failed'),
           NULL::bigint, NULL, j.total, NULL, NULL
    FROM (SELECT j.name, j.paused, d.succeed_within, d.succeed_by, count(*) OVER () AS total
          FROM (SELECT j.name, j.paused, j.definition_id FROM recurring._jobs j
                WHERE j.owner = who AND j.succeed_by <= at AND (only_job IS NULL OR j.name = only_job)
                ORDER BY j.succeed_by LIMIT max_read) j, LATERAL (
              -- A success whose wake-up is still to be processed counts too.
              SELECT d.succeed_within, recurring._succeed_by(d, at) AS succeed_by FROM recurring._definitions d
              WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
          WHERE d.succeed_by <= at
          ORDER BY j.name LIMIT max_count) j;
END $$;
