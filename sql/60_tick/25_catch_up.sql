-- Brings one locked job's cursor up to the present, outside a tick. See _plan_job for the purposes.
CREATE FUNCTION recurring._catch_up(job recurring._jobs, purpose text, skip_reason text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_count CONSTANT integer := 10000;
    step recurring._step;
    cursor_at timestamptz := CASE WHEN job.run_count < job.max_runs THEN job.next_run_at END;
BEGIN
    -- One round is enough, unless the job has occurrences in ran_ahead: a step ends at each of those.
    WHILE cursor_at <= at LOOP
        SELECT * INTO step FROM recurring._plan(
            job.owner, ARRAY(SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = job.owner),
            purpose, at, max_count + 1);
        IF step.error IS NOT NULL THEN
            -- A schedule that cannot be evaluated must still be possible to change or remove.
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (job.owner, job.job_id, job.name, cursor_at, at, skip_reason, at);
            RETURN;
        ELSIF cardinality((step.advance).runs) > max_count THEN
            PERFORM recurring._refuse('name', job.name,
                'more than 10,000 missed occurrences would have to be enqueued before its timing changes',
                'Let the agents catch up first, or skip them: pause the job, then resume it with catch_up => false.',
                '55000');
        END IF;
        PERFORM recurring._apply_plan(job.owner, ARRAY[step], skip_reason, NULL, NULL, at);
        EXIT WHEN job.ran_ahead IS NULL OR (step.advance).last_at IS NULL;
        cursor_at := (SELECT j.next_run_at FROM recurring._jobs j
                      WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.run_count < j.max_runs);
    END LOOP;
END $$;
