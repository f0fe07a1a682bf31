-- Joins: jobs with after_all, which get one run for an instant once all their leaders have succeeded for it.
--
-- Two leaders that commit at the same moment cannot see each other, so neither can decide whether it is the last. Each
-- only inserts an arrival and a wake-up. The next tick or claim counts the arrivals under the join's lock, and deletes
-- them in the transaction that adds the run.

-- Whether a job has an unfinished run for an instant. Such a run is nearly always due at that very instant, which the
-- first probe finds without reading the job's backlog.
CREATE FUNCTION recurring._has_unfinished_run(who name, job_name text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest('{running,ready,waiting}'::text[]) at_stage, unnest('{false,true}'::boolean[]) backfilled,
             LATERAL (SELECT FROM recurring._runs r
                      WHERE r.job = job_name AND r.owner = who AND r.stage = at_stage AND r.is_backfill = backfilled
                        AND r.due_at = instant AND r.scheduled_for = instant AND NOT r.no_followups OFFSET 0) r)
        OR EXISTS (
        SELECT FROM recurring._runs r
        WHERE r.job = job_name AND r.owner = who AND r.scheduled_for = instant AND NOT r.no_followups);
END $$;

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

-- Whether a job's schedule names an instant that its cursor has not reached yet.
CREATE FUNCTION recurring._is_still_to_come(job recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (job.next_run_at <= instant AND job.run_count < job.max_runs AND recurring._is_occurrence(
        (recurring._definition(job)).rule, instant, recurring._holidays(job.owner, job.calendar))) IS TRUE;
EXCEPTION WHEN data_exception THEN
    RETURN false;  -- the server no longer knows the job's zone
END $$;

-- Whether a job may yet succeed for an instant with nobody's help: it has an unfinished run, its schedule will give it
-- one, or it is a follower and the same holds for each leader that it waits for.
CREATE FUNCTION recurring._is_on_its_way(who name, job_name text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        -- A NULL stands for a dead end.
        WITH RECURSIVE needed(name) AS (
            SELECT job_name COLLATE "C"
            UNION
            SELECT unnest((
                SELECT CASE WHEN recurring._has_unfinished_run(who, j.name, instant) THEN '{}'
                            WHEN recurring._leaders(j) IS NULL AND recurring._is_still_to_come(j, instant) THEN '{}'
                            WHEN recurring._leaders(j) IS NOT NULL AND recurring._follows_at(j, instant)
                                THEN recurring._missing_leaders(j, instant)
                            ELSE '{NULL}' END
                FROM recurring._jobs j WHERE j.name = n.name AND j.owner = who))
            FROM needed n)
        SELECT FROM needed n WHERE n.name IS NULL);
END $$;

-- The state of a job's last finished run for an instant. NULL if the history has none.
CREATE FUNCTION recurring._last_state_for(who name, job_name text, instant timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT h.state FROM recurring._history h
            WHERE h.job = job_name AND h.owner = who AND h.finished_at >= instant AND h.scheduled_for = instant
              AND NOT h.no_followups
            ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 1);
END $$;

-- The latest scheduled_for among a job's pruned runs, or NULL.
CREATE FUNCTION recurring._pruned_until(who name, job_name text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT m.pruned_until FROM recurring._prune_marks m WHERE m.job = job_name AND m.owner = who);
END $$;

-- Where a join stands for an instant:
--   'complete'  all its leaders have succeeded, so it is due a run
--   'waiting'   the missing ones are on their way
--   'stuck'     a missing one is not
--   'repeat'    it has had its run, or that may have been pruned, and only some of its leaders have been run again
-- A leader with no arrival still counts if it has succeeded, as it may have before the join was created.
CREATE FUNCTION recurring._join_state(target recurring._jobs, instant timestamptz, OUT state text, OUT missing text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    without_arrival CONSTANT text[] := recurring._missing_leaders(target, instant);
    leader text;
    stuck boolean := false;
BEGIN
    missing := '{}'::text[];
    FOREACH leader IN ARRAY without_arrival LOOP
        IF recurring._is_on_its_way(target.owner, leader, instant) THEN
            missing := missing || leader;
        -- If the leader's run is not on record, a run of the join shows that it succeeded and has been pruned.
        ELSIF NOT coalesce(recurring._last_state_for(target.owner, leader, instant) = 'succeeded',
                           recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL) THEN
            missing := missing || leader;
            stuck := true;
        END IF;
    END LOOP;
    state := CASE WHEN stuck THEN 'stuck'
                  WHEN cardinality(missing) > 0 THEN 'waiting'
                  WHEN cardinality(without_arrival) = 0 THEN 'complete'
                  WHEN recurring._run_for(target.owner, target.name, instant, instant) IS NOT NULL
                       OR instant <= recurring._pruned_until(target.owner, target.name) THEN 'repeat'
                  ELSE 'complete' END;
END $$;

-- Looks at a batch of the instants for which a locked join has new arrivals, and adds the runs that are due.
CREATE FUNCTION recurring._advance_joins(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    instants CONSTANT timestamptz[] := ARRAY(
        SELECT a.scheduled_for FROM recurring._arrivals a
        WHERE a.job_id = target.job_id AND a.owner = target.owner AND NOT a.checked LIMIT batch);
    found_one record;
BEGIN
    -- The states and the rows come from one snapshot. An arrival that commits later keeps its own wake-up.
    FOR found_one IN
        SELECT i.instant, (recurring._join_state(target, i.instant)).state, a.places, a.is_backfill
        FROM (SELECT DISTINCT unnest(instants) AS instant ORDER BY 1) i, LATERAL (
            SELECT array_agg(a.ctid) AS places, bool_or(a.is_backfill) AS is_backfill FROM recurring._arrivals a
            WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
              AND a.scheduled_for = i.instant) a
    LOOP
        IF found_one.state IN ('waiting', 'stuck') THEN
            UPDATE recurring._arrivals a SET checked = true WHERE a.ctid = ANY (found_one.places);
            CONTINUE;
        END IF;
        DELETE FROM recurring._arrivals a WHERE a.ctid = ANY (found_one.places);
        IF found_one.state = 'complete' AND recurring._follows_at(target, found_one.instant) THEN
            PERFORM recurring._add_run(target, 'after', found_one.instant, at, backfilled => found_one.is_backfill);
        END IF;
    END LOOP;
    IF cardinality(instants) = batch THEN
        INSERT INTO recurring._wakeups (owner, job) VALUES (target.owner, target.name);
    END IF;
END $$;

-- After a locked join's leaders have changed: drops the arrivals of those that it no longer has, and has the rest
-- counted again by the next _advance_joins.
CREATE FUNCTION recurring._recount_arrivals(target recurring._jobs, leaders text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._arrivals a
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity'
      AND (a.leader = ANY (leaders)) IS NOT TRUE;
    UPDATE recurring._arrivals a SET checked = false
    WHERE a.job_id = target.job_id AND a.owner = target.owner AND a.scheduled_for > '-infinity';
END $$;

-- A leader whose transaction is older than a change of its followers goes by the old links. It can complete a join
-- without leaving an arrival, or leave one for a job that is no longer a join. No wake-up follows that up, so each
-- sweep looks at the owner's newest hundred arrivals.
CREATE FUNCTION recurring._advance_overlooked_joins(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    target recurring._jobs;
BEGIN
    FOR target IN
        SELECT * FROM recurring._jobs t
        WHERE t.owner = who AND t.job_id = ANY (ARRAY(
            SELECT a.job_id
            FROM (SELECT a.job_id, a.scheduled_for FROM recurring._arrivals a
                  WHERE a.owner = who AND a.arrived_at > '-infinity' ORDER BY a.arrived_at DESC LIMIT 100) a
            WHERE (SELECT (recurring._join_state(j, a.scheduled_for)).state = 'complete' FROM recurring._jobs j
                   WHERE j.job_id = a.job_id AND j.owner = who)))
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM recurring._recount_arrivals(target, recurring._leaders(target));
        PERFORM recurring._advance_joins(target, at);
    END LOOP;
END $$;

-- For health: the instants at which an owner's joins are stuck, of each join's newest hundred arrivals. Like a failure,
-- one is reported until its job next succeeds.
CREATE FUNCTION recurring._stuck_joins(who name) RETURNS TABLE (job text, scheduled_for timestamptz, missing text[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT (j.job).name COLLATE "default", a.scheduled_for, s.missing COLLATE "default"
    FROM (SELECT j AS job FROM recurring._jobs j WHERE j.after_all IS NOT NULL AND j.owner = who OFFSET 0) j,
         LATERAL (SELECT a.scheduled_for
                  FROM (SELECT a.scheduled_for, a.arrived_at FROM recurring._arrivals a
                        WHERE a.job_id = (j.job).job_id AND a.owner = who AND a.scheduled_for > '-infinity'
                        ORDER BY a.scheduled_for DESC LIMIT 100) a
                  GROUP BY a.scheduled_for
                  HAVING (SELECT true FROM recurring._history h
                          WHERE h.job = (j.job).name AND h.owner = who AND h.finished_at > max(a.arrived_at)
                            AND h.state = 'succeeded' LIMIT 1) IS NULL) a,
         recurring._join_state(j.job, a.scheduled_for) s
    WHERE s.state = 'stuck';
END $$;
