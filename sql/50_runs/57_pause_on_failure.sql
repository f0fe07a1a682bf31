-- pause_on_failure: a run that fails for good pauses its job, and resuming the job retries that run first.

-- Pauses a job for a failed run. It waits for no lock, and returns false if that kept it from finishing.
CREATE FUNCTION recurring._try_to_pause(who name, of_job bigint, failed_run bigint, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = of_job AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN (SELECT true FROM recurring._jobs j WHERE j.job_id = of_job AND j.owner = who) IS NULL;
    ELSIF NOT recurring._lock_ready_runs(who, job.name) THEN
        RETURN false;
    ELSIF job.paused_by_run IS NULL THEN
        -- A pause that would have ended by itself now waits for someone to look.
        UPDATE recurring._jobs j SET paused = true, paused_until = NULL, paused_by_run = failed_run, blocked = false
        WHERE j.job_id = of_job AND j.owner = who;
        PERFORM recurring._demote_runs(who, job.name), recurring._record_change(
            job, 'paused', at, jsonb_build_object('paused', job.paused),
            jsonb_build_object('paused', true, 'failed_run', failed_run));
    END IF;
    RETURN true;
END $$;

-- Pauses a failed run's job now, or leaves a request for the run's wake-up. A transaction with an older snapshot always
-- leaves one, since writing the job's row could make it fail.
CREATE FUNCTION recurring._pause_after_failure(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        IF recurring._try_to_pause(run.owner, run.job_id, run.run_id, at) THEN
            RETURN;
        END IF;
    END IF;
    INSERT INTO recurring._pause_requests (owner, job_id, job, run_id)
    VALUES (run.owner, run.job_id, run.job, run.run_id);
END $$;

-- Carries out the requests for some locked jobs. For one that has to stay it sets a timer.
CREATE FUNCTION recurring._process_pause_requests(who name, names text[], at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    request recurring._pause_requests;
BEGIN
    FOR request IN
        SELECT * FROM recurring._pause_requests p WHERE p.owner = who AND p.job = ANY (names)
        ORDER BY p.run_id FOR UPDATE SKIP LOCKED
    LOOP
        IF recurring._try_to_pause(who, request.job_id, request.run_id, at) THEN
            DELETE FROM recurring._pause_requests p WHERE p.owner = who AND p.run_id = request.run_id;
        ELSE
            INSERT INTO recurring._wakeups (owner, job, wake_at) VALUES (who, request.job, at + interval '1 second');
        END IF;
    END LOOP;
END $$;

-- Puts the run that has paused a locked job first in its line again, unless someone has dismissed it. A retry or a
-- backfill that stands for it already is used.
CREATE FUNCTION recurring._retry_pausing_run(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ended recurring._history;
    again bigint;
BEGIN
    SELECT * INTO ended FROM recurring._history h
    WHERE h.run_id = job.paused_by_run AND h.owner = job.owner AND NOT h.dismissed FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        again := coalesce(ended.retried_as, recurring._add_retry(ended, at));
        UPDATE recurring._runs r SET is_backfill = false
        WHERE r.run_id = again AND r.owner = job.owner AND r.is_backfill AND r.token IS NULL;
    END IF;
END $$;
