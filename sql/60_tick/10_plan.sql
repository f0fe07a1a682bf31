-- What due jobs should do. This writes nothing: pending() shows the plan, and a tick carries it out.

CREATE TYPE recurring._step AS (
    job_id        bigint,
    definition_id bigint,
    job           text,
    job_row       tid,
    advance       recurring._advance,
    overlap_first timestamptz,
    overlap_last  timestamptz,
    shift         interval,
    has_runs       boolean,      -- the job has unfinished runs
    blocked       boolean,      -- and one of them holds its occurrences back
    stale         timestamptz,  -- the stored cursor, if the schedule no longer names it
    error         text
);

-- Up to when overlap => 'skip' drops occurrences: while a run is unfinished, also if it ended before any tick came.
-- What was already due when that run was enqueued was missed, and did not overlap. Nor does a backfill drop any.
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

-- One job's step, with every special case. The purpose is 'tick'; 'flush', before a change of timing, which waits
-- neither for jitter nor for an earlier run; 'resume', which skips all that is due; or 'drop', which also skips what
-- still waits for its jitter.
CREATE FUNCTION recurring._plan_job(
    job recurring._jobs, rule recurring._rule, overlap text, has_runs boolean, purpose text, at timestamptz,
    max_count integer
) RETURNS recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step recurring._step;
    advance recurring._advance;
    holidays date[] := recurring._holidays(job.owner, rule.calendar);
    first timestamptz := job.next_run_at;
    horizon timestamptz := CASE WHEN purpose IN ('flush', 'drop') THEN at ELSE at - rule.shift END;
    policy text := CASE WHEN purpose IN ('resume', 'drop') THEN 'none' ELSE rule.missed END;
    blocked_since timestamptz;
    overlapped timestamptz;
    ran timestamptz;
BEGIN
    IF NOT recurring._is_occurrence(rule, first, holidays) THEN
        step.stale := first;
        first := recurring._expected_next(job, rule, holidays);
    END IF;
    advance.following := first;

    IF has_runs AND overlap <> 'allow' AND policy <> 'none' THEN
        blocked_since := recurring._blocked_since(job.owner, job.name, rule.missed);
    END IF;
    IF overlap = 'skip' AND policy <> 'none' THEN
        overlapped := recurring._overlapped_until(job.owner, job.name, first + rule.shift, blocked_since) - rule.shift;
    END IF;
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
    IF first <= horizon AND (blocked_since IS NULL OR purpose = 'flush') THEN
        advance := recurring._advance_over(
            rule, policy, first, horizon, at, least(max_count, job.max_runs - job.run_count)::integer, holidays);
    END IF;

    step.advance := advance;
    step.blocked := blocked_since IS NOT NULL;
    RETURN step;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR plpgsql_error THEN
    -- Such as a zone that the server no longer knows. One job's trouble must not stop the others.
    step := NULL;
    step.error := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
    RETURN step;
END $$;

-- The steps of some jobs. Those that differ only by name share one evaluation of their schedule.
CREATE FUNCTION recurring._plan(who name, job_ids bigint[], purpose text, at timestamptz, max_count integer)
RETURNS SETOF recurring._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    due record;
    step recurring._step;
    shared_rule recurring._rule;
    shared_cursor timestamptz;
BEGIN
    FOR due IN
        SELECT j AS job, j.ctid AS job_row, j.job_id, j.definition_id, j.name, j.next_run_at, d.rule, d.overlap,
               (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                   IS NOT NULL AS has_runs,
               d.overlap = 'skip' OR j.ran_ahead IS NOT NULL OR j.max_runs - j.run_count < max_count AS needs_own_plan
        FROM recurring._jobs j,
             LATERAL (SELECT d.rule, d.rule_hash, d.overlap FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE j.job_id = ANY (job_ids) AND j.owner = who
        ORDER BY d.rule_hash, j.next_run_at, j.job_id
    LOOP
        IF (NOT due.has_runs AND NOT due.needs_own_plan AND due.next_run_at = shared_cursor AND due.rule *= shared_rule)
           IS NOT TRUE THEN
            step := recurring._plan_job(due.job, due.rule, due.overlap, due.has_runs, purpose, at, max_count);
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

-- A job that has only just fallen due and has no runs needs no plan: its cursor is the answer.
CREATE FUNCTION recurring.pending(as_of timestamptz DEFAULT recurring._now())
RETURNS TABLE (job_id bigint, job text, scheduled_for timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._check_instant('as_of', as_of);
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT who, j.* FROM unnest(recurring._visible_owners()) who, LATERAL (
            SELECT j.job_id, j.name, j.next_run_at,
                   as_of < j.due_at + make_interval(secs => j.plain_for)
                   AND j.tick_error IS NULL AND j.ran_ahead IS NULL
                   AND (SELECT true FROM recurring._runs r WHERE r.job = j.name AND r.owner = who LIMIT 1)
                       IS NULL AS plain
            FROM recurring._jobs j
            WHERE j.owner = who AND j.due_at <= as_of AND NOT j.paused AND NOT j.blocked AND j.run_count < j.max_runs
            UNION ALL
            -- Held jobs that the next tick lets go.
            SELECT j.job_id, j.name, j.next_run_at, false FROM recurring._wakeups e,
                 LATERAL (SELECT j.* FROM recurring._jobs j WHERE j.name = e.job AND j.owner = who OFFSET 0) j
            WHERE e.owner = who AND e.wake_at <= as_of
              AND j.blocked AND j.due_at <= as_of AND NOT j.paused AND j.run_count < j.max_runs
            OFFSET 0) j
        WHERE (SELECT o.paused FROM recurring._owners o WHERE o.owner = who) IS NOT TRUE
    )
    SELECT d.job_id, d.name COLLATE "default", d.next_run_at FROM due d WHERE d.plain
    UNION ALL
    SELECT s.job_id, s.job, instant
    FROM (SELECT d.who, array_agg(d.job_id) AS ids FROM due d WHERE NOT d.plain GROUP BY d.who) jobs,
         recurring._plan(jobs.who, jobs.ids, 'tick', as_of, 100000) s, unnest((s.advance).runs) instant
    ORDER BY 3, 1;
END $$;
COMMENT ON FUNCTION recurring.pending IS
    'The occurrences that ticks would enqueue at an instant, at most 100,000 for each job. Changes nothing.';
