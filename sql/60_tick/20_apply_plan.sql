-- Carries out the steps of locked jobs, in one statement, and returns the number of runs enqueued.
CREATE FUNCTION recurring._apply_plan(
    who name, steps recurring._step[], skip_reason text, by_tick bigint, by_agent text, at timestamptz
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    -- An older snapshot may show a run whose event is long gone, and nothing would let such a job go again.
    may_block CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    places jsonb;
    enqueued integer;
BEGIN
    -- A newer occurrence replaces a run that has not started, and takes its place in line. Sent to the back, the same
    -- jobs would never run while the agents are overloaded.
    SELECT jsonb_object_agg(s.job_id, recurring._withdraw(who, s.job, '-infinity', 'infinity', skip_reason, at))
    INTO places
    FROM unnest(steps) s
    WHERE s.has_runs AND (cardinality((s.advance).runs) > 0 OR (s.advance).skip_first IS NOT NULL)
      AND (SELECT d.missed FROM recurring._definitions d WHERE d.definition_id = s.definition_id AND d.owner = who)
          <> 'all';

    WITH step AS (
        SELECT s.job_id, s.definition_id, s.job, s.overlap_first, s.overlap_last, s.shift, s.has_runs, s.blocked,
               s.stale, s.error, (s.advance).*,
               -- By row and not by id, a join that cannot be planned the wrong way round. _withdraw moves the row.
               CASE WHEN s.has_runs
                    THEN (SELECT j.ctid FROM recurring._jobs j WHERE j.job_id = s.job_id AND j.owner = who)
                    ELSE s.job_row END AS job_row
        FROM unnest(steps) s
    ), unusual AS (
        SELECT * FROM step s
        WHERE s.has_runs OR by_tick IS NULL OR coalesce(s.overlap_first, s.skip_first, s.stale) IS NOT NULL
    ), moved AS (
        UPDATE recurring._jobs j
        SET next_run_at = CASE WHEN s.error IS NULL THEN s.following ELSE j.next_run_at END,
            due_at = CASE WHEN s.error IS NULL THEN s.following + s.shift ELSE at + interval '1 minute' END,
            since = coalesce(s.last_at, j.since), since_offset = coalesce(s.last_offset, j.since_offset),
            last_at = coalesce(s.last_at, j.last_at), run_count = j.run_count + coalesce(cardinality(s.runs), 0),
            blocked = (may_block AND s.blocked AND s.following + s.shift <= at) IS TRUE,
            ran_ahead = CASE WHEN s.last_at >= j.ran_ahead[cardinality(j.ran_ahead)] THEN NULL ELSE j.ran_ahead END,
            tick_error = s.error
        FROM step s
        WHERE j.ctid = s.job_row
    ), added AS (
        -- The usual run has nothing before it and is ready at once. The others are left to _process_wakeups.
        INSERT INTO recurring._runs AS r (
            owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
            stage, ready_at, queue, lane, priority, handler, rerun_lost, exclusive, expires_at)
        SELECT who, s.job_id, s.job, s.definition_id, 'schedule', instant,
               least(instant + s.shift, (places ->> s.job_id::text)::timestamptz), at,
               coalesce(by_agent, current_user), by_tick, CASE WHEN o.ready THEN 'ready' ELSE 'waiting' END, at,
               o.queue, CASE WHEN o.ready THEN o.lane END, o.priority, o.handler, o.rerun_lost,
               o.ready AND o.exclusive, CASE WHEN o.ready THEN o.expires_at END
        FROM (SELECT s.job_id, s.job, s.definition_id, s.shift, s.has_runs, s.runs[1] AS first,
                     unnest(s.runs) AS instant
              FROM step s) s,
             LATERAL (SELECT w.*, by_tick IS NOT NULL AND (NOT w.exclusive OR NOT s.has_runs AND instant = s.first)
                             AS ready
                      FROM recurring._when_ready(who, s.definition_id, 'schedule', 0, instant) w) o
        RETURNING r.run_id, r.job, r.due_at, r.expires_at
    ), noted AS (
        INSERT INTO recurring._wakeups (owner, job, run_id, wake_at)
        SELECT who, a.job, a.run_id, coalesce(a.expires_at + interval '1 microsecond', a.due_at)
        FROM added a WHERE a.expires_at IS NOT NULL OR a.due_at > at
        UNION ALL
        SELECT who, s.job, NULL, '-infinity' FROM unusual s WHERE s.has_runs AND s.blocked IS NOT TRUE OR by_tick IS NULL
    ), skipped AS (
        INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
        SELECT who, s.job_id, s.job, s.overlap_first, s.overlap_last, 'overlap', at
        FROM unusual s WHERE s.overlap_first IS NOT NULL
        UNION ALL
        SELECT who, s.job_id, s.job, s.skip_first, s.skip_last, skip_reason, at
        FROM unusual s WHERE s.skip_first IS NOT NULL
    ), mended AS (
        INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, old_value, new_value)
        SELECT who, s.job_id, s.job, 'mended', at, recurring._next_run_json(s.stale),
               recurring._next_run_json(coalesce(s.overlap_first, s.skip_first, s.runs[1], s.following))
        FROM unusual s WHERE s.stale IS NOT NULL
    )
    SELECT count(*) INTO enqueued FROM added;
    RETURN enqueued;
END $$;

CREATE FUNCTION recurring._next_run_json(next_run_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('next_run_at', recurring._instant_text(next_run_at));

-- Brings one locked job's cursor up to the present, outside a tick. See _plan_job for the purposes.
CREATE FUNCTION recurring._catch_up(job recurring._jobs, purpose text, skip_reason text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    max_count CONSTANT integer := 10000;
    step recurring._step;
    cursor_at timestamptz := CASE WHEN job.run_count < job.max_runs THEN job.next_run_at END;
BEGIN
    -- More than one round only where a wrong clock left occurrences that have already run.
    WHILE cursor_at <= at LOOP
        SELECT * INTO step FROM recurring._plan(job.owner, ARRAY[job.job_id], purpose, at, max_count + 1);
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
