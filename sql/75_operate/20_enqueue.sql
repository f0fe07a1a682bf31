-- Runs that have no job.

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
    rerun_lost boolean DEFAULT NULL,
    transactional boolean DEFAULT NULL,
    owner name DEFAULT current_user,
    on_conflict text DEFAULT 'keep',
    start_within interval DEFAULT NULL,
    traceparent text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    run_for CONSTANT timestamptz := coalesce(run_at, at);
    new_id CONSTANT bigint := nextval('recurring._run_ids');
    d recurring._definitions;
    enqueued bigint;
BEGIN
    PERFORM recurring._check_instant('run_at', run_for);
    PERFORM recurring._check_name('key', key) WHERE key IS NOT NULL;
    IF (on_conflict IN ('keep', 'replace')) IS NOT TRUE THEN
        PERFORM recurring._refuse('on_conflict', on_conflict, 'there is no such choice',
            'Use ''keep'' or ''replace''.');
    ELSIF on_conflict = 'replace' AND key IS NULL THEN
        PERFORM recurring._refuse('on_conflict', on_conflict, 'there is no key', 'Give the key of the run to replace.');
    ELSIF octet_length(traceparent) > 512 THEN
        PERFORM recurring._refuse('traceparent', traceparent, 'it is longer than 512 bytes',
            'Give the header of that name, as W3C Trace Context defines it.');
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
    d.start_within := start_within;
    d := recurring._prepare_action(d);

    enqueued := CASE WHEN key IS NULL THEN recurring._add_standalone_run(d, new_id, run_for, NULL, at)
                     WHEN on_conflict = 'keep' THEN recurring._keep_by_key(d, new_id, run_for, at)
                     ELSE recurring._replace_by_key(d, new_id, run_for, at) END;
    IF traceparent IS NOT NULL AND (enqueued = new_id OR on_conflict = 'replace') THEN
        PERFORM recurring._set_traceparent(owner, enqueued, traceparent);
    END IF;
    RETURN enqueued;
END $$;
COMMENT ON FUNCTION recurring.enqueue IS
    'Enqueues a run that has no job, in the caller''s transaction, and returns its id. '
    'If a run has this key, it returns that one. on_conflict => ''replace'' instead leaves one run to come with the '
    'new values: the one that waits, or else a new one.';

CREATE FUNCTION recurring.find_run(key text, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT k.run_id FROM recurring._keys k WHERE k.key = find_run.key AND k.owner = find_run.owner);
END $$;
COMMENT ON FUNCTION recurring.find_run IS 'The id of the run that has this key, or NULL if the key is free.';

CREATE FUNCTION recurring.cancel_key(key text, owner name DEFAULT current_user) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    holder CONSTANT bigint := recurring.find_run(key, owner);
    ahead CONSTANT bigint := (
        SELECT r.behind_run FROM recurring._runs r WHERE r.run_id = holder AND r.owner = cancel_key.owner);
    cancelled CONSTANT boolean := recurring._cancel(owner, holder, at);
BEGIN
    PERFORM recurring._cancel(owner, ahead, at) WHERE ahead IS NOT NULL;
    RETURN cancelled;
END $$;
COMMENT ON FUNCTION recurring.cancel_key IS
    'Cancels the run that has this key, and the one that it waits for, and frees the key. '
    'Returns false if there is none, or it has finished.';
