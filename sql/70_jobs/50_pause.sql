-- Pauses or resumes a locked job. catch_up is the argument of resume.
CREATE FUNCTION recurring._set_paused(job recurring._jobs, pausing boolean, catch_up boolean, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rule recurring._rule := (recurring._definition(job)).rule;
BEGIN
    IF job.paused = pausing THEN
        RETURN;
    END IF;
    UPDATE recurring._jobs j SET paused = pausing, blocked = false WHERE j.job_id = job.job_id AND j.owner = job.owner;
    IF NOT pausing AND NOT coalesce(catch_up, rule.missed = 'all' OR recurring._is_one_off(rule)) THEN
        PERFORM recurring._catch_up(job, 'resume', 'paused', at);
    END IF;
    IF NOT catch_up THEN
        -- An explicit false also drops the runs that were already waiting.
        PERFORM recurring._withdraw(job.owner, job.name, '-infinity', 'infinity', 'paused', at);
        PERFORM recurring._finish(job.owner, r.run_id, NULL, 'cancelled', NULL, 'the job was paused', at)
        FROM recurring._runs_at(job.owner, job.name, '{waiting}') r WHERE r.origin IN ('after', 'on_failure');
    END IF;
    PERFORM recurring._demote_runs(job.owner, job.name);
    PERFORM recurring._record_change(job, CASE WHEN pausing THEN 'paused' ELSE 'resumed' END, at,
        jsonb_build_object('paused', job.paused), jsonb_build_object('paused', pausing));
    PERFORM recurring._wake_agents();
END $$;

CREATE FUNCTION recurring.pause(name text, owner name DEFAULT current_user) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._set_paused(recurring._lock_job(owner, name), true, NULL, at);
END $$;
COMMENT ON FUNCTION recurring.pause IS
    'Stops a job''s runs from starting, retries included. A running attempt goes on, and run_now still works.';

CREATE FUNCTION recurring.resume(name text, catch_up boolean DEFAULT NULL, owner name DEFAULT current_user)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._set_paused(recurring._lock_job(owner, name), false, catch_up, at);
END $$;
COMMENT ON FUNCTION recurring.resume IS
    'Ends a pause. With catch_up, "missed" applies to what fell due meanwhile; without, that is recorded as skipped. '
    'By default only one-off jobs and those with missed => ''all'' catch up.';

-- An owner's settings, locked.
CREATE FUNCTION recurring._lock_settings(who name) RETURNS recurring._owners
LANGUAGE plpgsql AS $$
DECLARE
    settings recurring._owners;
BEGIN
    INSERT INTO recurring._owners (owner) VALUES (who) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who FOR UPDATE;
    RETURN settings;
END $$;

CREATE FUNCTION recurring._set_all_paused(who name, pausing boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(who);
BEGIN
    IF (recurring._lock_settings(who)).paused <> pausing THEN
        UPDATE recurring._owners o SET paused = pausing WHERE o.owner = who;
        INSERT INTO recurring._changes (owner, action, changed_at)
        VALUES (who, CASE WHEN pausing THEN 'paused_all' ELSE 'resumed_all' END, at);
        PERFORM recurring._wake_agents();
    END IF;
END $$;

CREATE FUNCTION recurring.pause_all(owner name DEFAULT current_user) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._set_all_paused(owner, true);
COMMENT ON FUNCTION recurring.pause_all IS
    'One switch for an owner: nothing is enqueued by ticks or claimed. Running attempts go on.';

CREATE FUNCTION recurring.resume_all(owner name DEFAULT current_user) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN recurring._set_all_paused(owner, false);
COMMENT ON FUNCTION recurring.resume_all IS 'Ends pause_all. Each job''s "missed" applies to what fell due meanwhile.';
