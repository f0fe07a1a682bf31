-- succeed_within. A job's row holds the deadline for its next success, so that health reads only the jobs that are past
-- it. A run's end updates no row, so the deadline moves on with the wake-up that the run leaves.

-- The deadline by a job's present definition. It counts from the last success, or from the job's creation.
CREATE FUNCTION recurring._succeed_by(d recurring._definitions, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since timestamptz := (recurring._last_success(d.owner, d.name, at)).finished_at;
BEGIN
    IF (since >= d.changed_at) IS NOT TRUE THEN
        since := greatest(since, least(d.changed_at, (
            SELECT v.changed_at FROM recurring._definitions v
            WHERE v.name = d.name AND v.owner = d.owner AND v.job_id = d.job_id AND v.previous_id IS NULL)));
    END IF;
    RETURN least(since, at) + d.succeed_within;
END $$;

CREATE FUNCTION recurring._renew_succeed_by(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT timestamptz := recurring._succeed_by(recurring._definition(job), at);
BEGIN
    UPDATE recurring._jobs j SET succeed_by = deadline
    WHERE j.job_id = job.job_id AND j.owner = job.owner AND deadline <> job.succeed_by;
END $$;
