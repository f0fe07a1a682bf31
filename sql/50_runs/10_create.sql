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

-- Makes a run that has no job ready, or sets its timer. One that stands behind another is left to its wake-up.
CREATE FUNCTION recurring._place_standalone_run(run recurring._runs, at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF run.behind_run IS NOT NULL THEN
        INSERT INTO recurring._wakeups (owner, run_id) VALUES (run.owner, run.run_id);
        PERFORM recurring._wake_agents();
    ELSIF run.due_at <= at THEN
        PERFORM recurring._make_ready(run.owner, ARRAY[run.run_id], NULL, at);
    ELSE
        PERFORM recurring._wake_when_due(run), recurring._wake_agents(run.due_at, at);
    END IF;
END $$;

-- Stores a run that has no job, with its own prepared definition. It waits for the run "behind", if that is unfinished.
CREATE FUNCTION recurring._add_standalone_run(
    prepared recurring._definitions, new_id bigint, run_for timestamptz, retried bigint, at timestamptz,
    behind bigint DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    IF behind IS NOT NULL THEN
        SELECT r.run_id, r.token INTO run.behind_run, run.behind_token FROM recurring._runs r
        WHERE r.run_id = behind AND r.owner = prepared.owner;
    END IF;
    INSERT INTO recurring._runs (
        run_id, owner, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, retry_of, behind_run,
        behind_token)
    VALUES (new_id, prepared.owner, recurring._store_action(prepared, at),
            CASE WHEN retried IS NULL THEN 'enqueue' ELSE 'retry' END, run_for,
            CASE WHEN retried IS NULL THEN run_for ELSE at END, at, current_user, retried, run.behind_run,
            run.behind_token)
    RETURNING * INTO run;
    PERFORM recurring._place_standalone_run(run, at);
    RETURN new_id;
END $$;

-- Ties a run that this transaction has added or replaced to the caller's trace.
CREATE FUNCTION recurring._set_traceparent(who name, of_run bigint, trace text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE recurring._runs r SET traceparent = trace WHERE r.run_id = of_run AND r.owner = who;
END $$;

-- Stores the definition of a run that has no job, and returns its id.
CREATE FUNCTION recurring._store_action(prepared recurring._definitions, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions := prepared;
BEGIN
    d.definition_id := nextval('recurring._change_ids');
    d.in_force := false;
    d.changed_at := at;
    d.changed_by := current_user;
    INSERT INTO recurring._definitions VALUES (d.*);
    RETURN d.definition_id;
END $$;

-- Gives a run that has no job another time and action, unless it is running or has finished. Returns whether it did.
CREATE FUNCTION recurring._replace_standalone_run(
    prepared recurring._definitions, replaced bigint, run_for timestamptz, at timestamptz
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs := recurring._lock_waiting_run(prepared.owner, replaced);
    stored bigint;
BEGIN
    IF run.run_id IS NULL THEN
        RETURN false;
    END IF;
    PERFORM recurring._drop_timer(run);
    DELETE FROM recurring._definitions d WHERE d.definition_id = run.definition_id AND d.owner = run.owner;
    stored := recurring._store_action(prepared, at);
    UPDATE recurring._runs r
    SET definition_id = stored, scheduled_for = run_for, due_at = run_for, lane = NULL, expires_at = NULL,
        stage = recurring._waiting_stage(r.attempt),
        failures = 0, losses = 0, conflicts = 0, crashes = 0, parked = false, has_turn = false
    WHERE r.run_id = replaced AND r.owner = run.owner
    RETURNING * INTO run;
    PERFORM recurring._place_standalone_run(run, at);
    RETURN true;
END $$;

-- Adds a new run for a locked run that failed or was cancelled, and returns its id.
CREATE FUNCTION recurring._add_retry(ended recurring._history, at timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    d recurring._definitions;
    added bigint;
BEGIN
    IF ended.job IS NULL THEN
        SELECT * INTO d FROM recurring._definitions o
        WHERE o.definition_id = ended.definition_id AND o.owner = ended.owner;
        added := nextval('recurring._run_ids');
        -- The key goes over to the retry, unless another run has taken it.
        DELETE FROM recurring._keys k WHERE k.key = d.key AND k.owner = d.owner AND k.run_id = ended.run_id;
        IF (CASE WHEN d.key IS NOT NULL THEN (recurring._take_key(d, added, at)).run_id END) IS NOT NULL THEN
            d.key := NULL;
        END IF;
        PERFORM recurring._add_standalone_run(d, added, ended.scheduled_for, ended.run_id, at);
    ELSE
        -- A backfill may have taken its place already.
        added := coalesce(
            CASE WHEN NOT ended.unresolved AND ended.origin <> 'manual' AND NOT ended.no_followups
                 THEN recurring._run_for(ended.owner, ended.job, ended.scheduled_for, ended.finished_at) END,
            recurring._add_run(recurring._lock_against_removal(ended.owner, ended.job, 'job'), 'retry',
                               ended.scheduled_for, at, ended.args, without_followups => ended.no_followups,
                               retried => ended.run_id));
    END IF;
    UPDATE recurring._history h SET retried_as = added, unresolved = false
    WHERE h.run_id = ended.run_id AND h.owner = ended.owner;
    RETURN added;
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
          AND NOT recurring._cancel_requested(who, h.run_id)
        RETURNING h.*
    )
    INSERT INTO recurring._runs (
        run_id, owner, job_id, job, definition_id, origin, scheduled_for, due_at, enqueued_at, enqueued_by, tick_id,
        retry_of, started_at, agent, attempt, is_backfill, no_followups, args, stage, failures)
    SELECT h.run_id, who, h.job_id, h.job, h.definition_id, h.origin, h.scheduled_for, least(h.scheduled_for, at),
           h.enqueued_at, h.enqueued_by, h.tick_id, h.retry_of, h.started_at, h.agent, h.attempt, h.is_backfill,
           h.no_followups, h.args, recurring._waiting_stage(h.attempt),
           (SELECT count(*) FROM recurring._attempts a
            WHERE a.run_id = h.run_id AND a.owner = who AND a.outcome NOT IN ('lost', 'postponed'))
    FROM revived h;
END $$;
