-- Which of a job's runs may start. Runs become ready only under the job's lock: here, and in a tick.

-- Leaves an event for a run that is not due by this transaction's clock. The event that brought us here may be its
-- only one, from a transaction that read the clock later.
CREATE FUNCTION recurring._wake_when_due(run recurring._runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._wakeups (owner, job, run_id, wake_at) VALUES (run.owner, run.job, run.run_id, run.due_at);
END $$;

-- The columns that a run gets from a definition when it becomes ready. The tick uses this too.
CREATE FUNCTION recurring._when_ready(
    who name, of_definition bigint, run_origin text, attempts integer, run_for timestamptz
) RETURNS TABLE (
    queue text, lane text, priority integer, handler text, rerun_lost boolean, exclusive boolean, expires_at timestamptz
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.queue, d.lane, d.priority, d.handler, d.rerun_lost, d.name IS NOT NULL AND d.overlap <> 'allow',
           CASE WHEN d.missed = 'skip' AND run_origin = 'schedule' AND attempts = 0
                THEN run_for + (d.rule).shift + d.grace END
    FROM recurring._definitions d WHERE d.definition_id = of_definition AND d.owner = who OFFSET 0;
END;

-- Makes waiting runs ready: a job's with its present definition, or with NULL each with its own. A run that another
-- transaction has locked is passed over, and that transaction leaves a wake-up for it.
CREATE FUNCTION recurring._make_ready(who name, run_ids bigint[], present_id bigint, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH ready AS (
        UPDATE recurring._runs r
        SET stage = 'ready', ready_at = at, definition_id = coalesce(present_id, r.definition_id),
            (queue, lane, priority, handler, rerun_lost, exclusive, expires_at) = (
                SELECT * FROM recurring._when_ready(
                    who, coalesce(present_id, r.definition_id), r.origin, r.attempt, r.scheduled_for))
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

-- Takes a job's ready runs out of the claim index, for _promote_runs to decide anew.
CREATE FUNCTION recurring._demote_runs(who name, job_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r
    SET stage = recurring._waiting_stage(r.attempt), lane = NULL, exclusive = false, expires_at = NULL
    WHERE r.job = job_name AND r.owner = who AND r.stage = 'ready';
    INSERT INTO recurring._wakeups (owner, job) VALUES (who, job_name);
END $$;

-- When the run that holds a job's occurrences back was enqueued, or NULL if none does. That is a run that has started.
-- One that has not gives way to a newer occurrence, unless every occurrence must run. A backfill gives infinity.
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
    first recurring._runs;
BEGIN
    SELECT * INTO first FROM recurring._runs r
    WHERE r.job = target.name AND r.owner = target.owner AND r.stage = at_stage AND r.job_id = target.job_id
      AND (NOT target.paused OR r.origin = 'manual')
    ORDER BY r.is_backfill, r.due_at, r.run_id LIMIT 1;
    RETURN first;
END $$;

-- Lets the next run of a job with no overlap go: one that is retrying, else the earliest, with backfills last.
CREATE FUNCTION recurring._promote_next(target recurring._jobs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ahead record;
    first recurring._runs;
BEGIN
    SELECT r.run_id, r.is_backfill AND r.attempt = 0 AS yields INTO ahead
    FROM recurring._runs_at(target.owner, target.name, '{running,ready}') r LIMIT 1;
    IF NOT ahead.yields THEN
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

-- Brings one locked job up to date with its runs. The cost does not grow with the length of its line.
CREATE FUNCTION recurring._promote_runs(target recurring._jobs, overlap text, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due bigint[];
BEGIN
    -- Also if it is not held: a change with an older snapshot then fails, where it would have missed these runs.
    UPDATE recurring._jobs j SET blocked = false WHERE j.job_id = target.job_id AND j.owner = target.owner;
    IF overlap <> 'allow' THEN
        PERFORM recurring._promote_next(target, at);
        RETURN;
    END IF;
    due := ARRAY(
        SELECT r.run_id FROM recurring._runs_at(target.owner, target.name, '{waiting,retrying}', due_by => at) r
        WHERE r.job_id = target.job_id AND (NOT target.paused OR r.origin = 'manual'));
    IF cardinality(due) > 0 THEN
        PERFORM recurring._make_ready(target.owner, due, target.definition_id, at);
    END IF;
    PERFORM recurring._wake_when_due(first)
    FROM unnest('{waiting,retrying}'::text[]) at_stage, recurring._first_in_line(target, at_stage) first
    WHERE first.due_at > at;
END $$;
