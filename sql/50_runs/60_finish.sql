-- Finishing: a run leaves _runs for _history.

-- Moves the run that holds a token to the history, or with no token one that is not running. Returns whether there was
-- one. It updates no row and inserts into no index that a job's own transaction reads, so serializable jobs do not
-- abort each other here.
CREATE FUNCTION recurring._finish(
    who name, ended_run bigint, claimed_token uuid, end_state text, end_output text, end_error text, at timestamptz,
    began timestamptz DEFAULT NULL, end_result jsonb DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run recurring._runs;
    followed boolean;
BEGIN
    IF claimed_token IS NULL THEN
        DELETE FROM recurring._runs r WHERE r.run_id = ended_run AND r.owner = who AND r.token IS NULL
        RETURNING * INTO run;
    ELSE
        DELETE FROM recurring._runs r WHERE r.running_id = ended_run AND r.owner = who AND r.token = claimed_token
        RETURNING * INTO run;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO recurring._history (
        run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of, attempt,
        is_backfill, no_followups, unresolved, token, owner, job, origin, state, enqueued_by, agent, args, output,
        error, result, handler_transactional, failed_handler)
    VALUES (run.run_id, run.job_id, run.definition_id, run.scheduled_for, run.enqueued_at,
            coalesce(began, run.started_at), at, run.tick_id, run.retry_of, run.attempt, run.is_backfill,
            run.no_followups, end_state = 'failed', claimed_token, who, run.job, run.origin, end_state,
            run.enqueued_by, run.agent, run.args, end_output, end_error, end_result, run.handler_transactional,
            CASE WHEN end_state = 'failed' AND run.job IS NULL THEN run.handler END);
    IF end_state = 'cancelled' AND run.job IS NULL THEN
        PERFORM recurring._free_key(run);
    END IF;
    IF claimed_token IS NULL THEN
        PERFORM recurring._drop_timer(run);
        IF run.job IS NULL THEN
            RETURN true;
        END IF;
    END IF;
    INSERT INTO recurring._wakeups (owner, job, token) VALUES (who, run.job, claimed_token)
    RETURNING (SELECT true FROM recurring._followers(who, run.job) LIMIT 1) INTO followed;
    IF followed AND end_state = 'succeeded' AND NOT run.no_followups THEN
        PERFORM recurring._start_followers(who, run.job, run.scheduled_for, run.is_backfill, at);
    END IF;
    RETURN true;
END $$;

-- "began" replaces the time of the claim, which may have come ahead of the work.
CREATE FUNCTION recurring._complete(
    claimed_run bigint, claimed_token uuid, output text, began timestamptz, result jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(result::text) > 1048576 THEN
        PERFORM recurring._refuse('result', result::text, 'it is longer than 1 MiB',
            'Keep the data in a table, and return its key.');
    ELSIF claimed_token IS NULL OR NOT recurring._finish(current_user, claimed_run, claimed_token, 'succeeded',
        CASE WHEN octet_length(output) > 65536 THEN recurring._tail(output) ELSE output END, NULL,
        recurring._time_for(current_user), began, result)
    THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
END $$;
