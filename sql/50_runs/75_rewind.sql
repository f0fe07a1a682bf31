-- Waiting runs that a clock that was ahead has put off into the future.

-- The caller holds the job's lock, and leaves a wake-up for it.
CREATE FUNCTION recurring._rewind_job_runs(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r SET due_at = least(r.due_at, at)
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage IN ('waiting', 'retrying')
      AND greatest(r.enqueued_at, r.started_at) > at;
END $$;

-- Of runs with no job, only retries move: the time of a first attempt is the one that the caller asked for.
CREATE FUNCTION recurring._rewind_standalone_runs(who name, future timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (
        UPDATE recurring._runs r SET due_at = at
        WHERE r.owner = who AND r.job IS NULL AND r.stage = 'retrying' AND r.started_at > future
        RETURNING r.run_id
    )
    INSERT INTO recurring._wakeups (owner, run_id) SELECT who, m.run_id FROM moved m;
END $$;
