-- When a run may start. It becomes ready once all of these hold:
--   * its due_at has come;
--   * its job is not paused, unless the run is a manual one;
--   * unless the job allows overlap, no other run of it is ready or running, and this one is first in line: a retry
--     comes first, then the earliest due, and backfills last. Under overlap => 'replace' the newest first cancels the
--     others. With overlap, a long line becomes ready a thousand at a time;
--   * the run whose key it took has ended: see 15_keys;
--   * it is not parked after crashes of the server: see 55_crashes.
-- A job's runs become ready only under that job's lock: here, or in the tick that makes them.
--
-- A ready run then starts when a worker claims it (35_pick), which needs all of these:
--   * pause_all is off, and its queue is neither paused, full nor at its rate;
--   * its deadline has not passed: see _when_ready. If it has, the run is skipped or fails.
-- SQL is checked once more for a cancel or a pause, just before it begins: see 65_batch.

-- Sets a timer for a run that is not due yet. The wake-up that is being processed may have been its only one.
CREATE FUNCTION recurring._wake_when_due(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._wakeups (owner, job, run_id, wake_at, ordinal)
    SELECT run.owner, run.job, run.run_id, run.due_at, run.run_id WHERE isfinite(run.due_at);
END $$;

-- Removes the timers of a run that no longer waits for its due_at, which may be years away.
CREATE FUNCTION recurring._drop_timer(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM recurring._wakeups t WHERE t.ctid = ANY (ARRAY(
        SELECT w.ctid FROM recurring._wakeups w
        WHERE w.owner = run.owner AND w.wake_at = run.due_at AND w.ordinal = run.run_id AND w.run_id = run.run_id
        FOR UPDATE SKIP LOCKED));
END $$;

-- The last instant at which start_within lets a run start. NULL for a run that someone asked for by hand, and for the
-- later steps of its pipeline.
CREATE FUNCTION recurring._window_end(
    who name, job_name text, run_origin text, run_for timestamptz, start_within interval
) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    by_hand CONSTANT text[] := '{manual,retry,backfill}'::text[];
BEGIN
    IF run_origin = ANY (by_hand) THEN
        RETURN NULL;
    ELSIF run_origin = 'after' THEN
        IF EXISTS (SELECT FROM recurring._upstream_runs(who, job_name, run_for) u WHERE u.origin = ANY (by_hand)) THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN run_for + start_within;
END $$;

-- The columns that a run gets from a definition when it becomes ready. The tick uses this too. The deadline,
-- expires_at, is the end of the grace under missed => 'skip', or that of start_within.
CREATE FUNCTION recurring._when_ready(
    who name, of_definition bigint, run_origin text, attempts integer, run_for timestamptz
) RETURNS TABLE (
    queue text, lane text, priority integer, handler text, rerun_lost boolean, exclusive boolean,
    expires_at timestamptz, merged boolean
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.queue, d.lane, d.priority, coalesce(d.handler, ''), d.reruns, d.name IS NOT NULL AND d.overlap <> 'allow',
           least(CASE WHEN d.missed = 'skip' AND run_origin = 'schedule' AND attempts = 0
                      THEN run_for + (d.rule).shift + d.grace END,
                 CASE WHEN d.start_within IS NOT NULL
                      THEN recurring._window_end(who, d.name, run_origin, run_for, d.start_within) END),
           CASE WHEN d.queue = 'default' THEN false ELSE NOT recurring._is_configured(who, d.queue) END
    FROM recurring._definitions d WHERE d.definition_id = of_definition AND d.owner = who OFFSET 0;
END;

-- Makes waiting runs ready: a job's with its present definition, or with NULL each with its own. A run that another
-- transaction has locked is passed over: that transaction also holds its job, or the run's wake-up is still there.
CREATE FUNCTION recurring._make_ready(who name, run_ids bigint[], present_id bigint, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH ready AS (
        UPDATE recurring._runs r
        SET stage = 'ready', ready_at = at, definition_id = coalesce(present_id, r.definition_id),
            (queue, lane, priority, handler, rerun_lost, exclusive, expires_at, merged) = (
                SELECT * FROM recurring._when_ready(
                    who, CASE WHEN present_id IS NULL THEN r.definition_id ELSE present_id END, r.origin, r.attempt,
                    r.scheduled_for))
        WHERE r.owner = who AND r.run_id = ANY (ARRAY(
            SELECT w.run_id FROM recurring._runs w
            WHERE w.run_id = ANY (run_ids) AND w.owner = who AND w.lane IS NULL AND w.token IS NULL
            FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING r.run_id, r.job, r.expires_at
    )
    INSERT INTO recurring._wakeups (owner, job, run_id, wake_at)
    SELECT who, r.job, r.run_id, r.expires_at + interval '1 microsecond' FROM ready r WHERE r.expires_at IS NOT NULL;
    PERFORM recurring._wake_agents();
END $$;

-- Locks a job's ready runs without waiting, and returns whether it got them all.
CREATE FUNCTION recurring._lock_ready_runs(who name, job_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM recurring._runs_at(who, job_name, '{ready}') r
        WHERE (SELECT true FROM recurring._runs l WHERE l.run_id = r.run_id AND l.owner = who
               FOR NO KEY UPDATE SKIP LOCKED) IS NULL);
END $$;

-- Takes a job's ready runs out of the claim index, so that _promote_runs decides anew which may start.
CREATE FUNCTION recurring._demote_runs(who name, job_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(r.attempt), lane = NULL, exclusive = false, expires_at = NULL
    WHERE r.job = job_name AND r.owner = who AND r.stage = 'ready';
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
END $$;

-- Whether a run blocks its job's next occurrences: the time at which that run was enqueued, or NULL if there is none.
-- A run that has started blocks them. One that has not started blocks them only under missed => 'all'; otherwise a
-- newer occurrence replaces it. For a backfill the time is infinity, so that overlap => 'skip' drops nothing for it.
CREATE FUNCTION recurring._blocked_since(who name, job_name text, missed text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT CASE WHEN r.is_backfill THEN 'infinity' ELSE r.enqueued_at END
         FROM recurring._runs_at(who, job_name, '{running,retrying,ready}') r WHERE r.attempt > 0 LIMIT 1),
        (SELECT r.enqueued_at FROM recurring._runs_at(who, job_name, '{ready,waiting}', '{false}') r
         WHERE missed = 'all' AND r.origin = 'schedule' LIMIT 1));
END $$;

-- The first of a job's runs at one stage. Of a paused job, only manual runs count.
CREATE FUNCTION recurring._first_in_line(target recurring._jobs, at_stage text) RETURNS recurring._runs
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Compared with <=, this bounds the index scan, and spares a paused job the walk through its backfills.
    with_backfills CONSTANT boolean := NOT target.paused;
    first recurring._runs;
BEGIN
    SELECT * INTO first FROM recurring._runs r
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage AND r.job_id = target.job_id
      AND r.is_backfill <= with_backfills
      AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.is_backfill, r.due_at, r.run_id LIMIT 1;
    RETURN first;
END $$;

-- Promotes the first in line of a job that allows no overlap. A backfill that is ready but has not started yields its
-- place to a scheduled run.
CREATE FUNCTION recurring._promote_next(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ahead record;
    first recurring._runs;
BEGIN
    SELECT r.run_id, r.is_backfill AND r.attempt = 0 AS yields INTO ahead
    FROM recurring._runs_at(target.owner, target.name, '{running,ready}') r LIMIT 1;
    IF FOUND AND NOT ahead.yields THEN
        RETURN;
    END IF;

    first := recurring._first_in_line(target, 'retrying');
    IF first.run_id IS NULL THEN
        first := recurring._first_in_line(target, 'waiting');
    END IF;
    IF first.due_at > at THEN
        PERFORM recurring._wake_when_due(first);
        RETURN;
    END IF;
    -- A backfill also waits for an occurrence that is due, or it would keep the job busy until it ends.
    IF first.run_id IS NULL OR first.is_backfill AND first.attempt = 0
       AND (ahead.yields OR target.due_at <= at AND target.run_count < target.max_runs) THEN
        RETURN;
    END IF;

    IF ahead.yields THEN
        UPDATE recurring._runs r SET stage = 'waiting', lane = NULL, exclusive = false
        WHERE r.owner = target.owner AND r.run_id = (
            SELECT a.run_id FROM recurring._runs a WHERE a.run_id = ahead.run_id AND a.owner = target.owner
              AND a.attempt = 0 FOR NO KEY UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            RETURN;  -- claimed just now
        END IF;
    END IF;
    PERFORM recurring._make_ready(target.owner, ARRAY[first.run_id], target.definition_id, at);
END $$;

-- Promotes the due runs of a job that allows overlap. A long backfill goes in a thousand at a time, and is topped up
-- by the wake-ups of its runs as they end.
CREATE FUNCTION recurring._promote_all(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due CONSTANT bigint[] := ARRAY(
        SELECT r.run_id
        FROM (SELECT backfills FROM unnest('{false,true}'::boolean[]) backfills
              WHERE NOT (backfills AND target.paused) AND (
                  SELECT true FROM recurring._runs_at(target.owner, target.name, '{ready}', ARRAY[backfills])
                  OFFSET 99 LIMIT 1) IS NULL OFFSET 0) b,
             unnest('{waiting,retrying}'::text[]) at_stage,
             LATERAL (SELECT r.run_id FROM recurring._runs r
                      WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage
                        AND r.is_backfill = b.backfills AND r.due_at <= at AND r.job_id = target.job_id
                        AND (NOT target.paused OR r.origin = 'manual')
                      ORDER BY r.due_at, r.run_id LIMIT 1000) r);
BEGIN
    IF cardinality(due) > 0 THEN
        PERFORM recurring._make_ready(target.owner, due, target.definition_id, at);
    END IF;
    PERFORM recurring._wake_when_due(first)
    FROM unnest('{waiting,retrying}'::text[]) at_stage, recurring._first_in_line(target, at_stage) first
    WHERE first.due_at > at;
END $$;

-- Under overlap => 'replace', the newest run that is due cancels the job's older ones. It starts once they are gone.
-- The retry of an older instant waits its turn. Backfills neither replace nor are replaced.
CREATE FUNCTION recurring._cancel_replaced(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    newest recurring._runs;
    why text;
    older recurring._runs;
BEGIN
    SELECT * INTO newest FROM recurring._runs_at(target.owner, target.name, '{waiting}', '{false}', at) r
    WHERE r.job_id = target.job_id AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.scheduled_for DESC, r.run_id DESC LIMIT 1;
    why := format('replaced by run %s', newest.run_id);
    FOR older IN
        SELECT * FROM recurring._runs_at(target.owner, target.name, '{waiting,retrying,ready,running}', '{false}') r
        WHERE r.run_id < newest.run_id AND r.scheduled_for <= newest.scheduled_for
    LOOP
        PERFORM FROM recurring._runs r
        WHERE r.run_id = older.run_id AND r.owner = older.owner AND r.token IS NULL FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM recurring._finish(older.owner, older.run_id, NULL, 'cancelled', NULL, why, at);
        ELSE
            PERFORM recurring._request_cancel(older, why);
        END IF;
    END LOOP;
END $$;

-- Unblocks a locked job, and promotes those of its runs that may start. The cost does not grow with their number.
CREATE FUNCTION recurring._promote_runs(target recurring._jobs, overlap text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The row is written even if it is not blocked. A transaction with an older snapshot that changes the job then gets
    -- a serialization failure, where it would have overlooked these runs.
    UPDATE recurring._jobs j SET blocked = false WHERE j.job_id = target.job_id AND j.owner = target.owner;
    IF overlap = 'allow' THEN
        PERFORM recurring._promote_all(target, at);
        RETURN;
    ELSIF overlap = 'replace' THEN
        PERFORM recurring._cancel_replaced(target, at);
    END IF;
    PERFORM recurring._promote_next(target, at);
END $$;
