-- Removes a job, and returns whether there was one. The caller checks that no other job names it.
CREATE FUNCTION recurring._remove(who name, removed_id bigint, may_return boolean, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    cancelled bigint[];
    failures bigint[];
BEGIN
    SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = removed_id AND j.owner = who FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- In this order: a run that _catch_up withdrew could not be brought back.
    cancelled := recurring._cancel_waiting(who, job.name, job.job_id, at);
    PERFORM recurring._catch_up(job, 'drop', 'removed', at);
    failures := recurring._resolve_failures(who, job.name, NULL);
    DELETE FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = who;
    UPDATE recurring._definitions d SET in_force = false WHERE d.definition_id = job.definition_id AND d.owner = who;
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, remains, closed_runs)
    VALUES (who, job.job_id, job.name, 'removed', at, recurring._arguments(recurring._definition(job)),
            CASE WHEN may_return THEN job END, CASE WHEN may_return THEN cancelled || failures END);
    RETURN true;
END $$;

CREATE FUNCTION recurring._unschedule(who name, job_name text, removed_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._remove(who, removed_id, false, recurring._enter(who)) THEN
        RETURN false;
    END IF;
    PERFORM recurring._check_not_named(who, job_name);
    RETURN true;
END $$;

CREATE FUNCTION recurring.unschedule(name text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN recurring._unschedule(owner, name,
        (SELECT j.job_id FROM recurring._jobs j WHERE j.name = unschedule.name AND j.owner = unschedule.owner));
END $$;
COMMENT ON FUNCTION recurring.unschedule(text, name) IS
    'Removes a job and cancels its waiting runs. A running attempt is its last, and history stays. '
    'Returns false if there was no such job.';

CREATE FUNCTION recurring.unschedule(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job record;
BEGIN
    SELECT j.owner, j.name INTO job FROM recurring._jobs j WHERE j.job_id = unschedule.job_id
    ORDER BY j.owner <> current_user LIMIT 1;
    RETURN recurring._unschedule(coalesce(job.owner, current_user), job.name, job_id);
END $$;
COMMENT ON FUNCTION recurring.unschedule(bigint) IS 'Removes the job with this id. See unschedule(name).';

-- Undoes apply's removal of a job from this source, if that was within a day: its cursor, its counts and the runs that
-- were waiting come back, and a follower gets the runs that it missed.
-- In a rolling deploy, old and new agents apply their files in turn.
CREATE FUNCTION recurring._bring_back(who name, job_name text, from_source text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removal recurring._changes;
    job recurring._jobs;
BEGIN
    SELECT * INTO removal FROM recurring._changes c
    WHERE c.job = job_name AND c.owner = who AND c.action = 'removed' ORDER BY c.change_id DESC LIMIT 1;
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
    PERFORM recurring._add_run(removal.remains, 'after', h.scheduled_for, at, backfilled => h.is_backfill)
    FROM recurring._history h
    WHERE h.job = (removal.remains).after AND h.owner = who AND h.finished_at >= removal.changed_at
        AND h.state = 'succeeded'
      AND NOT h.no_followups AND recurring._follows_at(removal.remains, h.scheduled_for)
      AND recurring._run_for(who, job_name, h.scheduled_for, removal.changed_at) IS NULL;
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
    PERFORM recurring._record_change(job, 'restored', at);
    PERFORM recurring._wake_agents();
    RETURN true;
END $$;
