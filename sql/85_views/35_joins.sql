-- _join_state, as a way in from the view.
CREATE FUNCTION recurring._join_details(
    target recurring._jobs, instant timestamptz, OUT succeeded text[], OUT missing text[], OUT state text
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT ARRAY(SELECT unnest(target.after_all) EXCEPT SELECT unnest(s.missing) ORDER BY 1), s.missing, s.state
    INTO succeeded, missing, state
    FROM recurring._join_state(target, instant) s;
END $$;

CREATE VIEW recurring.joins WITH (security_invoker) AS
SELECT a.job_id, j.name AS job, a.scheduled_for, d.succeeded, d.missing,
       CASE WHEN d.state = 'stuck' THEN 'stuck' ELSE 'waiting' END AS state, a.since, a.owner
FROM recurring._jobs j,
     LATERAL (SELECT a.job_id, a.owner, a.scheduled_for, min(a.arrived_at) AS since FROM recurring._arrivals a
              WHERE a.job_id = j.job_id AND a.owner = j.owner AND a.scheduled_for > '-infinity'
              GROUP BY a.job_id, a.owner, a.scheduled_for) a,
     recurring._join_details(j, a.scheduled_for) d
WHERE j.after_all IS NOT NULL AND d.state NOT IN ('repeat', 'by_hand');
COMMENT ON VIEW recurring.joins IS
    'The instants for which a job with after_all has no run yet, though some of the jobs before it have succeeded. '
    'One is "stuck" if a missing job will not run for it without a retry or a backfill.';
