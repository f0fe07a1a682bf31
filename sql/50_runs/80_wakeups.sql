-- Processing wake-ups. Ticks and claims both do so, which is why nothing has to scan for runs or jobs that may go on.

-- Looks at one locked run that is not running: it may have been cancelled, be too late, or have lost its job. Returns
-- whether it is a run with no job that can become ready.
CREATE FUNCTION recurring._wake_run(run recurring._runs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF recurring._cancel_requested(run.owner, run.run_id) THEN
        PERFORM recurring._finish(
            run.owner, run.run_id, NULL, 'cancelled', NULL, recurring._cancel_reason(run.owner, run.run_id), at);
    ELSIF (CASE WHEN run.behind_run IS NOT NULL THEN recurring._stays_behind(run, at) END) THEN
        RETURN false;
    ELSIF run.job IS NOT NULL
          AND (SELECT true FROM recurring._jobs j WHERE j.job_id = run.job_id AND j.owner = run.owner) IS NULL THEN
        PERFORM recurring._cancel_waiting(run.owner, run.job, run.job_id, at);
    ELSIF run.expires_at < at THEN
        PERFORM recurring._expire(run, at);
    ELSIF run.parked THEN
        PERFORM recurring._ask_for_turn(run, at);
    ELSIF run.job IS NULL AND run.due_at > at THEN
        PERFORM recurring._drop_timer(run), recurring._wake_when_due(run);
    ELSE
        RETURN run.job IS NULL;
    END IF;
    RETURN false;
END $$;

-- Closes a job's open failures, and returns them. Given a run, it leaves that one open, and those done in part.
CREATE FUNCTION recurring._resolve_failures(who name, job_name text, except_run bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run_ids bigint[] := ARRAY(
        SELECT f.run_id FROM recurring._history f
        WHERE f.unresolved AND f.owner = who AND f.job COLLATE "POSIX" = job_name
          AND f.run_id IS DISTINCT FROM except_run
          AND (except_run IS NULL OR NOT recurring._done_in_part(who, f.run_id))
        FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE recurring._history h SET unresolved = false WHERE h.run_id = ANY (run_ids) AND h.owner = who;
    RETURN run_ids;
END $$;

-- Processes a batch of the wake-ups that are due, and returns whether there may be more. For "since", see
-- _wakeup_ranges.
--
-- It waits for no lock: a wake-up whose job or run is locked stays for the next call. Without the job's lock, a tick
-- could mark the job as blocked just after the wake-up that would have unblocked it.
CREATE FUNCTION recurring._process_wakeups(who name, at timestamptz, since timestamptz DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 1000;
    more boolean;
    made_room boolean;
    names text[];
    waiting_jobs jsonb;  -- its keys are those of the names whose job is blocked, is a join, or has succeed_within
    run_ids bigint[];
    tokens uuid[];  -- the ended attempts of runs that have no job
    touched record;
BEGIN
    WITH taken AS MATERIALIZED (
        SELECT e.* FROM recurring._wakeup_ranges(since, at) range, LATERAL (
            SELECT e.ctid AS place, e.job, e.run_id, e.token, j.is_waiting
            FROM recurring._wakeups e LEFT JOIN LATERAL (
                SELECT j.blocked OR j.after_all IS NOT NULL OR j.succeed_by IS NOT NULL AS is_waiting
                FROM recurring._jobs j
                WHERE j.name = e.job AND j.owner = who FOR NO KEY UPDATE SKIP LOCKED) j ON true
            WHERE e.owner = who AND e.wake_at BETWEEN range.first_at AND range.last_at
              AND e.ordinal >= range.first_ordinal
              -- A second look, without a lock, tells "locked by another" from "gone".
              AND CASE WHEN j.is_waiting IS NULL AND e.job IS NOT NULL
                            AND (SELECT true FROM recurring._jobs o WHERE o.name = e.job AND o.owner = who) THEN false
                  ELSE e.run_id IS NULL OR coalesce(
                      (SELECT true FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who
                       FOR NO KEY UPDATE SKIP LOCKED),
                      (SELECT false FROM recurring._runs r WHERE r.run_id = e.run_id AND r.owner = who), true)
                  END
            ORDER BY e.wake_at LIMIT batch FOR UPDATE OF e SKIP LOCKED) e
        LIMIT batch
    ), deleted AS (
        DELETE FROM recurring._wakeups w WHERE w.ctid = ANY (ARRAY(SELECT t.place FROM taken t))
    ), freed AS (
        DELETE FROM recurring._leases f
        WHERE f.ctid = ANY (ARRAY(
            SELECT l.ctid FROM recurring._leases l
            WHERE l.token = ANY (ARRAY(SELECT t.token FROM taken t)) AND l.owner = who FOR UPDATE SKIP LOCKED))
    )
    SELECT array_agg(t.job) FILTER (WHERE t.job IS NOT NULL), array_agg(t.run_id) FILTER (WHERE t.run_id IS NOT NULL),
           jsonb_object_agg(t.job, true) FILTER (WHERE t.is_waiting),
           array_agg(t.token) FILTER (WHERE t.job IS NULL AND t.token IS NOT NULL),
           count(*) = batch OR count(t.run_id) > 0,  -- a run's end may leave new wake-ups
           count(t.token) > 0
           AND EXISTS (SELECT FROM recurring._queues q WHERE q.owner = who AND q.max_running IS NOT NULL)
           OR bool_or(num_nonnulls(t.job, t.run_id, t.token) = 0)
    INTO names, run_ids, waiting_jobs, tokens, more, made_room FROM taken t;

    IF made_room THEN
        -- The worker that sees this may not be one that can take the queue's next run.
        PERFORM recurring._wake_agents();
    END IF;
    IF tokens IS NOT NULL THEN
        more := recurring._wake_successors(who, tokens, at) OR more;
    END IF;
    IF run_ids IS NOT NULL THEN
        run_ids := ARRAY(
            SELECT r.run_id
            FROM (SELECT r.run_id, r AS run FROM recurring._runs r
                  WHERE r.run_id = ANY (run_ids) AND r.owner = who AND r.token IS NULL ORDER BY r.run_id OFFSET 0) r
            WHERE recurring._wake_run(r.run, at));
        PERFORM recurring._make_ready(who, run_ids, NULL, at) WHERE cardinality(run_ids) > 0;
    END IF;
    IF names IS NULL THEN
        RETURN more;
    END IF;
    PERFORM recurring._process_pause_requests(who, names, at);

    -- After an ordinary run there is nothing to do, and this query finds that out for all the jobs at once.
    FOR touched IN
        SELECT j.job, t.failing, d.overlap, d.missed
        FROM (SELECT n.name,
                     (SELECT true FROM recurring._history h
                      WHERE h.unresolved AND h.owner = who AND h.job COLLATE "POSIX" = n.name LIMIT 1) AS failing
              FROM (SELECT DISTINCT unnest(names) ORDER BY 1) n(name) OFFSET 0) t,
             LATERAL (SELECT j AS job, j.definition_id FROM recurring._jobs j WHERE j.name = t.name AND j.owner = who
                      OFFSET 0) j,
             LATERAL (SELECT d.overlap, d.missed FROM recurring._definitions d
                      WHERE d.definition_id = j.definition_id AND d.owner = who OFFSET 0) d
        WHERE t.failing OR waiting_jobs ? t.name OR (
            -- By stage, which passes over the ready and running runs that an old snapshot keeps.
            SELECT true FROM recurring._runs r WHERE r.job = t.name AND r.owner = who AND r.stage = 'waiting'
            UNION ALL
            SELECT true FROM recurring._runs r WHERE r.job = t.name AND r.owner = who AND r.stage = 'retrying'
            LIMIT 1)
    LOOP
        IF touched.failing AND touched.missed <> 'all' THEN
            PERFORM recurring._resolve_failures(who, (touched.job).name, last_run)
            FROM recurring._last_decided_run(who, (touched.job).name) last_run WHERE last_run IS NOT NULL;
        END IF;
        IF (touched.job).after_all IS NOT NULL THEN
            PERFORM recurring._advance_joins(touched.job, at);
        END IF;
        IF (touched.job).succeed_by IS NOT NULL THEN
            PERFORM recurring._renew_succeed_by(touched.job, at);
        END IF;
        PERFORM recurring._promote_runs(touched.job, touched.overlap, at);
    END LOOP;
    RETURN more;
END $$;
