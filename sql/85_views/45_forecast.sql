-- When a job's work is expected to start. upcoming() lists the instants that a schedule names; this also allows for
-- jitter, retries, pauses and the jobs that come before. It assumes that agents have room and that runs succeed.

CREATE TYPE recurring._expected AS (job text, scheduled_for timestamptz, happens_at timestamptz, state text);

-- A job's occurrences that will become runs, given that none can start before free_at.
CREATE FUNCTION recurring._expected_occurrences(
    job recurring._jobs, rule recurring._rule, policy text, free_at timestamptz, until timestamptz, max_count integer
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    holidays CONSTANT date[] := recurring._holidays(job.owner, rule.calendar);
    wanted CONSTANT integer := least(max_count, job.max_runs - job.run_count);
    backlog recurring._advance;
BEGIN
    IF job.next_run_at IS NULL OR wanted < 1 OR free_at > until THEN
        RETURN '{}'::timestamptz[];
    END IF;
    backlog.following := job.next_run_at;
    IF job.next_run_at + rule.shift < free_at THEN
        backlog := recurring._advance_over(
            rule, policy, job.next_run_at, free_at - rule.shift, free_at, wanted, holidays);
    END IF;
    RETURN (backlog.runs
            || recurring._starting_with(rule, backlog.following, until - rule.shift, wanted, holidays))[:wanted];
EXCEPTION WHEN data_exception THEN
    RETURN '{}'::timestamptz[];  -- health reports a schedule that cannot be evaluated
END $$;

-- When one job's runs will start, given when those of the jobs before it will end.
CREATE FUNCTION recurring._expected_starts(
    target recurring._jobs, ends recurring._expected[], at timestamptz, until timestamptz, max_count integer
) RETURNS SETOF recurring._expected
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d CONSTANT recurring._definitions := recurring._definition(target);
    leaders CONSTANT text[] := recurring._leaders(target);
    resumes_at CONSTANT timestamptz :=
        CASE WHEN target.paused THEN coalesce(target.paused_until, 'infinity') ELSE at END;
    -- A run that waits to be tried again holds the others back.
    retry_at CONSTANT timestamptz := (
        SELECT r.due_at FROM recurring._runs_at(target.owner, target.name, '{retrying}') r
        WHERE d.overlap IN ('wait', 'skip') LIMIT 1);
    all_resume_at CONSTANT timestamptz := recurring._all_paused_until(target.owner);
    free_at CONSTANT timestamptz := greatest(at, resumes_at, all_resume_at, retry_at);
    policy CONSTANT text := CASE
        WHEN target.paused AND NOT recurring._catches_up(d.rule) THEN 'none'
        WHEN retry_at IS NOT NULL AND d.overlap = 'skip' THEN 'none'
        ELSE d.missed END;
BEGIN
    IF all_resume_at > until
       OR (SELECT q.paused FROM recurring._queues q WHERE q.name = d.queue AND q.owner = target.owner) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT target.name, e.scheduled_for, e.starts_at, e.state
    FROM ((SELECT r.scheduled_for,
                  greatest(r.due_at, at, retry_at, all_resume_at, CASE WHEN r.origin <> 'manual' THEN resumes_at END),
                  CASE WHEN r.attempt = 0 THEN 'queued' ELSE 'retrying' END, r.origin IN ('manual', 'retry', 'backfill')
           FROM recurring._runs_at(target.owner, target.name, '{retrying,ready,waiting}') r LIMIT max_count)
          UNION ALL
          SELECT instant, greatest(instant + (d.rule).shift, free_at), NULL, false
          FROM unnest(recurring._expected_occurrences(target, d.rule, policy, free_at, until, max_count)) instant
          UNION ALL
          SELECT l.scheduled_for, greatest(max(l.happens_at), free_at), NULL, false
          FROM unnest(ends) l WHERE l.job = ANY (leaders)
          GROUP BY l.scheduled_for
          HAVING recurring._follows_at(target, l.scheduled_for)
             AND NOT EXISTS (SELECT FROM unnest(leaders) leader
                             WHERE leader <> ALL (array_agg(l.job))
                               AND recurring._run_for(target.owner, leader, l.scheduled_for, l.scheduled_for) IS NULL)
         ) e (scheduled_for, starts_at, state, by_hand)
    WHERE e.starts_at <= until AND (e.by_hand OR (e.starts_at > e.scheduled_for + d.start_within) IS NOT TRUE)
    ORDER BY e.starts_at, e.scheduled_for LIMIT max_count;
END $$;

CREATE FUNCTION recurring.forecast(
    name text, within interval DEFAULT '1 day', max_count integer DEFAULT 1000, owner name DEFAULT current_user
) RETURNS TABLE (scheduled_for timestamptz, starts_at timestamptz, state text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_steps CONSTANT integer := 50;
    who CONSTANT pg_catalog.name := owner;
    at CONSTANT timestamptz := recurring._now();
    until CONSTANT timestamptz := at + recurring._duration('within', within, true);
    target recurring._jobs;
    takes interval;
    ends recurring._expected[] := '{}'::recurring._expected[];
BEGIN
    IF (max_count BETWEEN 0 AND 100000) IS NOT TRUE THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'it must be from 0 to 100,000', 'Ask for fewer.');
    END IF;
    -- The jobs before this one, each after all that it follows, and last the job itself.
    FOR target IN
        WITH RECURSIVE earlier(name, steps) AS (
            SELECT forecast.name COLLATE "C", 0
            UNION
            SELECT leader COLLATE "C", e.steps + 1
            FROM earlier e, LATERAL (SELECT unnest(recurring._leaders(j)) AS leader FROM recurring._jobs j
                                     WHERE j.name = e.name AND j.owner = who) l
            WHERE e.steps < max_steps
        )
        SELECT j.*
        FROM (SELECT e.name, max(e.steps) AS steps FROM earlier e GROUP BY e.name) e,
             LATERAL (SELECT * FROM recurring._jobs j WHERE j.name = e.name AND j.owner = who OFFSET 0) j
        ORDER BY e.steps DESC
    LOOP
        IF target.name = forecast.name THEN
            RETURN QUERY
            SELECT s.scheduled_for, s.happens_at, s.state
            FROM recurring._expected_starts(target, ends, at, until, max_count) s;
            RETURN;
        END IF;
        -- A run is taken to last as long as the median of the job's recent successes.
        SELECT coalesce(percentile_disc(0.5) WITHIN GROUP (ORDER BY h.finished_at - h.started_at), '0') INTO takes
        FROM (SELECT h.state, h.started_at, h.finished_at FROM recurring._history h
              WHERE h.job = target.name AND h.owner = who ORDER BY h.finished_at DESC, h.run_id DESC LIMIT 9) h
        WHERE h.state = 'succeeded';
        ends := ends || ARRAY(
            SELECT ROW(target.name, s.scheduled_for, s.happens_at + takes, NULL)::recurring._expected
            FROM (SELECT s.scheduled_for, s.happens_at
                  FROM recurring._expected_starts(target, ends, at, until, max_count) s
                  UNION ALL
                  SELECT r.scheduled_for, r.started_at FROM recurring._runs_at(who, target.name, '{running}') r) s);
    END LOOP;
    PERFORM recurring._refuse_job('name', name, who);
END $$;
COMMENT ON FUNCTION recurring.forecast IS
    'When a job''s runs are expected to start, allowing for jitter, retries, pauses and the jobs before it. '
    'state is that of a run that already exists, and otherwise NULL.';
