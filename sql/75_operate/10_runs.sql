-- Runs that no tick makes, and cancelling.

CREATE FUNCTION recurring.run_now(name text, args jsonb DEFAULT NULL, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
BEGIN
    PERFORM recurring._check_args(args);
    RETURN recurring._add_run(recurring._lock_against_removal(owner, name, 'name'), 'manual', at, at, args);
END $$;
COMMENT ON FUNCTION recurring.run_now IS
    'Enqueues one extra run of a job, also of a paused one, and returns its id. args replaces the job''s for this run.';

CREATE FUNCTION recurring.enqueue(
    sql text DEFAULT NULL,
    handler text DEFAULT NULL,
    args jsonb DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    key text DEFAULT NULL,
    queue text DEFAULT 'default',
    priority integer DEFAULT 100,
    max_attempts integer DEFAULT 1,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rerun_lost boolean DEFAULT true,
    transactional boolean DEFAULT NULL,
    owner name DEFAULT current_user
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    d recurring._definitions;
BEGIN
    PERFORM recurring._check_instant('run_at', coalesce(run_at, at));
    IF key IS NOT NULL THEN
        PERFORM recurring._check_name('key', key);
    END IF;
    d.owner := owner;
    d.key := key;
    d.sql := sql;
    d.handler := handler;
    d.args := args;
    d.queue := queue;
    d.priority := priority;
    d.max_attempts := max_attempts;
    d.retry_delay := retry_delay;
    d.timeout := timeout;
    d.rerun_lost := rerun_lost;
    d.transactional := transactional;
    RETURN recurring._add_standalone_run(recurring._prepare_action(d), 'enqueue', coalesce(run_at, at), NULL, at);
END $$;
COMMENT ON FUNCTION recurring.enqueue IS
    'Enqueues a run that has no job, in the caller''s transaction, and returns its id. '
    'If a run with this key is on record, returns that one instead.';

-- Whose run this is, as far as the caller can see.
CREATE FUNCTION recurring._owner_of_run(wanted bigint) RETURNS name
LANGUAGE plpgsql STABLE AS $$
DECLARE
    who name;
BEGIN
    SELECT r.owner INTO who
    FROM (SELECT r.owner FROM recurring._runs r WHERE r.run_id = wanted
          UNION ALL
          SELECT h.owner FROM recurring._history h WHERE h.run_id = wanted) r
    ORDER BY r.owner <> current_user LIMIT 1;
    RETURN who;
END $$;

CREATE FUNCTION recurring.cancel(run_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := coalesce(recurring._owner_of_run(wanted), current_user);
    at CONSTANT timestamptz := recurring._enter(who);
    run recurring._runs;
BEGIN
    -- The job's lock keeps ticks from waiting for this transaction. A running job may hold that lock itself.
    PERFORM FROM recurring._jobs j
    WHERE j.owner = who AND j.job_id = (
        SELECT r.job_id FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who AND r.token IS NULL)
    FOR NO KEY UPDATE;
    SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who FOR UPDATE;
    IF NOT FOUND THEN
        UPDATE recurring._history h SET unresolved = false
        WHERE h.run_id = wanted AND h.owner = who AND h.unresolved IS NOT FALSE AND h.state = 'failed';
        RETURN FOUND;
    ELSIF run.token IS NULL THEN
        PERFORM recurring._finish(who, wanted, NULL, 'cancelled', NULL, NULL, at);
    ELSE
        INSERT INTO recurring._cancel_requests (run_id, owner) VALUES (wanted, who) ON CONFLICT DO NOTHING;
    END IF;
    PERFORM recurring._wake_agents();
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.cancel IS
    'Cancels a waiting run, asks its agent to stop a running one, or dismisses a job''s failed one from health. '
    'Returns false if there was nothing to do.';

CREATE FUNCTION recurring.retry(run_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := recurring._owner_of_run(wanted);
    at CONSTANT timestamptz := recurring._enter(coalesce(who, current_user));
    ended recurring._history;
    d recurring._definitions;
    added bigint;
BEGIN
    IF who IS NULL THEN
        PERFORM recurring._refuse('run_id', wanted::text, 'there is no such run', 'recurring.runs lists them.',
            '42704');
    END IF;
    SELECT * INTO ended FROM recurring._history h WHERE h.run_id = wanted AND h.owner = who FOR NO KEY UPDATE;
    IF NOT FOUND OR ended.state = 'succeeded' THEN
        PERFORM recurring._refuse('run_id', wanted::text,
            CASE WHEN FOUND THEN 'the run succeeded' ELSE 'the run has not finished' END,
            'Only a failed or cancelled run can be retried. To hurry a retrying run, cancel it first.', '55000');
    ELSIF ended.retried_as IS NOT NULL THEN
        RETURN ended.retried_as;
    END IF;

    IF ended.job IS NULL THEN
        SELECT * INTO d FROM recurring._definitions o WHERE o.definition_id = ended.definition_id AND o.owner = who;
        d.key := NULL;
        added := recurring._add_standalone_run(d, 'retry', ended.scheduled_for, wanted, at);
    ELSE
        -- A backfill may have taken its place already.
        added := coalesce(
            CASE WHEN NOT ended.unresolved AND ended.origin NOT IN ('manual', 'on_failure') AND NOT ended.no_followups
                 THEN recurring._run_for(who, ended.job, ended.scheduled_for, ended.finished_at) END,
            recurring._add_run(recurring._lock_against_removal(who, ended.job, 'job'), 'retry', ended.scheduled_for, at, ended.args,
                               without_followups => ended.no_followups, retried => wanted));
    END IF;
    UPDATE recurring._history h SET retried_as = added, unresolved = false WHERE h.run_id = wanted AND h.owner = who;
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.retry IS
    'Enqueues a new run for a failed or cancelled one, with the same scheduled_for, and returns its id. '
    'A second call returns the same run.';
