-- This folder turns due occurrences into runs. A tick first plans a step for each due job, and then applies them all.
-- Planning writes nothing, so pending() can show the same plan.

-- What one due job should do.
CREATE TYPE recurring._step AS (
    job_id        bigint,
    definition_id bigint,
    job           text,
    job_row       tid,          -- the address of its row in _jobs
    advance       recurring._advance,
    overlap_first timestamptz,  -- the closed range of occurrences that overlap => 'skip' drops
    overlap_last  timestamptz,
    late          boolean,      -- advance skips its range because of start_within, and not because of "missed"
    shift         interval,     -- its share of its jitter
    has_runs      boolean,      -- it has unfinished runs
    blocked       boolean,      -- its occurrences must wait for one of them
    stale         timestamptz,  -- the stored cursor, if that is no longer an occurrence of the schedule
    error         text          -- why the schedule cannot be evaluated
);

-- The instant up to which overlap => 'skip' drops occurrences, or NULL if it drops none. It drops those that fall due
-- while a run is unfinished, even if that run ends before the next tick. An occurrence that was already due when the
-- run was enqueued counts as missed instead, and a backfill's runs drop nothing.
CREATE FUNCTION recurring._overlapped_until(who name, job_name text, due timestamptz, blocked_since timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF blocked_since IS NOT NULL THEN
        RETURN CASE WHEN blocked_since <= due THEN timestamptz 'infinity' END;
    END IF;
    RETURN (SELECT h.finished_at - interval '1 microsecond'
            FROM (SELECT h.finished_at, h.enqueued_at, h.attempt, h.is_backfill FROM recurring._history h
                  WHERE h.job = job_name AND h.owner = who ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h
            WHERE h.attempt > 0 AND NOT h.is_backfill AND h.enqueued_at <= due);
END $$;

-- Plans one job's step. The purpose says who is asking:
--   'tick'    a tick, or pending()
--   'flush'   a change of timing: what is due is enqueued now, without waiting for jitter or for an earlier run
--   'resume'  the end of a pause: all that is due is skipped
--   'drop'    a removal: the same, and also what only waits for its jitter
CREATE FUNCTION recurring._plan_job(
    job recurring._jobs, rule recurring._rule, overlap text, start_within interval, has_runs boolean, purpose text,
    at timestamptz, max_count integer
) RETURNS recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step recurring._step;
    advance recurring._advance;
    late recurring._advance;
    holidays date[] := recurring._holidays(job.owner, rule.calendar);
    first timestamptz := job.next_run_at;
    horizon timestamptz := CASE WHEN purpose IN ('flush', 'drop') THEN at ELSE at - rule.shift END;
    policy text := CASE WHEN purpose IN ('resume', 'drop') THEN 'none' ELSE rule.missed END;
    blocked_since timestamptz;
    overlapped timestamptz;
    ran timestamptz;
BEGIN
    IF job.paused AND purpose = 'tick' THEN  -- pending() is looking past the end of a pause
        first := recurring._cursor_after_pause(job, rule);
    ELSIF NOT recurring._is_occurrence(rule, first, holidays) THEN
        step.stale := first;
        first := recurring._expected_next(job, rule, holidays);
    END IF;
    advance.following := first;

    IF has_runs AND overlap IN ('wait', 'skip') AND policy <> 'none' THEN
        blocked_since := recurring._blocked_since(job.owner, job.name, rule.missed);
    END IF;
    IF overlap = 'skip' AND policy <> 'none' THEN
        overlapped := recurring._overlapped_until(job.owner, job.name, first + rule.shift, blocked_since) - rule.shift;
    END IF;
    -- A step ends before an occurrence that has already run. The next step passes over just that one.
    IF job.ran_ahead IS NOT NULL THEN
        ran := (SELECT min(a) FROM unnest(job.ran_ahead) a WHERE a >= first);
        IF ran = first AND first <= horizon THEN
            advance := recurring._advance_over(rule, 'all', first, first, at, 1, holidays);
            advance.runs := '{}'::timestamptz[];
        END IF;
        horizon := least(horizon, ran - interval '1 microsecond');
    END IF;
    IF first <= horizon AND first <= overlapped THEN
        advance := recurring._advance_over(rule, 'none', first, least(horizon, overlapped), at, 0, holidays);
        step.overlap_first := advance.skip_first;
        step.overlap_last := advance.skip_last;
        advance.skip_first := NULL;
        first := advance.following;
    END IF;
    IF first <= horizon AND first < at - start_within AND policy <> 'none' THEN
        late := recurring._advance_over(
            rule, 'none', first, least(horizon, at - start_within - interval '1 microsecond'), at, 0, holidays);
        advance := late;
        first := late.following;
    END IF;
    IF first <= horizon AND (blocked_since IS NULL OR purpose = 'flush') THEN
        advance := recurring._advance_over(
            rule, policy, first, horizon, at, least(max_count, job.max_runs - job.run_count)::integer, holidays);
    END IF;
    -- A step has one skipped range. If "missed" skips some of those that are not late, it would have skipped all.
    IF late.skip_first IS NOT NULL THEN
        advance.skip_first := late.skip_first;
        advance.skip_last := coalesce(advance.skip_last, late.skip_last);
        step.late := advance.skip_last = late.skip_last;
    END IF;

    step.advance := advance;
    step.blocked := blocked_since IS NOT NULL;
    RETURN step;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    -- The server may no longer know the job's zone, for example. That must not stop the other jobs.
    step := NULL;
    step.error := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
    RETURN step;
END $$;

-- Plans the steps of the jobs at some row addresses. Jobs with the same rule and cursor, and nothing special about them,
-- share one step, so that their schedule is evaluated only once.
CREATE FUNCTION recurring._plan(who name, job_rows tid[], purpose text, at timestamptz, max_count integer)
RETURNS SETOF recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    due record;
    job recurring._jobs;
    step recurring._step;
    shared_rule recurring._rule;
    shared_cursor timestamptz;
BEGIN
    FOR due IN
        SELECT j.ctid AS job_row, j.job_id, j.definition_id, j.name, j.next_run_at, d.rule, d.overlap, d.start_within,
               (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                   IS NOT NULL AS has_runs,
               d.overlap = 'skip' OR d.start_within IS NOT NULL OR j.paused OR j.ran_ahead IS NOT NULL
                   OR j.max_runs - j.run_count < max_count AS needs_own_plan
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.rule_hash, d.overlap, d.start_within FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.ctid = ANY (job_rows)
        ORDER BY d.rule_hash, j.next_run_at, j.job_id
    LOOP
        IF (NOT due.has_runs AND NOT due.needs_own_plan AND due.next_run_at = shared_cursor AND due.rule *= shared_rule)
           IS NOT TRUE THEN
            -- The whole row is fetched only here. Sorting ten thousand of them would spill to disk.
            SELECT * INTO job FROM recurring._jobs j WHERE j.ctid = due.job_row;
            step := recurring._plan_job(
                job, due.rule, due.overlap, due.start_within, due.has_runs, purpose, at, max_count);
            step.has_runs := due.has_runs;
            step.shift := (due.rule).shift;
            shared_rule := due.rule;
            shared_cursor := CASE WHEN NOT due.has_runs AND NOT due.needs_own_plan AND step.stale IS NULL
                                  THEN due.next_run_at END;
        END IF;
        step.job_id := due.job_id;
        step.definition_id := due.definition_id;
        step.job := due.name;
        step.job_row := due.job_row;
        RETURN NEXT step;
    END LOOP;
END $$;
