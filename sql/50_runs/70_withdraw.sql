-- Taking runs back: as skipped occurrences, or by cancelling them.

-- Takes back scheduled runs that have not started and records their occurrences as skipped, unless the reason is NULL.
-- Returns the earliest place in line among them. The caller holds the job's lock. A run that is being claimed stays.
CREATE FUNCTION recurring._withdraw(
    who name, job_name text, since timestamptz, until timestamptz, skip_reason text, at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    place timestamptz;
BEGIN
    WITH gone AS (
        DELETE FROM recurring._runs r
        WHERE r.owner = who AND r.run_id = ANY (ARRAY(
            SELECT w.run_id FROM recurring._runs w
            WHERE w.owner = who AND w.attempt = 0 AND w.run_id = ANY (ARRAY(
                SELECT q.run_id FROM recurring._runs_at(who, job_name, '{waiting,ready}', '{false}') q
                WHERE q.origin = 'schedule' AND q.scheduled_for BETWEEN since AND until))
            FOR UPDATE SKIP LOCKED))
        RETURNING r.job_id, r.scheduled_for, r.due_at, r.tick_id
    ), skipped AS (
        INSERT INTO recurring._skips (
            owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at, tick_id)
        SELECT who, g.job_id, job_name, g.scheduled_for, g.scheduled_for, skip_reason, at, g.tick_id
        FROM gone g WHERE skip_reason IS NOT NULL
    ), uncounted AS (
        UPDATE recurring._jobs j SET run_count = j.run_count - (SELECT count(*) FROM gone)
        WHERE j.name = job_name AND j.owner = who AND EXISTS (SELECT FROM gone)
    )
    SELECT min(g.due_at) INTO place FROM gone g;
    RETURN place;
END $$;

-- Cancels the waiting runs of a job that is gone. Returns the ids of its unfinished runs that may come back with it:
-- all but those that someone had asked to cancel.
CREATE FUNCTION recurring._cancel_waiting(who name, job_name text, gone_id bigint, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who AND r.job_id = gone_id);
BEGIN
    PERFORM recurring._finish(who, id, NULL, 'cancelled', NULL, 'the job was unscheduled', at) FROM unnest(run_ids) id;
    RETURN ARRAY(SELECT id FROM unnest(run_ids) id WHERE NOT recurring._cancel_requested(who, id));
END $$;

-- Locks a run that is not running. All NULL if it is running or has finished. A running run is not locked, because the
-- caller's transaction may stay open, and its worker must be able to record its end.
CREATE FUNCTION recurring._lock_waiting_run(who name, wanted bigint) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    -- Holding the job's lock makes ticks pass over the job, where they would wait for this transaction.
    PERFORM FROM recurring._jobs j
    WHERE j.owner = who AND j.job_id = (
        SELECT r.job_id FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL)
    FOR NO KEY UPDATE;
    SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL FOR UPDATE;
    RETURN run;
END $$;

-- Asks for a run to be cancelled, without locking it. Its worker hears of that with the next heartbeat. If the run is
-- not running by then, the wake-up cancels it.
CREATE FUNCTION recurring._request_cancel(run recurring._runs, why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._cancel_requested(run.owner, run.run_id) THEN
        INSERT INTO recurring._cancel_requests (run_id, owner, reason) VALUES (run.run_id, run.owner, why);
        INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (run.owner, run.job, run.run_id);
        PERFORM recurring._wake_agents();
    END IF;
END $$;

-- Takes back a locked run whose deadline has passed. An occurrence that never started is skipped; any other run fails.
CREATE FUNCTION recurring._expire(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    present CONSTANT recurring._definitions := recurring._present_definition(run);
    previous record;
BEGIN
    IF run.origin = 'schedule' AND run.attempt = 0 THEN
        PERFORM recurring._withdraw(run.owner, run.job, run.scheduled_for, run.scheduled_for,
            CASE WHEN run.expires_at = run.scheduled_for + present.start_within THEN 'late' ELSE 'missed' END, at);
        RETURN;
    END IF;
    SELECT a.error, a.output INTO previous FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._fail_run(run, present,
        concat_ws(E'\n', recurring._too_late(present.start_within), 'The last attempt: ' || previous.error),
        previous.output, at);
END $$;
