-- Pausing and resuming one job, or all of an owner's: when a caller asks, or when a tick finds paused_until has come.

-- Records the occurrences of a locked job that a tick would skip now, and enqueues none. A pause that begins after a
-- time with no agent is then not blamed for them.
CREATE FUNCTION recurring._skip_missed(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    step recurring._step;
    advance recurring._advance;
BEGIN
    SELECT * INTO step FROM recurring._plan(
        job.owner,
        ARRAY(SELECT j.ctid FROM recurring._jobs j
              WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.due_at <= at AND j.run_count < j.max_runs),
        'tick', at, 1);
    advance := step.advance;
    IF advance.skip_first IS NULL THEN
        RETURN;
    END IF;
    advance.following := coalesce(advance.runs[1], advance.following);
    advance.runs := '{}'::timestamptz[];
    advance.last_at := advance.skip_last;
    advance.last_offset := recurring._utc_offset(advance.last_at, ((recurring._definition(job)).rule).zone);
    step.advance := advance;
    PERFORM recurring._apply_plan(job.owner, ARRAY[step], 'missed', NULL, NULL, at);
END $$;

-- Pauses a locked job, or gives its pause another end. NULL means until it is resumed. A pause that the job's
-- source declared becomes the caller's.
CREATE FUNCTION recurring._pause_job(job recurring._jobs, until timestamptz, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.paused AND job.paused_until IS NOT DISTINCT FROM until AND job.pause_declared IS NULL THEN
        RETURN;
    END IF;
    PERFORM recurring._skip_missed(job, at) WHERE NOT job.paused;
    UPDATE recurring._jobs j SET paused = true, paused_until = until, pause_declared = NULL, blocked = false
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    PERFORM recurring._demote_runs(job.owner, job.name);
    PERFORM recurring._record_change(job, 'paused', at, recurring._pause_json(job.paused, job.paused_until),
                                     recurring._pause_json(true, until));
    PERFORM recurring._wake_agents();
END $$;

-- Cancels the runs that other jobs have set off since a locked job's pause began. Returns their occurrences.
CREATE FUNCTION recurring._cancel_gathered(job recurring._jobs, at timestamptz) RETURNS timestamptz[]
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := (
        SELECT c.changed_at FROM recurring._changes c
        WHERE c.job = job.name AND c.owner = job.owner AND c.action = 'paused'
          AND c.old_value -> 'paused' IS DISTINCT FROM 'true'
        ORDER BY c.change_id DESC LIMIT 1);
    gathered CONSTANT recurring._runs[] := ARRAY(
        SELECT r FROM recurring._runs_at(job.owner, job.name, '{waiting}') r
        WHERE r.origin IN ('after', 'on_failure') AND r.enqueued_at >= began);
BEGIN
    PERFORM recurring._finish(job.owner, r.run_id, NULL, 'cancelled', NULL, 'the job was paused', at)
    FROM unnest(gathered) r;
    RETURN ARRAY(SELECT r.scheduled_for FROM unnest(gathered) r WHERE r.origin = 'after');
END $$;

-- Resumes a locked, paused job as of an instant. catch_up is the argument of resume. Returns the closed range of the
-- occurrences that were dropped, or NULL.
CREATE FUNCTION recurring._resume_job(job recurring._jobs, catch_up boolean, as_of timestamptz, at timestamptz)
RETURNS tstzrange
LANGUAGE plpgsql AS $$
DECLARE
    d CONSTANT recurring._definitions := recurring._definition(job);
    dropped timestamptz[];
BEGIN
    UPDATE recurring._jobs j
    SET paused = false, paused_until = NULL, paused_by_run = NULL, pause_declared = NULL, blocked = false
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    IF job.paused_by_run IS NOT NULL THEN
        PERFORM recurring._retry_pausing_run(job, at);
    END IF;
    IF NOT catch_up THEN
        dropped := recurring._cancel_gathered(job, at);
    END IF;
    IF NOT coalesce(catch_up, recurring._catches_up(d.rule)) THEN
        PERFORM recurring._catch_up(job, 'resume', 'paused', as_of);
    ELSIF d.start_within IS NOT NULL THEN
        -- The next tick would skip these too, but the caller would not hear of it.
        PERFORM recurring._catch_up(job, 'drop', 'late', at - d.start_within - interval '1 microsecond');
    END IF;
    dropped := dropped || (
        SELECT ARRAY[job.next_run_at, j.last_at] FROM recurring._jobs j
        WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.last_at >= job.next_run_at);

    INSERT INTO recurring._wakeups (owner, job) VALUES (job.owner, job.name);
    PERFORM recurring._wake_agents();
    PERFORM recurring._record_change(job, 'resumed', at, recurring._pause_json(true, job.paused_until),
                                     recurring._pause_json(false, NULL));
    RETURN (SELECT tstzrange(min(instant), max(instant), '[]') FROM unnest(dropped) instant HAVING count(*) > 0);
END $$;

-- Switches pause_all for an owner whose settings are locked, or gives it another end.
CREATE FUNCTION recurring._set_all_paused(
    settings recurring._owners, pausing boolean, until timestamptz, at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF settings.paused = pausing AND settings.paused_until IS NOT DISTINCT FROM until THEN
        RETURN;
    END IF;
    UPDATE recurring._owners o SET paused = pausing, paused_until = until WHERE o.owner = settings.owner;
    INSERT INTO recurring._changes (owner, action, changed_at, old_value, new_value)
    VALUES (settings.owner, CASE WHEN pausing THEN 'paused_all' ELSE 'resumed_all' END, at,
            recurring._pause_json(settings.paused, settings.paused_until), recurring._pause_json(pausing, until));
    PERFORM recurring._wake_agents();
END $$;

-- Ends pause_all, and resumes a batch of jobs, where paused_until has come. A job's pause ends just before that instant
-- even if this tick is late, so an occurrence at or after it is not skipped as paused.
CREATE FUNCTION recurring._end_timed_pauses(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    PERFORM recurring._set_all_paused(o.settings, false, NULL, at)
    FROM (SELECT o AS settings FROM recurring._owners o WHERE o.owner = who AND o.paused_until <= at
          FOR UPDATE SKIP LOCKED) o;
    FOR job IN
        SELECT * FROM recurring._jobs j WHERE j.owner = who AND j.paused_until <= at
        ORDER BY j.paused_until LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._resume_job(job, NULL, job.paused_until - interval '1 microsecond', at);
    END LOOP;
END $$;

-- After the clock has gone back: pauses again what has a paused_until that only a wrong clock had reached. Returns
-- whether that is done. A job that is locked, or has a ready run that is, must be left for the next sweep.
CREATE FUNCTION recurring._reinstate_pauses(who name, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    resumed record;
    job recurring._jobs;
    settings recurring._owners;
    done boolean := true;
BEGIN
    FOR resumed IN
        SELECT c.job_id, c.until
        FROM (SELECT DISTINCT ON (c.job_id) c.job_id, c.action, c.changed_at,
                     (c.old_value ->> 'paused_until')::timestamptz AS until
              FROM recurring._changes c
              WHERE c.owner = who AND c.action IN ('paused', 'resumed', 'removed', 'paused_all', 'resumed_all')
              ORDER BY c.job_id, c.change_id DESC) c
        WHERE c.action IN ('resumed', 'resumed_all') AND c.until > at AND c.until <= c.changed_at
    LOOP
        IF resumed.job_id IS NULL THEN
            SELECT * INTO settings FROM recurring._owners o WHERE o.owner = who FOR UPDATE SKIP LOCKED;
            done := done AND FOUND;
            PERFORM recurring._set_all_paused(settings, true, resumed.until, at) WHERE FOUND;
            CONTINUE;
        END IF;
        SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = resumed.job_id AND j.owner = who
        FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND AND recurring._lock_ready_runs(who, job.name) THEN
            PERFORM recurring._pause_job(job, resumed.until, at);
        ELSE
            done := false;
        END IF;
    END LOOP;
    RETURN done;
END $$;
