-- pg_cron's functions. Each is a statement on cron.job.

CREATE FUNCTION recurring._cron_schedule(
    named boolean, job_name text, schedule text, command text, database text, username text, active boolean
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id bigint;
BEGIN
    IF named AND job_name IS NULL THEN
        RAISE internal_error USING MESSAGE = 'job_name can not be NULL';
    END IF;
    INSERT INTO cron.job AS j (jobname, schedule, command, database, username, active)
    VALUES (job_name, schedule, command, database, username, active) RETURNING j.jobid INTO id;
    RETURN id;
END $$;

-- Takes either the id or the name.
CREATE FUNCTION recurring._cron_unschedule(id bigint, job_name text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    removed_id CONSTANT bigint := coalesce(
        id, (SELECT j.job_id FROM recurring._jobs j WHERE j.name = job_name AND j.owner = current_user));
BEGIN
    DELETE FROM cron.job j WHERE j.jobid = removed_id;
    IF NOT FOUND THEN
        RAISE internal_error USING
            MESSAGE = 'could not find valid entry for job ' || coalesce(id::text, '''' || job_name || '''');
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION recurring._cron_alter_job(
    id bigint, new_schedule text, new_command text, new_database text, new_username text, new_active boolean
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF id IS NULL THEN
        RAISE internal_error USING MESSAGE = 'job_id can not be NULL';
    ELSIF num_nonnulls(new_schedule, new_command, new_database, new_username, new_active) = 0 THEN
        RAISE internal_error USING MESSAGE = 'no updates specified',
            HINT = 'You must specify at least one job attribute to change when calling alter_job';
    END IF;
    UPDATE cron.job j
    SET schedule = coalesce(new_schedule, j.schedule), command = coalesce(new_command, j.command),
        database = coalesce(new_database, j.database), username = coalesce(new_username, j.username),
        active = coalesce(new_active, j.active)
    WHERE j.jobid = id;
    IF NOT FOUND THEN
        RAISE internal_error USING MESSAGE = format('Job %s does not exist or you don''t own it', id);
    END IF;
END $$;
