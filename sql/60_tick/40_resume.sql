-- Ending a pause. resume does so when asked, and a tick when paused_until has come.

-- Resumes a locked, paused job as of an instant. catch_up is the argument of resume. Returns the closed range of the
-- occurrences that were dropped, or NULL.
CREATE FUNCTION recurring._resume_job(job recurring._jobs, catch_up boolean, as_of timestamptz, at timestamptz)
RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    dropped timestamptz[];
BEGIN
    UPDATE recurring._jobs j SET paused = false, paused_until = NULL, paused_by_run = NULL, blocked = false
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    IF job.paused_by_run IS NOT NULL AND catch_up IS NOT FALSE THEN
        PERFORM recurring._retry_pausing_run(job, at);
    END IF;
    IF NOT catch_up THEN
        -- An explicit false also drops the runs that were already waiting.
        dropped := ARRAY(
            SELECT r.scheduled_for FROM recurring._runs_at(job.owner, job.name, '{waiting}') r
            WHERE r.origin IN ('schedule', 'after'));
        PERFORM recurring._withdraw(job.owner, job.name, '-infinity', 'infinity', 'paused', at);
        PERFORM recurring._finish(job.owner, r.run_id, NULL, 'cancelled', NULL, 'the job was paused', at)
        FROM recurring._runs_at(job.owner, job.name, '{waiting}') r WHERE r.origin IN ('after', 'on_failure');
    END IF;
    IF NOT coalesce(catch_up, recurring._catches_up((recurring._definition(job)).rule)) THEN
        PERFORM recurring._catch_up(job, 'resume', 'paused', as_of);
        dropped := dropped || (
            SELECT ARRAY[job.next_run_at, j.last_at] FROM recurring._jobs j
            WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.last_at >= job.next_run_at);
    END IF;

    INSERT INTO recurring._wakeups (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._wake_agents();
    PERFORM recurring._record_change(job, 'resumed', at, recurring._pause_json(true, job.paused_until),
                                     recurring._pause_json(false, NULL));
    RETURN (SELECT tstzrange(min(instant), max(instant), '[]') FROM unnest(dropped) instant HAVING count(*) > 0);
END $$;

-- Resumes a batch of the jobs whose paused_until has come. The pause ends just before that instant even if this tick is
-- late, so an occurrence at or after it is not skipped as paused.
CREATE FUNCTION recurring._end_timed_pauses(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    FOR job IN
        SELECT * FROM recurring._jobs j WHERE j.owner = who AND j.paused_until <= at
        ORDER BY j.paused_until LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._resume_job(job, NULL, job.paused_until - interval '1 microsecond', at);
    END LOOP;
END $$;
