-- Where a join stands for an instant. 25_joins.sql acts on that, and health and the view "joins" show it.
-- Each answer reads a job or a link of the pipeline at most a few times, so its cost is linear in the join's width.

-- The leaders of a follower that have no arrival for an instant. Without after_all, that is always its one leader.
CREATE FUNCTION recurring._missing_leaders(follower recurring._jobs, instant timestamptz) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(recurring._leaders(follower))
        EXCEPT
        SELECT a.leader FROM recurring._arrivals a
        WHERE a.job_id = follower.job_id AND a.owner = follower.owner AND a.scheduled_for > '-infinity'
          AND a.scheduled_for = instant
        ORDER BY 1);
END $$;

-- Whether a job's schedule names an instant.
CREATE FUNCTION recurring._is_due_at(job recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d CONSTANT recurring._definitions := recurring._definition(job);
BEGIN
    RETURN instant >= coalesce(d.start_at, '-infinity')
        AND recurring._is_occurrence(d.rule, instant, recurring._holidays(job.owner, job.calendar));
EXCEPTION WHEN data_exception THEN
    RETURN false;  -- the server no longer knows the job's zone
END $$;

-- Whether it names an instant that the job's cursor has not reached yet.
CREATE FUNCTION recurring._is_still_to_come(job recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN (job).next_run_at <= instant AND (job).run_count < (job).max_runs
            THEN recurring._is_due_at(job, instant) ELSE false END;

-- The jobs that must succeed before this one can, for an instant. There are none if it has an unfinished run, or its
-- schedule will give it one. NULL if it cannot succeed without someone's help.
CREATE FUNCTION recurring._waits_for(job recurring._jobs, instant timestamptz) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM recurring._unfinished_runs_for(job.owner, job.name, instant) r WHERE NOT r.no_followups) THEN
        RETURN '{}'::text[];
    ELSIF recurring._leaders(job) IS NOT NULL THEN
        RETURN CASE WHEN recurring._follows_at(job, instant) THEN recurring._missing_leaders(job, instant) END;
    END IF;
    RETURN CASE WHEN recurring._is_still_to_come(job, instant) THEN '{}'::text[] END;
END $$;

-- Those of some jobs that have no run to come for an instant. One walk goes up the pipeline to the jobs that need help,
-- and another comes down from there.
CREATE FUNCTION recurring._stalled(who name, job_names text[], instant timestamptz) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE needed(name) AS (
            SELECT unnest(job_names) COLLATE "C"
            UNION
            SELECT unnest((SELECT recurring._waits_for(j, instant) FROM recurring._jobs j
                           WHERE j.name = n.name AND j.owner = who))
            FROM needed n
        ), step AS MATERIALIZED (
            SELECT n.name, (SELECT recurring._waits_for(j, instant) FROM recurring._jobs j
                            WHERE j.name = n.name AND j.owner = who) AS waits_for
            FROM needed n
        ), waiters(by_leader) AS MATERIALIZED (
            SELECT jsonb_object_agg(w.leader, w.names)
            FROM (SELECT leader, jsonb_agg(s.name) AS names FROM step s, unnest(s.waits_for) leader GROUP BY leader) w
        ), stalled(name) AS (
            SELECT s.name FROM step s WHERE s.waits_for IS NULL
            UNION
            SELECT jsonb_array_elements_text((TABLE waiters) -> s.name) FROM stalled s
        )
        SELECT unnest(job_names) COLLATE "C" INTERSECT TABLE stalled ORDER BY 1);
END $$;

-- Whether the history shows that a leader has succeeded for an instant, as it may have before the join was created. If
-- its run is not on record, a run of the join shows that it succeeded and has been pruned.
CREATE FUNCTION recurring._has_succeeded(target recurring._jobs, leader text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((recurring._last_run_for(target.owner, leader, instant)).state = 'succeeded',
                    recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL);
END $$;

-- Whether an instant is only that of a run_now somewhere before a join.
CREATE FUNCTION recurring._is_by_hand(target recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT bool_or(h.origin = 'manual') AND NOT bool_or(h.origin = 'schedule')
            FROM recurring._upstream(target.owner, target.name) step,
                 recurring._finished_runs_for(target.owner, step, instant) h) IS TRUE;
END $$;

-- The state is one of:
--   'complete'  all its leaders have succeeded, so it is due a run
--   'waiting'   the missing ones are on their way
--   'stuck'     those of them in "stuck" are not
--   'by_hand'   the same, but for the instant of a run_now, for which the join is owed no run
--   'repeat'    it has had its run, or that may have been pruned, and only some of its leaders have been run again
CREATE FUNCTION recurring._join_state(
    target recurring._jobs, instant timestamptz, OUT state text, OUT missing text[], OUT stuck text[]
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    without_arrival CONSTANT text[] := recurring._missing_leaders(target, instant);
    stalled CONSTANT text[] := recurring._stalled(target.owner, without_arrival, instant);
BEGIN
    stuck := ARRAY(SELECT l FROM unnest(stalled) l WHERE NOT recurring._has_succeeded(target, l, instant));
    missing := ARRAY(
        SELECT unnest(without_arrival) COLLATE "C" EXCEPT SELECT unnest(stalled) UNION SELECT unnest(stuck) ORDER BY 1);
    state := CASE WHEN cardinality(stuck) > 0
                      THEN CASE WHEN recurring._is_by_hand(target, instant) THEN 'by_hand' ELSE 'stuck' END
                  WHEN cardinality(missing) > 0 THEN 'waiting'
                  WHEN cardinality(without_arrival) = 0 THEN 'complete'
                  WHEN recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL
                       OR instant <= recurring._pruned_until(target.owner, target.name) THEN 'repeat'
                  ELSE 'complete' END;
END $$;

-- 'complete', 'repeat', or NULL for the other states. A tick needs no more, so this stops at the first missing leader.
CREATE FUNCTION recurring._join_outcome(target recurring._jobs, instant timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(recurring._missing_leaders(target, instant)) leader
               WHERE NOT recurring._has_succeeded(target, leader, instant)) THEN
        RETURN NULL;
    END IF;
    RETURN nullif((recurring._join_state(target, instant)).state, 'waiting');
END $$;

-- How many instants of a join one tick may look at. The wider the join, the more each of them can cost.
CREATE FUNCTION recurring._instants_per_tick(target recurring._jobs) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 2000 / greatest(cardinality((target).after_all), 2);
