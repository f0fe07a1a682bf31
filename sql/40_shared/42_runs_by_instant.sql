-- Finding a job's runs by their scheduled_for. No answer costs more beside a long history or a backlog.
--
-- Even one instant is asked for as a range, and in order. The planner then prefers the index that has that order, also
-- on an empty table, where the others cost the same.

CREATE FUNCTION recurring._unfinished_runs_for(who name, job_name text, instant timestamptz)
RETURNS SETOF recurring._runs
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.* FROM unnest('{ready,running,waiting,retrying}'::text[]) at_stage,
                    unnest('{false,true}'::boolean[]) backfilled, LATERAL (
        SELECT * FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.is_backfill = backfilled
          AND r.due_at = instant AND r.scheduled_for = instant OFFSET 0) r
    UNION ALL
    (SELECT * FROM recurring._runs r
     WHERE r.job COLLATE "POSIX" = job_name AND r.owner = who AND r.due_at <> r.scheduled_for
       AND r.scheduled_for BETWEEN instant AND instant ORDER BY r.scheduled_for);
END;

-- A job's finished runs in one state for the instants of a closed range, the latest instant first.
CREATE FUNCTION recurring._runs_ended_as(who name, job_name text, end_state text, since timestamptz, until timestamptz)
RETURNS SETOF recurring._history
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM recurring._history h
    WHERE h.job COLLATE "POSIX" = job_name AND h.owner = who AND h.state = end_state AND h.scheduled_for > '-infinity'
      AND h.scheduled_for BETWEEN since AND until
    ORDER BY h.scheduled_for DESC;
END;

-- A job's finished runs for an instant, without those that only reported another job's failure.
CREATE FUNCTION recurring._finished_runs_for(who name, job_name text, instant timestamptz)
RETURNS SETOF recurring._history
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.* FROM unnest('{succeeded,failed,cancelled}'::text[]) end_state,
                    recurring._runs_ended_as(who, job_name, end_state, instant, instant) h
    WHERE NOT h.no_followups;
END;

-- The last of those. All NULL if there is none.
CREATE FUNCTION recurring._last_run_for(who name, job_name text, instant timestamptz) RETURNS recurring._history
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ended recurring._history;
BEGIN
    SELECT * INTO ended FROM recurring._finished_runs_for(who, job_name, instant) h
    ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1;
    RETURN ended;
END $$;

-- A job's run for an instant that is unfinished, or has succeeded since some time.
CREATE FUNCTION recurring._run_for(who name, job_name text, instant timestamptz, since timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT r.run_id FROM recurring._unfinished_runs_for(who, job_name, instant) r
         WHERE r.origin <> 'manual' LIMIT 1),
        (SELECT h.run_id FROM recurring._runs_ended_as(who, job_name, 'succeeded', instant, instant) h
         WHERE h.finished_at >= since AND h.origin <> 'manual' LIMIT 1));
END $$;

-- A job's success for the latest instant up to some bound. It may have been pruned. Both are NULL if there was none.
CREATE FUNCTION recurring._last_success(
    who name, job_name text, until timestamptz, OUT scheduled_for timestamptz, OUT finished_at timestamptz
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT s.scheduled_for, s.finished_at INTO scheduled_for, finished_at
    FROM ((SELECT h.scheduled_for, h.finished_at
           FROM recurring._runs_ended_as(who, job_name, 'succeeded', '-infinity', until) h LIMIT 1)
          UNION ALL
          SELECT m.succeeded_for, m.succeeded_at FROM recurring._prune_marks m
          WHERE m.job = job_name AND m.owner = who AND m.succeeded_for <= until) s
    ORDER BY s.scheduled_for DESC, s.finished_at DESC LIMIT 1;
END $$;

-- The latest scheduled_for among a job's pruned runs, or NULL.
CREATE FUNCTION recurring._pruned_until(who name, job_name text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT m.pruned_until FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who);
END $$;

-- The names of all the jobs before one in its pipeline.
CREATE FUNCTION recurring._upstream(who name, job_name text) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE step(name) AS (
        SELECT job_name COLLATE "C"
        UNION
        SELECT leader COLLATE "C" FROM step s, LATERAL (
            SELECT unnest(recurring._leaders(j)) AS leader FROM recurring._jobs j
            WHERE j.name = s.name AND j.owner = who OFFSET 0) l
    )
    SELECT s.name COLLATE "default" FROM step s WHERE s.name <> job_name;
END $$;

-- For each of those, its last successful run for an instant.
CREATE FUNCTION recurring._upstream_runs(who name, job_name text, instant timestamptz)
RETURNS TABLE (job text, origin text, result jsonb)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT step, h.origin, h.result FROM recurring._upstream(who, job_name) step, LATERAL (
        SELECT h.origin, h.result FROM recurring._runs_ended_as(who, step, 'succeeded', instant, instant) h
        ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1) h;
END $$;
