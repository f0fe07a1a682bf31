-- Creating and changing a job. schedule, apply and UPDATE recurring.jobs all come here.
-- Lock order: calendar, job, run.

-- Fills in what a prepared definition needs to be stored as the next version of a job.
CREATE FUNCTION recurring._as_version(INOUT d recurring._definitions, job recurring._jobs, at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    d.job_id := job.job_id;
    d.previous_id := job.definition_id;
    d.definition_id := nextval('recurring._change_ids');
    d.in_force := true;
    d.changed_at := at;
    d.changed_by := current_user;
    d.route := concat(d.lane, length(d.queue), ':', d.queue, d.handler);
    d.rule_hash := hashtext(concat(d.schedule, (d.rule).zone, d.missed, d.except_calendar, (d.rule).anchor));
END $$;

CREATE FUNCTION recurring._runs_once(d recurring._definitions) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (d).schedule IS NULL AND (d).after IS NULL AND (d).after_all IS NULL;

-- Points a job's row at a version, and copies into the row what its indexes and the tick need from the definition.
CREATE FUNCTION recurring._point_at_version(INOUT job recurring._jobs, d recurring._definitions)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    job.definition_id := d.definition_id;
    job.max_runs := coalesce(d.max_runs, 9223372036854775807);
    job.plain_for := CASE WHEN d.overlap = 'skip' OR d.missed = 'skip' AND d.grace < interval '1 minute' THEN 0
                          WHEN d.start_within - (d.rule).shift < interval '1 minute' THEN 0
                          ELSE recurring._least_gap((d.rule).timing) END;
    job.after := d.after;
    job.after_all := d.after_all;
    job.keep_history := d.keep_history;
    job.succeed_by := CASE WHEN d.succeed_within IS NOT NULL THEN recurring._succeed_by(d, d.changed_at) END;
    job.on_failure := d.on_failure;
    job.calendar := d.except_calendar;
    job.disposable := d.start_at IS NOT NULL AND recurring._runs_once(d);
    job.passive := ((d.rule).timing).kind IS NULL AND (d.rule).anchor IS NULL;
END $$;

-- Where an interval or an RRULE without DTSTART counts from, or when a one-off job runs.
CREATE FUNCTION recurring._new_anchor(d recurring._definitions, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN recurring._needs_anchor((d.rule).timing) THEN coalesce(d.start_at, date_trunc('second', at))
            WHEN recurring._runs_once(d) THEN coalesce(d.start_at, at) END;

-- An interval that is edited counts from the job's last occurrence, or from its creation. Were it to count from the
-- edit, edits that follow each other would put its next run off for ever.
CREATE FUNCTION recurring._edited_anchor(job recurring._jobs, d recurring._definitions, at timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN recurring._new_anchor(d, least(at, CASE WHEN ((d.rule).timing).kind = 'interval' THEN coalesce(job.last_at, (
        SELECT min(o.changed_at) FROM recurring._definitions o
        WHERE o.name = job.name AND o.owner = job.owner AND o.job_id = job.job_id)) END));
END $$;

-- Sets a job's cursor to its first occurrence from now on. With new_start, a start_at that is at most "grace" in the
-- past still counts, and a one-off job's always does. An occurrence that was enqueued or skipped never comes again.
CREATE FUNCTION recurring._set_cursor(
    INOUT job recurring._jobs, rule recurring._rule, start_at timestamptz, new_start boolean, holidays date[],
    at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    job.since := greatest(job.last_at, coalesce(start_at, rule.anchor) - interval '1 microsecond', CASE
        WHEN recurring._is_one_off(rule) THEN NULL
        WHEN new_start AND coalesce(start_at >= at - rule.grace, rule.anchor IS NOT NULL) THEN NULL
        ELSE at END);
    job.since_offset := recurring._utc_offset(job.since, rule.zone);
    job.next_run_at := CASE WHEN job.ran_ahead IS NULL THEN recurring._first_after(rule, job.since, holidays)
                            ELSE recurring._expected_next(job, rule, holidays) END;
    job.due_at := job.next_run_at + rule.shift;
END $$;

-- Writes a locked job's row. Its ready runs go back to waiting, so that the new definition decides when they start.
CREATE FUNCTION recurring._save_job(job recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._jobs j
    SET definition_id = job.definition_id, next_run_at = job.next_run_at, due_at = job.due_at, since = job.since,
        since_offset = job.since_offset, max_runs = job.max_runs, blocked = false, disposable = job.disposable,
        passive = job.passive, plain_for = job.plain_for, ran_ahead = job.ran_ahead,
        after = job.after, after_all = job.after_all, on_failure = job.on_failure, calendar = job.calendar,
        keep_history = job.keep_history, succeed_by = job.succeed_by, tick_error = NULL
    WHERE j.job_id = job.job_id AND j.owner = job.owner;
    PERFORM recurring._demote_runs(job.owner, job.name);
    IF EXISTS (SELECT FROM recurring._runs r WHERE r.job = job.name AND r.owner = job.owner) THEN
        PERFORM recurring._wake_agents();
    END IF;
    PERFORM recurring._wake_agents(job.due_at, at);
END $$;

-- Before a locked job's timing changes: enqueues or skips what is due under the old one, and returns the job's new row.
CREATE FUNCTION recurring._close_timing(INOUT job recurring._jobs, rule recurring._rule, at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    IF job.paused AND rule.missed <> 'all' THEN
        PERFORM recurring._catch_up(job, 'drop', 'paused', at);
    ELSE
        PERFORM recurring._catch_up(job, 'flush', 'changed', at);
    END IF;
    job := recurring._lock_job(job.owner, job.name);
END $$;

-- Skips a new one-off job whose start_at lies before the kept history: it may have run already, and been pruned.
CREATE FUNCTION recurring._skip_if_forgotten(job recurring._jobs, grace interval, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF job.next_run_at < at - grace
       AND job.next_run_at < recurring._kept_since(job.owner, recurring._retention_clock(job.owner, at))
       OR job.next_run_at <= (SELECT s.pruned_one_off FROM recurring._sweeps s WHERE s.owner = job.owner) THEN
        PERFORM recurring._catch_up(job, 'drop', 'missed', at);
        RAISE NOTICE 'the job % will not run: its start_at lies before the kept history', recurring._shown(job.name)
            USING HINT = 'It may have run and been pruned. To run it all the same, use recurring.run_now.';
    END IF;
END $$;

-- Tells the caller that no agent would run a job. The setting keeps that to one notice for each transaction.
CREATE FUNCTION recurring._notice_if_unserved(d recurring._definitions, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT recurring._served(d.owner, d.queue, d.lane, d.handler, at) THEN
        PERFORM set_config('recurring.noticed', 'on', true);
        RAISE NOTICE 'no live agent would take the job %', recurring._shown(d.name)
            USING HINT = recurring._agent_hint(d.owner, d.queue, d.handler);
    END IF;
END $$;

-- Stores a new job and returns its id, or NULL if another transaction has just created one of that name.
CREATE FUNCTION recurring._create_job(d recurring._definitions, paused boolean, source text, at timestamptz)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
BEGIN
    IF ((d.rule).timing).kind IS DISTINCT FROM 'cron' THEN
        d.rule.anchor := recurring._new_anchor(d, at);
        d.rule.timing := recurring._anchored((d.rule).timing, (d.rule).anchor);
    END IF;
    job.job_id := coalesce(d.job_id, nextval('recurring._job_ids'));
    job.owner := d.owner;
    job.name := d.name;
    job.source := source;
    job.paused := paused IS TRUE;
    job.pause_declared := CASE WHEN paused AND source IS NOT NULL THEN true END;
    job.blocked := false;
    job.run_count := 0;
    d.in_cron := d.in_cron OR source = 'pg_cron';
    d := recurring._as_version(d, job, at);
    job := recurring._set_cursor(recurring._point_at_version(job, d), d.rule, d.start_at, true,
                                 recurring._lock_calendar(d.owner, d.except_calendar), at);

    -- VALUES (job.*) would set up an expression for each column, which adds a twelfth to the cost of schedule.
    INSERT INTO recurring._jobs SELECT * FROM unnest(ARRAY[job]) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    INSERT INTO recurring._definitions SELECT * FROM unnest(ARRAY[d]);
    IF job.passive THEN
        PERFORM recurring._relink(job, NULL, recurring._leaders(job));
    END IF;
    IF job.paused THEN
        PERFORM recurring._record_change(job, 'paused', at);
    END IF;
    IF job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
    IF job.due_at <= at + interval '1 minute' THEN
        PERFORM recurring._wake_agents();
    END IF;
    RETURN job.job_id;
END $$;

-- Replaces a locked job's definition. A new start moves the anchor, and any new timing moves the cursor.
CREATE FUNCTION recurring._change_job(
    locked recurring._jobs, old recurring._definitions, prepared recurring._definitions, holidays date[], at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    job recurring._jobs := locked;
    new_start boolean := d.start_at IS DISTINCT FROM old.start_at
        OR recurring._runs_once(d) <> recurring._runs_once(old)
        OR d.schedule IS DISTINCT FROM old.schedule
           AND (((d.rule).timing).kind IS NOT NULL AND (d.rule).timing *= (old.rule).timing) IS NOT TRUE;
    new_timing boolean := new_start
        OR ((d.rule).zone, d.end_at, d.max_runs, d.except_calendar)
           IS DISTINCT FROM ((old.rule).zone, old.end_at, old.max_runs, old.except_calendar);
    -- An edited RRULE goes on counting from where it began: adding an EXDATE must not shift a fortnightly rule.
    same_series boolean := ((old.rule).timing).kind = 'rrule' AND (old.rule).anchor IS NOT NULL
        AND ((d.rule).timing).kind = 'rrule' AND recurring._needs_anchor((d.rule).timing)
        AND d.start_at IS NOT DISTINCT FROM old.start_at;
BEGIN
    IF new_start OR new_timing AND NOT recurring._is_one_off(old.rule) THEN
        job := recurring._close_timing(job, old.rule, at);
    END IF;
    d.rule.anchor := CASE WHEN same_series OR NOT new_start THEN (old.rule).anchor
                          ELSE recurring._edited_anchor(job, d, at) END;
    d.rule.timing := recurring._anchored((d.rule).timing, (d.rule).anchor);
    IF new_timing THEN
        -- Only a start_at that is itself new may lie behind us. A changed interval does not run at once.
        job := recurring._set_cursor(
            job, d.rule, d.start_at, d.start_at IS NOT NULL AND d.start_at IS DISTINCT FROM old.start_at, holidays, at);
    END IF;
    job.due_at := job.next_run_at + (d.rule).shift;
    d.in_cron := old.in_cron;
    d := recurring._as_version(d, job, at);
    job := recurring._point_at_version(job, d);

    UPDATE recurring._definitions o SET in_force = false
    WHERE o.definition_id = old.definition_id AND o.owner = d.owner;
    INSERT INTO recurring._definitions VALUES (d.*);
    IF (job.after, job.after_all) IS DISTINCT FROM (locked.after, locked.after_all) THEN
        PERFORM recurring._owe_under_way(locked, at);
        PERFORM recurring._relink(job, recurring._leaders(locked), recurring._leaders(job));
        PERFORM recurring._recount_arrivals(job, recurring._leaders(job));
        PERFORM recurring._advance_joins(job, at);
    END IF;
    PERFORM recurring._save_job(job, at);
    IF new_start AND job.disposable AND job.next_run_at <= at THEN
        PERFORM recurring._skip_if_forgotten(job, d.grace, at);
    END IF;
END $$;

-- Whether declaring a job with "paused" pauses or resumes it. A pause that has an end, or that a failure caused, is
-- left for resume to end. One that a source declared lasts only while the job's source declares it.
CREATE FUNCTION recurring._declaration_switches(job recurring._jobs, paused boolean, source text DEFAULT NULL)
RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN ((job).paused <> coalesce(paused, CASE WHEN source IS NOT NULL AND (job).pause_declared THEN false END)
        AND (job).paused_until IS NULL AND (job).paused_by_run IS NULL) IS TRUE;

-- Makes a job equal to a prepared definition. If it already is, this locks and writes nothing.
-- The action is 'created', 'updated' or 'unchanged'. The caller checks the job's links.
CREATE FUNCTION recurring._define(
    d recurring._definitions, paused boolean, source text, at timestamptz, OUT job_id bigint, OUT action text
)
LANGUAGE plpgsql AS $$
DECLARE
    job recurring._jobs;
    old recurring._definitions;
    holidays date[];
BEGIN
    LOOP
        job := (SELECT j FROM recurring._jobs j WHERE j.name = d.name AND j.owner = d.owner);
        IF job.job_id IS NULL THEN
            job_id := recurring._create_job(d, paused, source, at);
            action := 'created';
            EXIT WHEN job_id IS NOT NULL;
            CONTINUE;
        END IF;

        IF source <> job.source OR source IS NOT NULL AND job.source IS NULL THEN
            PERFORM recurring._refuse('name', d.name,
                coalesce('the job belongs to the source ' || nullif(recurring._shown(job.source), 'NULL'),
                         'the job exists and belongs to no source'),
                format('Use another name, or hand it over: UPDATE recurring.jobs SET source = %L WHERE job_id = %s.',
                       source, job.job_id));
        END IF;
        job_id := job.job_id;
        action := 'unchanged';
        IF recurring._same_definition(d, recurring._definition(job))
           AND NOT recurring._declaration_switches(job, paused, source) THEN
            RETURN;
        END IF;

        holidays := recurring._lock_calendar(d.owner, d.except_calendar);
        SELECT * INTO job FROM recurring._jobs j WHERE j.job_id = job.job_id AND j.owner = d.owner FOR NO KEY UPDATE;
        CONTINUE WHEN NOT FOUND;
        old := recurring._definition(job);
        IF NOT recurring._same_definition(d, old) THEN
            PERFORM recurring._change_job(job, old, d, holidays, at);
            action := 'updated';
        END IF;
        IF source IS NULL AND (action = 'updated' OR job.pause_declared AND NOT paused) THEN
            PERFORM recurring._notice_if_declared(job);
        END IF;
        IF recurring._declaration_switches(job, paused, source) THEN
            PERFORM recurring._set_paused(recurring._lock_job(d.owner, d.name), paused IS TRUE, at);
            UPDATE recurring._jobs j SET pause_declared = true
            WHERE j.job_id = job.job_id AND j.owner = job.owner AND j.paused AND _define.source IS NOT NULL;
            action := 'updated';
        END IF;
        EXIT;
    END LOOP;
    IF action <> 'unchanged' AND current_setting('recurring.noticed', true) IS DISTINCT FROM 'on' THEN
        PERFORM recurring._notice_if_unserved(d, at);
    END IF;
END $$;
