-- The results of earlier runs. A job may ask for these and then work for hours, so each is read in a subtransaction
-- that is rolled back: that gives up the table locks, which would hold up VACUUM FULL and everything behind it.

CREATE FUNCTION recurring.last_result(name text DEFAULT NULL, owner name DEFAULT current_user) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id CONSTANT bigint := recurring.run_id();
    job_name text := name;
    found_result jsonb;
BEGIN
    IF name IS NULL THEN
        SELECT r.job INTO job_name FROM recurring._runs r
        WHERE r.running_id = current_id AND r.owner = last_result.owner;
    END IF;
    SELECT h.result INTO found_result FROM recurring._history h
    WHERE h.job = job_name AND h.owner = last_result.owner AND h.state = 'succeeded' AND NOT h.is_backfill
    ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN found_result;
END $$;
COMMENT ON FUNCTION recurring.last_result IS
    'The result of a job''s last successful run that was no backfill; by default, of the job that is running.';

CREATE FUNCTION recurring.upstream_results(run_id bigint DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := coalesce(run_id, recurring.run_id());
    results jsonb;
BEGIN
    SELECT (SELECT coalesce(jsonb_object_agg(u.job, u.result), '{}')
            FROM recurring._upstream_runs(r.owner, r.job, r.scheduled_for) u)
    INTO results
    FROM (SELECT r.owner, r.job, r.scheduled_for FROM recurring._runs r WHERE r.running_id = wanted
          UNION ALL
          SELECT r.owner, r.job, r.scheduled_for FROM recurring._runs r WHERE r.run_id = wanted
          UNION ALL
          SELECT h.owner, h.job, h.scheduled_for FROM recurring._history h WHERE h.run_id = wanted LIMIT 1) r;
    RAISE SQLSTATE 'RE000';
EXCEPTION WHEN SQLSTATE 'RE000' THEN
    RETURN results;
END $$;
COMMENT ON FUNCTION recurring.upstream_results IS
    'The results of the steps before a run in its pipeline, for the same scheduled_for, as an object by job name. '
    'By default, for the current run.';
