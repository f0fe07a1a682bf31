-- Runs that a clock that was ahead has put off into the future, or let go too soon. A locked run is passed over.

-- The caller holds the job's lock, and leaves a wake-up for it.
CREATE FUNCTION recurring._rewind_job_runs(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs u SET due_at = least(u.due_at, at), parked = false WHERE u.ctid = ANY (ARRAY(
        SELECT r.ctid FROM recurring._runs r
        WHERE r.job = target.name AND r.owner = target.owner AND r.stage IN ('waiting', 'retrying')
          AND greatest(r.enqueued_at, r.started_at) > at
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;

-- Of the runs with no job, a retry is due now, and a first attempt waits again for the time that was asked for.
CREATE FUNCTION recurring._rewind_standalone_runs(who name, future timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    FOR run IN
        SELECT * FROM recurring._runs r
        WHERE r.owner = who AND r.job IS NULL
          AND (r.stage = 'retrying' AND r.started_at > future OR r.stage = 'ready' AND r.ready_at > future)
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._drop_timer(run);
        UPDATE recurring._runs r
        SET stage = recurring._waiting_stage(r.attempt), lane = NULL, expires_at = NULL, parked = false,
            due_at = CASE WHEN r.attempt = 0 AND r.origin = 'enqueue' AND r.scheduled_for <> r.enqueued_at
                          THEN r.due_at ELSE at END
        WHERE r.run_id = run.run_id AND r.owner = who RETURNING * INTO run;
        PERFORM recurring._place_standalone_run(run, at);
    END LOOP;
END $$;
