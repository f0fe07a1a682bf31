-- Starting, cancelling and retrying runs by hand.

CREATE FUNCTION recurring.run_now(name text, args jsonb DEFAULT NULL, owner name DEFAULT current_user) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(owner);
    job recurring._jobs;
    added bigint;
BEGIN
    PERFORM recurring._check_args(args);
    job := recurring._lock_against_removal(owner, name, 'name');
    added := recurring._add_run(job, 'manual', at, at, args);
    PERFORM recurring._record_change(job, 'run_now', at, NULL, jsonb_build_object('run_id', added));
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.run_now IS
    'Enqueues one extra run of a job, also of a paused one, and returns its id. args replaces the job''s for this run.';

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

CREATE FUNCTION recurring._record_about_run(ended recurring._history, what text, facts jsonb, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recurring._changes (owner, job_id, job, action, changed_at, new_value)
    VALUES (ended.owner, ended.job_id, ended.job, what, at, jsonb_build_object('run_id', ended.run_id) || facts);
END $$;

-- Cancels an unfinished run. Returns whether there was one.
CREATE FUNCTION recurring._cancel(who name, wanted bigint, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs := recurring._lock_waiting_run(who, wanted);
BEGIN
    IF run.run_id IS NOT NULL THEN
        PERFORM recurring._finish(who, wanted, NULL, 'cancelled', NULL, NULL, at), recurring._wake_agents();
    ELSE
        SELECT * INTO run FROM recurring._runs r WHERE r.run_id = wanted AND r.owner = who;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        PERFORM recurring._request_cancel(run, NULL);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION recurring.cancel(run_id bigint, dismiss boolean DEFAULT true) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := coalesce(recurring._owner_of_run(wanted), current_user);
    at CONSTANT timestamptz := recurring._enter(who);
    ended recurring._history;
BEGIN
    IF recurring._cancel(who, wanted, at) THEN
        RETURN true;
    END IF;
    UPDATE recurring._history h SET unresolved = false, dismissed = true
    WHERE dismiss AND h.run_id = wanted AND h.owner = who AND h.unresolved IS NOT FALSE RETURNING * INTO ended;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM recurring._record_about_run(ended, 'dismissed', '{}', at);
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.cancel IS
    'Cancels a waiting run, asks its agent to stop a running one, or dismisses a failed one from health unless '
    'dismiss is false. Returns false if there was nothing to do.';

CREATE FUNCTION recurring.retry(run_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted CONSTANT bigint := run_id;
    who CONSTANT name := recurring._owner_of_run(wanted);
    at CONSTANT timestamptz := recurring._enter(coalesce(who, current_user));
    ended recurring._history;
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
    added := recurring._add_retry(ended, at);
    PERFORM recurring._record_about_run(ended, 'retried', jsonb_build_object('retried_as', added), at);
    RETURN added;
END $$;
COMMENT ON FUNCTION recurring.retry IS
    'Enqueues a new run for a failed or cancelled one, with the same scheduled_for, and returns its id. '
    'A second call returns the same run.';
