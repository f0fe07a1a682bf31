-- The run that a connection works for.

CREATE FUNCTION recurring._named_run() RETURNS bigint
LANGUAGE sql STABLE
RETURN substring(current_setting('application_name') FROM '^pg_recurring run ([0-9]{1,18})/')::bigint;

-- Looks the current run up, and returns one of its values. They stay in settings until the transaction ends, because a
-- WHERE clause may ask for each row.
CREATE FUNCTION recurring._current_run(setting text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current_id bigint := recurring._named_run();
    held_keys bigint[];
    run record;
BEGIN
    -- A job that has changed or reset its application_name still holds its attempt's lock.
    IF current_id IS NULL AND current_setting('recurring.worker', true) IS NOT NULL THEN
        held_keys := (SELECT array_agg(l.classid::bigint << 32 | l.objid::bigint) FROM pg_locks l
                      WHERE l.locktype = 'advisory' AND l.objsubid = 1 AND l.pid = pg_backend_pid());
    END IF;
    IF current_id IS NULL AND held_keys IS NULL THEN
        RETURN NULL;
    END IF;
    -- Rolling this block back gives up its locks on our tables, which the job would otherwise keep to its end.
    BEGIN
        IF current_id IS NULL THEN
            SELECT r.run_id INTO current_id FROM recurring._runs r
            WHERE r.running_id IS NOT NULL AND recurring._attempt_key(r.token) = ANY (held_keys);
        END IF;
        SELECT r.scheduled_for, (d.rule).zone, coalesce(r.args, d.args)::text AS args INTO run
        FROM recurring._runs r,
             LATERAL (SELECT d.rule, d.args FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
        WHERE r.running_id = current_id
        ORDER BY r.owner <> session_user, r.owner <> current_user LIMIT 1;
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        IF run.scheduled_for IS NULL THEN
            RETURN NULL;
        END IF;
    END;
    PERFORM set_config('recurring.run_id', current_id::text, true),
            set_config('recurring.run_for', recurring._instant_text(run.scheduled_for), true),
            set_config('recurring.run_args', coalesce(run.args, ''), true),
            set_config('recurring.run_local',
                       to_jsonb(recurring._run_local(run.scheduled_for, run.zone)) #>> '{}', true);
    RETURN nullif(current_setting(setting), '');
END $$;

CREATE FUNCTION recurring._forget_current_run() RETURNS text
LANGUAGE sql
RETURN set_config('recurring.run_for', '', true);

CREATE FUNCTION recurring._run_value(setting text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('recurring.run_for', true) <> '' THEN nullif(current_setting(setting, true), '')
            ELSE recurring._current_run(setting) END;

CREATE FUNCTION recurring.run_id() RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(recurring._named_run(), recurring._run_value('recurring.run_id')::bigint);
COMMENT ON FUNCTION recurring.run_id IS 'Inside a job: the id of the current run. Elsewhere NULL.';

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
