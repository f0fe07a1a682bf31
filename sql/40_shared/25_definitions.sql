-- A job's present definition, and the record of what was done to the job.

CREATE FUNCTION recurring._definition(job recurring._jobs) RETURNS recurring._definitions
LANGUAGE plpgsql STABLE AS $$
DECLARE
    present recurring._definitions;
BEGIN
    SELECT * INTO present FROM recurring._definitions d
    WHERE d.definition_id = job.definition_id AND d.owner = job.owner;
    RETURN present;
END $$;

CREATE FUNCTION recurring._record_change(
    job recurring._jobs, what text, at timestamptz, was jsonb DEFAULT NULL, now_is jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
    VALUES (job.owner, job.job_id, job.name, what, at, was, now_is);
END $$;

CREATE FUNCTION recurring._next_run_json(next_run_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('next_run_at', recurring._instant_text(next_run_at));

CREATE FUNCTION recurring._pause_json(paused boolean, paused_until timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_strip_nulls(jsonb_build_object('paused', paused, 'paused_until', recurring._instant_text(paused_until)));
