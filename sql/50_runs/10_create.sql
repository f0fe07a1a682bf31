-- New runs, other than those of a tick.

-- Adds a waiting run to a job, without locking the job: _process_wakeups decides when it may start.
CREATE FUNCTION recurring._add_run(
    target recurring._jobs, run_origin text, run_for timestamptz, at timestamptz, run_args jsonb DEFAULT NULL,
    backfilled boolean DEFAULT false, without_followups boolean DEFAULT false, retried bigint DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO recurring._runs AS r (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, args, is_backfill, no_followups,
        retry_of)
    VALUES (target.owner, target.job_id, target.name, target.definition_id, run_origin, run_for, least(run_for, at), at,
            current_user, run_args, backfilled, without_followups, retried)
    RETURNING r.run_id INTO added;
    INSERT INTO recurring._wakeups (owner, job, run_id) VALUES (target.owner, target.name, added);
    PERFORM recurring._wake_agents();
    RETURN added;
END $$;

-- Stores a run that has no job, with its own prepared definition. Returns its id, or that of the run with its key.
CREATE FUNCTION recurring._add_standalone_run(
    prepared recurring._definitions, run_origin text, run_for timestamptz, retried bigint, at timestamptz
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
    existing bigint;
BEGIN
    d.definition_id := nextval('recurring._change_ids');
    d.run_id := nextval('recurring._run_ids');
    d.in_force := false;
    d.changed_at := at;
    d.changed_by := current_user;
    LOOP
        INSERT INTO recurring._definitions VALUES (d.*) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT k.run_id INTO existing FROM recurring._definitions k WHERE k.key = d.key AND k.owner = d.owner;
        IF FOUND THEN
            RETURN existing;
        END IF;
        d.definition_id := nextval('recurring._change_ids');
    END LOOP;

    INSERT INTO recurring._runs (
        run_id, owner, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, retry_of)
    VALUES (d.run_id, d.owner, d.definition_id, run_origin, run_for,
            CASE WHEN retried IS NULL THEN run_for ELSE at END, at, current_user, retried);
    IF run_for <= at OR retried IS NOT NULL THEN
        PERFORM recurring._make_ready(d.owner, ARRAY[d.run_id], d.definition_id, at);
    ELSE
        INSERT INTO recurring._wakeups (owner, run_id, wake_at) VALUES (d.owner, d.run_id, run_for);
        PERFORM recurring._wake_agents(run_for, at);
    END IF;
    RETURN d.run_id;
END $$;

-- Adds a locked job's runs for past instants, oldest first.
CREATE FUNCTION recurring._add_backfill_runs(target recurring._jobs, instants timestamptz[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._runs (
        owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, is_backfill)
    SELECT target.owner, target.job_id, target.name, target.definition_id, 'backfill', instant, instant, at,
           current_user, true
    FROM (SELECT unnest(instants) AS instant ORDER BY 1) o;
    INSERT INTO recurring._wakeups (owner, job) VALUES (target.owner, target.name);
    PERFORM recurring._wake_agents();
END $$;

-- Brings back those of these runs that were cancelled while they waited. The caller leaves a wake-up for their job.
CREATE FUNCTION recurring._revive_runs(who name, run_ids bigint[], at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH revived AS (
        DELETE FROM recurring._history h
        WHERE h.run_id = ANY (run_ids) AND h.owner = who AND h.state = 'cancelled' AND h.token IS NULL
        RETURNING h.*
    )
    INSERT INTO recurring._runs (
        run_id, owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
        retry_of, started_at, agent, attempt, is_backfill, no_followups, args, stage, failures)
    SELECT h.run_id, who, h.job_id, h.job, h.definition_id, h.origin, h.scheduled_for, least(h.scheduled_for, at),
           h.enqueued_at, h.enqueued_by, h.tick_id, h.retry_of, h.started_at, h.agent, h.attempt, h.is_backfill,
           h.no_followups, h.args, recurring._waiting_stage(h.attempt),
           (SELECT count(*) FROM recurring._attempts a
            WHERE a.run_id = h.run_id AND a.owner = who AND a.outcome <> 'lost')
    FROM revived h;
END $$;
