-- Joins that are stuck, and what would let them go on.

-- The instants at which a join is stuck. Like a failure, one is reported until the join succeeds for a later time. With
-- a limit it looks at the oldest, since those that only wait are usually newer.
CREATE FUNCTION recurring._stuck_instants(target recurring._jobs, at timestamptz, max_instants integer)
RETURNS TABLE (scheduled_for timestamptz, stuck text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since CONSTANT timestamptz :=
        coalesce((recurring._last_success(target.owner, target.name, at)).scheduled_for, '-infinity');
BEGIN
    RETURN QUERY
    SELECT a.scheduled_for, s.stuck
    FROM (SELECT DISTINCT a.scheduled_for FROM recurring._arrivals a
          WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
            AND a.scheduled_for > since
          ORDER BY a.scheduled_for LIMIT max_instants) a,
         recurring._join_state(target, a.scheduled_for) s
    WHERE s.state = 'stuck';
END $$;

-- Where the pipeline stopped on its way to a job that has no run to come: the job itself, or one before it.
CREATE FUNCTION recurring._where_it_stopped(who name, job_name text, instant timestamptz) RETURNS recurring._jobs
LANGUAGE plpgsql STABLE AS $$
DECLARE
    job recurring._jobs;
    earlier text := job_name;
BEGIN
    WHILE earlier IS NOT NULL LOOP
        SELECT * INTO job FROM recurring._jobs j WHERE j.name = earlier AND j.owner = who;
        EXIT WHEN recurring._leaders(job) IS NULL OR NOT recurring._follows_at(job, instant)
               OR (recurring._last_run_for(who, job.name, instant)).run_id IS NOT NULL;
        earlier := (recurring._join_state(job, instant)).stuck[1];
    END LOOP;
    RETURN job;
END $$;

-- Why a leader has no run to come for an instant, and the call that helps.
CREATE FUNCTION recurring._why_stuck(
    target recurring._jobs, leader text, instant timestamptz, OUT cause text, OUT hint text, OUT run_id bigint
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stopped CONSTANT recurring._jobs := recurring._where_it_stopped(target.owner, leader, instant);
    ended CONSTANT recurring._history := recurring._last_run_for(target.owner, stopped.name, instant);
    shown CONSTANT text := recurring._shown(stopped.name);
BEGIN
    IF ended.state <> 'succeeded' THEN
        run_id := ended.run_id;
        cause := format('run %s of %s %s', run_id, shown, CASE ended.state
            WHEN 'failed' THEN 'failed: ' || recurring._error_line(target.owner, run_id) ELSE 'was cancelled.' END);
        hint := format('Mend the cause, then SELECT recurring.retry(%s);', run_id);
    ELSIF (CASE WHEN recurring._leaders(stopped) IS NOT NULL THEN recurring._follows_at(stopped, instant)
                ELSE recurring._is_due_at(stopped, instant) AND instant < coalesce(stopped.next_run_at, 'infinity') END)
    THEN
        cause := format('%s has no run for that time.', shown);
        hint := 'To run it, ' || recurring._call_text(
            'backfill', target.owner, stopped.name,
            format('%1$L, %1$L', recurring._instant_text(instant))
            || CASE WHEN instant <= recurring._pruned_until(target.owner, stopped.name) THEN ', rerun => true'
                    ELSE '' END);
    ELSE
        cause := format('%s is not due at that time.', shown);
        hint := format('Give the jobs before it the same schedule. Or, to stop waiting for %s, %s',
                       recurring._shown(leader), recurring._update_text(
                           target.owner, target.name, format('after_all = array_remove(after_all, %L)', leader)));
    END IF;
END $$;

CREATE FUNCTION recurring._find_stuck_joins(who name, at timestamptz, only_job text, max_count bigint, max_read bigint)
RETURNS SETOF recurring._finding
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'stuck_join', 'error', (s.job).name,
           concat(CASE WHEN s.run_count = 1 THEN 'Its run for '
                       ELSE recurring._count_text(s.run_count) || ' of its runs are stuck. That for ' END,
                  recurring._instant_text(s.scheduled_for), ' waits for ', recurring._shown(s.leader), ', and ',
                  why.cause),
           'The view recurring.joins lists all that wait. ' || why.hint,
           why.run_id, s.run_count, NULL, s.total, NULL, NULL
    FROM (SELECT j.job, s.*, count(*) OVER () AS total
          FROM (SELECT j AS job FROM recurring._jobs j
                WHERE j.after_all IS NOT NULL AND j.owner = who AND (only_job IS NULL OR j.name = only_job)
                LIMIT max_read) j, LATERAL (
              SELECT s.scheduled_for, s.stuck[1] AS leader, count(*) OVER () AS run_count
              FROM recurring._stuck_instants(
                  j.job, at, CASE WHEN max_read IS NOT NULL THEN recurring._instants_per_tick(j.job) END) s
              ORDER BY s.scheduled_for DESC LIMIT 1) s
          ORDER BY (j.job).name LIMIT max_count) s,
         recurring._why_stuck(s.job, s.leader, s.scheduled_for) why;
END $$;
