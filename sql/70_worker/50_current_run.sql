-- The run that a connection works for: set by execute, or carried in application_name.

CREATE FUNCTION recurring.run_id() RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
RETURN substring(coalesce(nullif(current_setting('recurring.run', true), ''), current_setting('application_name'))
                 FROM '^pg_recurring run ([0-9]{1,18})/')::bigint;
COMMENT ON FUNCTION recurring.run_id IS 'Inside a job: the id of the current run. Elsewhere NULL.';

CREATE FUNCTION recurring._current_run(OUT run_for timestamptz, OUT zone text, OUT run_args jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id CONSTANT bigint := recurring.run_id();
BEGIN
    SELECT r.scheduled_for, (d.rule).zone, coalesce(r.args, d.args) INTO run_for, zone, run_args
    FROM recurring._runs r,
         LATERAL (SELECT d.rule, d.args FROM recurring._definitions d
                  WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
    WHERE ~r.run_id = ~current_id AND r.token IS NOT NULL
    ORDER BY r.owner <> session_user, r.owner <> current_user LIMIT 1;
END $$;

CREATE FUNCTION recurring.args() RETURNS jsonb
LANGUAGE sql STABLE
RETURN (recurring._current_run()).run_args;
COMMENT ON FUNCTION recurring.args IS 'Inside a job: the arguments of the current run. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_for() RETURNS timestamptz
LANGUAGE sql STABLE
RETURN (recurring._current_run()).run_for;
COMMENT ON FUNCTION recurring.scheduled_for IS
    'Inside a job: the occurrence that the current run stands for, or the time that was asked for. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_local() RETURNS timestamp
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run record := recurring._current_run();
BEGIN
    RETURN recurring._local(run.run_for, coalesce(run.zone, 'UTC'));
END $$;
COMMENT ON FUNCTION recurring.scheduled_local IS
    'Inside a job: scheduled_for as the wall-clock time in the job''s zone. Elsewhere NULL.';
