-- The run that a connection works for: set by execute, or carried in application_name.

CREATE FUNCTION recurring.run_id() RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
RETURN substring(coalesce(nullif(current_setting('recurring.run', true), ''), current_setting('application_name'))
                 FROM '^pg_recurring run ([0-9]{1,18})/')::bigint;
COMMENT ON FUNCTION recurring.run_id IS 'Inside a job: the id of the current run. Elsewhere NULL.';

-- Looks the current run up, and returns one of its values. They stay in settings until the transaction ends, because a
-- WHERE clause may ask for each row.
CREATE FUNCTION recurring._current_run(setting text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id CONSTANT bigint := recurring.run_id();
    run record;
BEGIN
    SELECT r.scheduled_for, (d.rule).zone, coalesce(r.args, d.args) AS args INTO run
    FROM recurring._runs r,
         LATERAL (SELECT d.rule, d.args FROM recurring._definitions d
                  WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
    WHERE r.running_id = current_id
    ORDER BY r.owner <> session_user, r.owner <> current_user LIMIT 1;
    IF FOUND THEN
        PERFORM set_config('recurring.run_for', recurring._instant_text(run.scheduled_for), true),
                set_config('recurring.run_args', coalesce(run.args::text, ''), true),
                set_config('recurring.run_local', to_jsonb(recurring._run_local(run.scheduled_for, run.zone)) #>> '{}',
                    true);
    END IF;
    RETURN CASE WHEN FOUND THEN nullif(current_setting(setting, true), '') END;
END $$;

CREATE FUNCTION recurring._run_value(setting text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('recurring.run_for', true) <> '' THEN nullif(current_setting(setting, true), '')
            ELSE recurring._current_run(setting) END;

CREATE FUNCTION recurring.args() RETURNS jsonb
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_args')::jsonb;
COMMENT ON FUNCTION recurring.args IS 'Inside a job: the arguments of the current run. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_for() RETURNS timestamptz
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_for')::timestamptz;
COMMENT ON FUNCTION recurring.scheduled_for IS
    'Inside a job: the occurrence that the current run stands for, or the time that was asked for. Elsewhere NULL.';

CREATE FUNCTION recurring.scheduled_local() RETURNS timestamp
LANGUAGE sql STABLE
RETURN recurring._run_value('recurring.run_local')::timestamp;
COMMENT ON FUNCTION recurring.scheduled_local IS
    'Inside a job: scheduled_for as the wall-clock time in the job''s zone. Elsewhere NULL.';
