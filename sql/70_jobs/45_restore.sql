-- A deploy may remove a job that a rollback, or another source, then declares again. This undoes apply's removal of a
-- job within the last day: the job's cursor, its counts, its pause and its waiting runs come back. Returns when the job
-- was removed, or NULL if there is nothing to restore.
CREATE FUNCTION recurring._restore_job(who name, job_name text, to_source text, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    removal recurring._changes;
    job recurring._jobs;
BEGIN
    SELECT * INTO removal FROM recurring._changes c
    WHERE c.job = job_name AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1 FOR UPDATE;
    job := removal.remains;
    IF to_source IS NULL OR job.job_id IS NULL OR removal.changed_at < at - interval '24 hours' THEN
        RETURN NULL;
    END IF;
    job.blocked := false;
    INSERT INTO recurring._jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    UPDATE recurring._definitions d SET in_force = true WHERE d.definition_id = job.definition_id AND d.owner = who;
    DELETE FROM recurring._skips s
    WHERE s.job = job_name AND s.owner = who AND s.last_occurrence >= job.next_run_at AND s.job_id = job.job_id
      AND s.reason = 'removed';
    PERFORM recurring._revive_runs(who, removal.closed_runs, at);
    UPDATE recurring._history h SET unresolved = true
    WHERE h.run_id = ANY (removal.closed_runs) AND h.owner = who AND h.state = 'failed';
    UPDATE recurring._owed_runs o SET check_at = at WHERE o.job_id = job.job_id AND o.owner = who;
    PERFORM recurring._relink(job, NULL, recurring._leaders(job));
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
    PERFORM recurring._record_change(job, 'restored', at), recurring._set_source(job, to_source, at);
    PERFORM recurring._wake_agents();
    RETURN removal.changed_at;
END $$;

-- A step that has been restored is owed a run for what its leaders did while it was gone.
CREATE FUNCTION recurring._owe_missed(step recurring._jobs, removed_at timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._owe(step, h.scheduled_for, h.is_backfill, NULL, at)
    FROM recurring._history h
    WHERE h.job = ANY (recurring._leaders(step)) AND h.owner = step.owner AND h.finished_at >= removed_at
      AND h.state = 'succeeded' AND NOT h.no_followups;
END $$;
