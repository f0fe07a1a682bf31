-- Pipelines that change while occurrences are passing through them. Two rules cover every such change:
--
--   * A step that has its run for an occurrence gets no other from its new leaders, unless someone has asked for a rerun.
--   * An occurrence that was on its way to a step finishes under the new links, or is recorded as skipped.
--
-- For the second, the change only notes the occurrences in _owed_runs. Ticks settle them, since only after the commit
-- can anyone see all of the change, and what the leaders did meanwhile.

-- A job's runs for an instant, other than reports. The state of an unfinished run is NULL.
CREATE FUNCTION recurring._runs_for(who name, job_name text, instant timestamptz)
RETURNS TABLE (run_id bigint, state text, unresolved boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.run_id, NULL, false FROM recurring._unfinished_runs_for(who, job_name, instant) r WHERE NOT r.no_followups
    UNION ALL
    SELECT h.run_id, h.state, h.unresolved FROM recurring._finished_runs_for(who, job_name, instant) h;
END;

-- Whether a step has a run for an instant, and no job before it has been rerun for that instant since. A job's second
-- success for an instant is a rerun, because none happens unasked. Where the history has been pruned, a run is assumed.
CREATE FUNCTION recurring._has_its_run(step recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    last_run CONSTANT bigint := coalesce(
        (SELECT max(r.run_id) FROM recurring._runs_for(step.owner, step.name, instant) r),
        CASE WHEN instant <= recurring._pruned_until(step.owner, step.name) THEN 0 END);
BEGIN
    RETURN last_run IS NOT NULL AND NOT EXISTS (
        SELECT FROM recurring._upstream(step.owner, step.name) earlier,
                    recurring._runs_for(step.owner, earlier, instant) r
        WHERE r.state = 'succeeded' GROUP BY earlier
        HAVING max(r.run_id) > last_run AND (count(*) > 1 OR instant <= recurring._pruned_until(step.owner, earlier)));
END $$;

-- Whether a step has had other leaders, or none, since an instant. Only then can two leaders pass that instant on to it.
CREATE FUNCTION recurring._relinked_since(step recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    version record;
    wanted bigint := step.definition_id;
BEGIN
    WHILE wanted IS NOT NULL LOOP
        SELECT d.after, d.after_all, d.changed_at, d.previous_id INTO version FROM recurring._definitions d
        WHERE d.definition_id = wanted AND d.owner = step.owner;
        IF FOUND AND (version.after, version.after_all) IS DISTINCT FROM (step.after, step.after_all) THEN
            RETURN true;
        END IF;
        wanted := CASE WHEN version.changed_at >= instant THEN version.previous_id END;
    END LOOP;
    RETURN false;
END $$;

-- An attempt that began before the change may go by the old links. It then gives the step a run, which nobody sees
-- until that attempt commits.
CREATE FUNCTION recurring._former_leader_is_running(owed recurring._owed_runs) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(owed.former_leaders) leader, recurring._runs_at(owed.owner, leader, '{running}') r
        WHERE r.scheduled_for = owed.scheduled_for);
END $$;

-- Whether a leader's success must not be passed on to a step, because a former leader has done so or still may. If that
-- one does not, a tick finds the run still owed, and adds it.
CREATE FUNCTION recurring._could_run_twice(step recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT recurring._relinked_since(step, instant) THEN
        RETURN false;
    END IF;
    RETURN recurring._has_its_run(step, instant) OR (
        SELECT recurring._former_leader_is_running(o) FROM recurring._owed_runs o
        WHERE o.job_id = step.job_id AND o.owner = step.owner AND o.scheduled_for = instant) IS TRUE;
END $$;

-- Notes that a step is owed a run for an instant, and has the next tick look at that.
CREATE FUNCTION recurring._owe(
    step recurring._jobs, instant timestamptz, backfilled boolean, old_leaders text[], at timestamptz
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._owed_runs AS o (owner, job_id, scheduled_for, is_backfill, former_leaders, check_at)
    VALUES (step.owner, step.job_id, instant, backfilled, old_leaders, at)
    ON CONFLICT (job_id, owner, scheduled_for) DO UPDATE
    SET former_leaders = ARRAY(SELECT DISTINCT unnest(o.former_leaders || old_leaders)), check_at = at;
    PERFORM recurring._wake_agents();
END $$;

-- A job's occurrences that are due and are going to get a run, but have none yet.
CREATE FUNCTION recurring._not_yet_enqueued(job recurring._jobs, at timestamptz) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rule CONSTANT recurring._rule := (recurring._definition(job)).rule;
BEGIN
    RETURN CASE WHEN job.run_count < job.max_runs AND (NOT job.paused OR recurring._catches_up(rule))
                THEN (recurring._advance_over(rule, rule.missed, job.next_run_at, at, at, 10000,
                                              recurring._holidays(job.owner, job.calendar))).runs END;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- the server no longer knows the job's zone
END $$;

-- Before a locked step's leaders change: notes the occurrences that are on their way to it. That includes those that
-- a retry of an unresolved failure would bring.
CREATE FUNCTION recurring._owe_under_way(step recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Until the change commits, no other occurrence may set out by the old links. Ticks pass over locked jobs.
    PERFORM FROM recurring._jobs j
    WHERE j.name = ANY (ARRAY(SELECT recurring._upstream(step.owner, step.name))) AND j.owner = step.owner FOR SHARE;

    -- A run_now of one branch is on its way to no join, and must not set one off when the other branches are removed.
    DELETE FROM recurring._arrivals a
    WHERE a.job_id = step.job_id AND a.owner = step.owner AND a.scheduled_for > '-infinity'
      AND a.scheduled_for = ANY (ARRAY(
          SELECT i.scheduled_for
          FROM (SELECT DISTINCT a.scheduled_for FROM recurring._arrivals a
                WHERE a.job_id = step.job_id AND a.owner = step.owner AND a.scheduled_for > '-infinity' OFFSET 0) i
          WHERE (recurring._join_state(step, i.scheduled_for)).state = 'by_hand'));

    PERFORM recurring._owe(step, u.scheduled_for, bool_and(u.is_backfill), recurring._leaders(step), at)
    FROM unnest(ARRAY(SELECT recurring._upstream(step.owner, step.name)) || step.name) on_the_way, LATERAL (
        SELECT j.job_id, j.next_run_at, j AS job FROM recurring._jobs j
        WHERE j.name = on_the_way AND j.owner = step.owner OFFSET 0) j, LATERAL (
        SELECT r.scheduled_for, r.is_backfill FROM recurring._runs r
        WHERE r.job = on_the_way AND r.owner = step.owner AND NOT r.no_followups AND on_the_way <> step.name
        UNION ALL
        SELECT h.scheduled_for, h.is_backfill FROM recurring._history h
        WHERE h.unresolved AND h.owner = step.owner AND h.job COLLATE "POSIX" = on_the_way AND NOT h.no_followups
          AND on_the_way <> step.name
        UNION ALL
        SELECT unnest(recurring._not_yet_enqueued(j.job, at)), false WHERE j.next_run_at <= at AND on_the_way <> step.name
        UNION ALL
        SELECT a.scheduled_for, a.is_backfill FROM recurring._arrivals a
        WHERE a.job_id = j.job_id AND a.owner = step.owner AND a.scheduled_for > '-infinity'
        UNION ALL
        SELECT o.scheduled_for, o.is_backfill FROM recurring._owed_runs o
        WHERE o.job_id = j.job_id AND o.owner = step.owner) u
    GROUP BY u.scheduled_for;
END $$;

CREATE FUNCTION recurring._was_skipped(step recurring._jobs, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM recurring._skips s WHERE s.job = step.name AND s.owner = step.owner AND s.last_occurrence = instant);
END $$;

-- What a step can expect of a job for an instant:
--   'succeeded'
--   'coming'     it has an unfinished run, is going to get one, or has a failure that health reports
--   'unreached'  it is a step itself, and the instant has not come to it
--   'never'      anything else
CREATE FUNCTION recurring._prospect(job recurring._jobs, instant timestamptz) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    runs record;
BEGIN
    SELECT bool_or(r.state IS NULL) AS unfinished, bool_or(r.state = 'succeeded') AS succeeded,
           bool_or(r.unresolved) AS failing
    INTO runs FROM recurring._runs_for(job.owner, job.name, instant) r;
    RETURN CASE
        WHEN runs.unfinished OR EXISTS (
            SELECT FROM recurring._owed_runs o
            WHERE o.job_id = job.job_id AND o.owner = job.owner AND o.scheduled_for = instant) THEN 'coming'
        WHEN runs.succeeded THEN 'succeeded'
        WHEN runs.failing OR recurring._is_still_to_come(job, instant) THEN 'coming'
        WHEN recurring._leaders(job) IS NOT NULL AND recurring._follows_at(job, instant)
             AND NOT recurring._has_its_run(job, instant) AND NOT recurring._was_skipped(job, instant) THEN 'unreached'
        ELSE 'never' END;
END $$;

-- What to do about a run that a step is owed: 'forget', 'wait', 'skip' or 'run'. A step that waits names the leaders
-- that are owed a run in turn. This reads everything from one snapshot.
CREATE FUNCTION recurring._judge_owed_run(
    step recurring._jobs, owed recurring._owed_runs, OUT verdict text, OUT unreached recurring._jobs[]
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    prospects text[];
BEGIN
    IF recurring._has_its_run(step, owed.scheduled_for) OR recurring._is_still_to_come(step, owed.scheduled_for)
       OR NOT recurring._follows_at(step, owed.scheduled_for) THEN
        verdict := 'forget';
        RETURN;
    END IF;
    SELECT array_agg(prospect), array_agg(l.job) FILTER (WHERE prospect = 'unreached') INTO prospects, unreached
    FROM unnest(recurring._leaders(step)) leader,
         LATERAL (SELECT j AS job FROM recurring._jobs j WHERE j.name = leader AND j.owner = step.owner OFFSET 0) l,
         recurring._prospect(l.job, owed.scheduled_for) prospect;
    verdict := CASE
        WHEN recurring._former_leader_is_running(owed) THEN 'wait'
        WHEN prospects IS NULL OR 'never' = ANY (prospects) THEN 'skip'
        WHEN 'succeeded' = ALL (prospects) THEN 'run'
        ELSE 'wait' END;
END $$;

-- Settles a batch of the owed runs that are due for a look. It waits for no lock. It takes them one by one, since
-- a step that waits makes its new leaders owed in turn: left to the next tick, those would make a join look stuck.
CREATE FUNCTION recurring._settle_owed_runs(who name, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    owed recurring._owed_runs;
    step recurring._jobs;
    judged record;
    verdict text;
    budget integer := 2000;  -- in leaders to look at: a hundred owed runs, or fewer of a wide join
BEGIN
    WHILE budget > 0 LOOP
        SELECT * INTO owed FROM recurring._owed_runs o
        WHERE o.owner = who AND o.check_at > '-infinity' AND o.check_at <= at
        ORDER BY o.check_at, o.scheduled_for LIMIT 1 FOR UPDATE SKIP LOCKED;
        EXIT WHEN NOT FOUND;
        SELECT * INTO step FROM recurring._jobs j WHERE j.job_id = owed.job_id AND j.owner = who
        FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            judged := recurring._judge_owed_run(step, owed);
            verdict := judged.verdict;
        ELSE  -- locked, or gone
            verdict := coalesce(
                (SELECT 'locked' FROM recurring._jobs j WHERE j.job_id = owed.job_id AND j.owner = who), 'forget');
        END IF;

        IF verdict = 'run' THEN
            PERFORM recurring._follow(step, leader, owed.scheduled_for, owed.is_backfill, at)
            FROM unnest(recurring._leaders(step)) leader;
        ELSIF verdict = 'skip' AND NOT recurring._was_skipped(step, owed.scheduled_for) THEN
            INSERT INTO recurring._skips (owner, job_id, job, first_occurrence, last_occurrence, reason, recorded_at)
            VALUES (who, step.job_id, step.name, owed.scheduled_for, owed.scheduled_for, 'changed', at);
        ELSIF verdict = 'wait' THEN
            PERFORM recurring._owe(l.job, owed.scheduled_for, owed.is_backfill, NULL, at)
            FROM unnest(judged.unreached) u, LATERAL (
                SELECT j AS job FROM recurring._jobs j WHERE j.job_id = u.job_id AND j.owner = who
                FOR NO KEY UPDATE SKIP LOCKED) l;
        END IF;

        IF verdict IN ('wait', 'locked') THEN
            UPDATE recurring._owed_runs o SET check_at = at + interval '1 minute'
            WHERE o.job_id = owed.job_id AND o.owner = who AND o.scheduled_for = owed.scheduled_for;
        ELSE
            DELETE FROM recurring._owed_runs o
            WHERE o.job_id = owed.job_id AND o.owner = who AND o.scheduled_for = owed.scheduled_for;
        END IF;
        budget := budget - greatest(cardinality(step.after_all), 20);
    END LOOP;
END $$;
