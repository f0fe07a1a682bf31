-- What a worker says about an attempt that it holds.

CREATE FUNCTION recurring.heartbeat(agent text, tokens uuid[], lease interval DEFAULT '2 minutes') RETURNS SETOF uuid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    renewed_until CONSTANT timestamptz := at + recurring._duration('lease', lease, false);
BEGIN
    -- A cancelled attempt keeps its lease until its agent has stopped it.
    RETURN QUERY
    WITH renewed AS (
        UPDATE recurring._leases l SET expires_at = renewed_until
        WHERE l.token = ANY (tokens) AND l.owner = who
          AND (SELECT r.token = l.token AND r.agent = heartbeat.agent FROM recurring._runs r
               WHERE r.run_id = l.run_id AND r.owner = who)
        RETURNING l.token, l.run_id
    )
    SELECT unnest(tokens)
    EXCEPT
    SELECT r.token FROM renewed r WHERE NOT recurring._cancel_requested(who, r.run_id);
END $$;
COMMENT ON FUNCTION recurring.heartbeat IS
    'Extends the leases of an agent''s attempts. '
    'Returns the tokens whose work must stop: cancelled, or no longer held.';

-- "began" replaces the time of the claim, which may have come ahead of the work.
CREATE FUNCTION recurring._complete(claimed_run bigint, claimed_token uuid, output text, began timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF claimed_token IS NULL OR NOT recurring._finish(current_user, claimed_run, claimed_token, 'succeeded',
        CASE WHEN octet_length(output) > 65536 THEN recurring._tail(output) ELSE output END, NULL,
        recurring._enter(current_user), began)
    THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
END $$;

CREATE FUNCTION recurring.complete(run_id bigint, token uuid, output text DEFAULT NULL) RETURNS void
LANGUAGE sql
RETURN recurring._complete(run_id, token, output, NULL);
COMMENT ON FUNCTION recurring.complete IS
    'Records an attempt''s success in the caller''s transaction, at any isolation level. A stale token raises 55000.';

CREATE FUNCTION recurring.fail(
    run_id bigint, token uuid, error text, output text DEFAULT NULL, error_code text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM recurring._end_attempt(recurring._lock_attempt(run_id, token),
        CASE WHEN error_code IN ('40001', '40P01') THEN 'conflict' ELSE 'error' END, error, output, at);
END $$;
COMMENT ON FUNCTION recurring.fail IS
    'Records an attempt''s failure; the run is retried or fails. error_code is the SQLSTATE, if there is one: a '
    'transactional job''s serialization failures and deadlocks are retried outside max_attempts. '
    'A stale token raises 55000.';

CREATE FUNCTION recurring.release(run_id bigint, token uuid, started boolean DEFAULT true, output text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
    run recurring._runs := recurring._lock_attempt(run_id, token);
BEGIN
    IF started IS NOT FALSE OR NOT pg_try_advisory_xact_lock(recurring._attempt_key(token)) THEN
        -- After a broken connection the agent cannot know whether its statement is still at work.
        IF cardinality(recurring._end_backends(ARRAY[run])) > 0 THEN
            RETURN;  -- recovery has the run when its lease ends
        END IF;
        PERFORM recurring._end_attempt(run, 'lost', format('handed back by agent %s', run.agent), output, at);
        RETURN;
    END IF;
    run.attempt := run.attempt - 1;
    SELECT a.started_at, a.agent INTO run.started_at, run.agent FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._requeue(run, at);
END $$;
COMMENT ON FUNCTION recurring.release IS
    'Hands an attempt back. It counts as lost, and rerun_lost decides; with started => false it is as if never '
    'claimed. A stale token raises 55000.';

CREATE FUNCTION recurring.add_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._enter(current_user);
    UPDATE recurring._history h
        SET output = recurring._tail(concat_ws(E'\n', rtrim(add_output.output, E'\n'), h.output))
    WHERE h.run_id = add_output.run_id AND h.owner = current_user AND h.token = add_output.token;
END $$;
COMMENT ON FUNCTION recurring.add_output IS
    'Puts text in front of a completed attempt''s output. It is for notices, which only the caller of execute sees.';
