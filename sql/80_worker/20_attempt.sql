-- What a worker says about an attempt that it holds.

CREATE FUNCTION recurring.begin_attempt(run_id bigint, token uuid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
BEGIN
    IF (SELECT s.may_begin FROM recurring._sql_to_run(current_user, run_id, token) s) IS NOT TRUE THEN
        RETURN false;
    END IF;
    PERFORM recurring._restart_clock(current_user, run_id, at);
    RETURN true;
END $$;
COMMENT ON FUNCTION recurring.begin_attempt IS
    'For an attempt that has had to wait since its claim: whether it may still begin. If so its time starts now; '
    'if not, release it with started => false.';

CREATE FUNCTION recurring.heartbeat(
    agent text, tokens uuid[], lease interval DEFAULT '2 minutes', run_ids bigint[] DEFAULT NULL
) RETURNS SETOF uuid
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
    SELECT r.token FROM renewed r WHERE NOT recurring._cancel_requested(who, r.run_id)
    EXCEPT
    -- A handler that has completed its own run may still be tidying up.
    SELECT h.token FROM recurring._history h WHERE h.run_id = ANY (run_ids) AND h.owner = who AND h.state = 'succeeded';
END $$;
COMMENT ON FUNCTION recurring.heartbeat IS
    'Extends the leases of an agent''s attempts. '
    'Returns the tokens whose work must stop: cancelled, or no longer held. '
    'Given their run_ids too, it leaves out the attempts that have succeeded.';

CREATE FUNCTION recurring.complete(run_id bigint, token uuid, output text DEFAULT NULL, result jsonb DEFAULT NULL)
RETURNS void
LANGUAGE sql
RETURN recurring._complete(run_id, token, output, NULL, result);
COMMENT ON FUNCTION recurring.complete IS
    'Records an attempt''s success in the caller''s transaction, at any isolation level. A stale token raises 55000.';

-- For a run that is locked although its handler has ended. A connection that broke between complete and its commit holds
-- the run until the server notices, which can take hours.
CREATE FUNCTION recurring._end_handlers_transactions(claimed_run bigint, claimed_token uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token AND r.handler <> '';
    IF FOUND THEN
        -- Without the token, backends are found by name alone. That spares a tick that is recovering the run.
        run.token := NULL;
        PERFORM recurring._end_backends(ARRAY[run], keep_idle => true);
    END IF;
END $$;

CREATE FUNCTION recurring._lock_attempt(claimed_run bigint, claimed_token uuid) RETURNS recurring._runs
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
BEGIN
    SELECT * INTO run FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        PERFORM recurring._end_handlers_transactions(claimed_run, claimed_token);
        SELECT * INTO run FROM recurring._runs r
        WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    END IF;
    IF NOT FOUND THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
    RETURN run;
END $$;

-- _end_attempt, for the worker that holds the attempt.
CREATE FUNCTION recurring._end_own_attempt(
    claimed_run bigint, claimed_token uuid, cause text, error text, output text, delay interval
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
    run CONSTANT recurring._runs := recurring._lock_attempt(claimed_run, claimed_token);
BEGIN
    -- A handler's statement outlives the process that sent it, and must not go on beside the next attempt.
    IF run.handler <> '' THEN
        IF cardinality(recurring._end_backends(ARRAY[run], keep_idle => true)) > 0 THEN
            RAISE lock_not_available USING MESSAGE = format('a backend still works for run %s', claimed_run),
                HINT = 'It has been told to end. Call again in a moment.';
        END IF;
    END IF;
    PERFORM recurring._end_attempt(run, cause, error, output, at, delay);
END $$;

CREATE FUNCTION recurring.fail(
    run_id bigint, token uuid, error text, output text DEFAULT NULL, error_code text DEFAULT NULL,
    retry_after interval DEFAULT NULL, final boolean DEFAULT false, retry boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._end_own_attempt(run_id, token,
        CASE WHEN final THEN 'final' WHEN error_code IN ('40001', '40P01') THEN 'conflict'
             WHEN retry OR retry_after IS NOT NULL THEN 'retry' ELSE 'error' END,
        error, output, CASE WHEN retry_after IS NOT NULL THEN recurring._duration('retry_after', retry_after, true) END);
END $$;
COMMENT ON FUNCTION recurring.fail IS
    'Records an attempt''s failure; the run is retried or fails. error_code is the SQLSTATE, if there is one: a '
    'transactional job''s serialization failures and deadlocks are retried outside max_attempts. '
    'retry_after replaces the retry delay, and final rules out another attempt. With retry or retry_after, the error '
    'says so if no attempt is left. A stale token raises 55000.';

CREATE FUNCTION recurring.postpone(run_id bigint, token uuid, retry_after interval, output text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._end_own_attempt(
        run_id, token, 'postponed', NULL, output, recurring._duration('retry_after', retry_after, true));
END $$;
COMMENT ON FUNCTION recurring.postpone IS
    'Ends an attempt, and has the run start again after a while. It does not count towards max_attempts. '
    'A stale token raises 55000.';

-- Makes it as if a locked run's attempt had never been claimed. Returns false if its SQL has begun after all.
CREATE FUNCTION recurring._unclaim(run recurring._runs, at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(recurring._attempt_key(run.token)) THEN
        RETURN false;
    END IF;
    run.attempt := run.attempt - 1;
    SELECT a.started_at, a.agent INTO run.started_at, run.agent FROM recurring._attempts a
    WHERE a.run_id = run.run_id AND a.owner = run.owner AND a.attempt = run.attempt;
    PERFORM recurring._requeue(run, at);
    RETURN true;
END $$;

CREATE FUNCTION recurring.release(
    run_id bigint, token uuid, started boolean DEFAULT true, output text DEFAULT NULL, error text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
    run CONSTANT recurring._runs := recurring._lock_attempt(run_id, token);
BEGIN
    IF NOT started THEN
        IF NOT recurring._unclaim(run, at) THEN
            PERFORM recurring._refuse('started', 'false', format('the SQL of run %s has begun', run_id),
                'Let it finish, or hand it back as started.', '55000');
        END IF;
    -- After a broken connection the agent cannot know whether its statement is still at work. If that cannot be ended,
    -- recovery has the run when its lease ends.
    ELSIF cardinality(recurring._end_backends(ARRAY[run])) = 0 THEN
        PERFORM recurring._end_attempt(
            run, 'lost', concat_ws(': ', format('handed back by agent %s', run.agent), error), output, at);
    END IF;
END $$;
COMMENT ON FUNCTION recurring.release IS
    'Hands an attempt back. It counts as lost, and rerun_lost decides; with started => false it is as if never '
    'claimed. A stale token raises 55000.';

CREATE FUNCTION recurring.release_others(agent text, tokens uuid[]) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._time_for(current_user);
BEGIN
    RETURN (SELECT count(*) FILTER (WHERE recurring._unclaim(r.run, at))
            FROM (SELECT r AS run FROM recurring._runs r
                  WHERE r.running_id IS NOT NULL AND r.owner IS NOT DISTINCT FROM current_user
                    AND r.agent = release_others.agent AND r.token <> ALL (tokens)
                  FOR UPDATE SKIP LOCKED) r);
END $$;
COMMENT ON FUNCTION recurring.release_others IS
    'Hands back, as if never claimed, all of an agent''s attempts but those of these tokens, and returns how many. '
    'It is for a worker that did not get the answer to a claim.';

CREATE FUNCTION recurring.set_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._time_for(current_user);
    UPDATE recurring._leases l SET output = recurring._tail(set_output.output)
    WHERE l.token = set_output.token AND l.owner = current_user AND l.run_id = set_output.run_id;
END $$;
COMMENT ON FUNCTION recurring.set_output IS
    'Stores all that a running attempt has printed so far. runs shows it, and it is kept if the attempt is lost.';

CREATE FUNCTION recurring.add_output(run_id bigint, token uuid, output text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM recurring._time_for(current_user);
    UPDATE recurring._history h
    SET output = recurring._tail(coalesce(rtrim(add_output.output, E'\n') || E'\n' || h.output, add_output.output,
                                          h.output))
    WHERE h.run_id = add_output.run_id AND h.owner = current_user AND h.token = add_output.token;
END $$;
COMMENT ON FUNCTION recurring.add_output IS
    'Puts text in front of a completed attempt''s output. It is for notices, which only the caller of execute sees.';
