-- In a rolling deploy, old and new processes may apply their files in turn, and so remove a job and add it again.
-- This undoes apply's removal of a job from the same source within the last day, and returns whether it did. The job's
-- cursor, its counts and its waiting runs come back, and a follower gets the runs that it missed meanwhile.
CREATE FUNCTION recurring._restore_job(who name, job_name text, from_source text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removal recurring._changes;
    job recurring._jobs;
BEGIN
    SELECT * INTO removal FROM recurring._changes c
    WHERE c.job = job_name AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1 FOR UPDATE;
    job := removal.remains;
    IF (job.source = from_source AND removal.changed_at >= at - interval '24 hours') IS NOT TRUE THEN
        RETURN false;
    END IF;
    job.blocked := false;
    INSERT INTO recurring._jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    UPDATE recurring._definitions d SET in_force = true WHERE d.definition_id = job.definition_id AND d.owner = who;
    DELETE FROM recurring._skips s
    WHERE s.job = job_name AND s.owner = who AND s.last_occurrence >= job.next_run_at AND s.job_id = job.job_id
      AND s.reason = 'removed';
    PERFORM recurring._revive_runs(who, removal.closed_runs, at);
    UPDATE recurring._history h SET unresolved = true
    WHERE h.run_id = ANY (removal.closed_runs) AND h.owner = who AND h.state = 'failed';
    PERFORM recurring._relink(job, NULL, recurring._leaders(job));
    PERFORM recurring._follow(removal.remains, h.job, h.scheduled_for, h.is_backfill, at)
    FROM recurring._history h
    WHERE h.job = ANY (recurring._leaders(removal.remains)) AND h.owner = who AND h.finished_at >= removal.changed_at
      AND h.state = 'succeeded' AND NOT h.no_followups
      AND recurring._run_for(who, job_name, h.scheduled_for, removal.changed_at) IS NULL;
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
    PERFORM recurring._record_change(job, 'restored', at);
    PERFORM recurring._wake_agents();
    RETURN true;
END $$;
