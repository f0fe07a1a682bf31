-- Taking back runs that are not running.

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
        RETURNING r.job_id, r.scheduled_for, r.due_at
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, g.job_id, job_name, g.scheduled_for, g.scheduled_for, skip_reason, at
        FROM gone g WHERE skip_reason IS NOT NULL
    ), uncounted AS (
        UPDATE recurring._jobs j SET run_count = j.run_count - (SELECT count(*) FROM gone)
        WHERE j.name = job_name AND j.owner = who AND EXISTS (SELECT FROM gone)
    )
    SELECT min(g.due_at) INTO place FROM gone g;
    RETURN place;
END $$;

-- Cancels the waiting runs of a job that is gone. Returns the ids of all its unfinished runs.
CREATE FUNCTION recurring._cancel_waiting(who name, job_name text, gone_id bigint, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT r.run_id FROM recurring._runs r WHERE r.job = job_name AND r.owner = who AND r.job_id = gone_id);
BEGIN
    PERFORM recurring._finish(who, id, NULL, 'cancelled', NULL, 'the job was unscheduled', at) FROM unnest(run_ids) id;
    RETURN run_ids;
END $$;
