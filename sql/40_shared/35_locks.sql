-- Finding and locking jobs and calendars by name. The lock order is calendar, job, run.

CREATE FUNCTION recurring._refuse_job(field text, job_name text, who name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM recurring._refuse(field, job_name, format('%I has no such job', who),
        'recurring.jobs lists the jobs and their owners. For another role''s job, give owner.', '42704');
END $$;

-- Locks a job against ticks and other changes.
CREATE FUNCTION recurring._lock_job(who name, job_name text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job('name', job_name, who);
    END IF;
    RETURN job;
END $$;

-- Locks a job against removal only. Ticks go on.
CREATE FUNCTION recurring._lock_against_removal(who name, job_name text, field text) RETURNS recurring._jobs
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.name = job_name AND j.owner = who FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_job(field, job_name, who);
    END IF;
    RETURN job;
END $$;

-- A calendar's dates. The lock makes set_calendar wait until it can see the job that the caller is storing.
CREATE FUNCTION recurring._lock_calendar(who name, calendar text) RETURNS date[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    holidays date[];
BEGIN
    SELECT c.dates INTO holidays FROM recurring._calendars c WHERE c.name = calendar AND c.owner = who FOR SHARE;
    IF NOT FOUND THEN
        PERFORM recurring._refuse('except_calendar', calendar, format('%I has no such calendar', who),
            'Create it with recurring.set_calendar. recurring.calendars lists them.', '42704');
    END IF;
    RETURN holidays;
END $$;
