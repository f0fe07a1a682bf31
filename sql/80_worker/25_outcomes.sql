-- Many reports on attempts in one call. None of them can fail another, or keep the caller waiting for long.

CREATE FUNCTION recurring._is_running(claimed_run bigint, claimed_token uuid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM recurring._runs r
               WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token);

-- The history row of an attempt, if that attempt has succeeded.
CREATE FUNCTION recurring._success(ended_run bigint, claimed_token uuid) RETURNS SETOF recurring._history
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM recurring._history h
    WHERE h.run_id = ended_run AND h.owner = current_user AND h.token = claimed_token AND h.state = 'succeeded';
END;

CREATE FUNCTION recurring.record_outcomes(outcomes jsonb)
RETURNS TABLE (token uuid, status text, error_code text, message text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '5ms' AS $$
DECLARE
    stop_at timestamptz;
    o record;
BEGIN
    IF jsonb_path_query_array(outcomes, '$[*] ? (@.call == "complete")') = outcomes THEN
        IF recurring._complete_all(outcomes) THEN
            RETURN;
        END IF;
    END IF;
    FOR o IN
        SELECT * FROM jsonb_to_recordset(outcomes) AS (
            call text, run_id bigint, token uuid, output text, result text, error text, error_code text,
            retry_after interval, final boolean, retry boolean, started boolean)
    LOOP
        IF clock_timestamp() > stop_at THEN
            RETURN QUERY VALUES (o.token, 'postponed', NULL::text, NULL::text);
            CONTINUE;
        END IF;
        stop_at := coalesce(stop_at, clock_timestamp() + interval '50 milliseconds');
        BEGIN
            -- A failover can lose the cancel that the work was stopped for. That is no failure of the job's.
            IF o.call = 'stopped' THEN
                o.call := CASE WHEN recurring._cancel_requested(current_user, o.run_id) THEN 'fail' ELSE 'release' END;
                o.started := true;
            END IF;
            CASE o.call
            WHEN 'complete' THEN
                PERFORM recurring.complete(o.run_id, o.token, o.output, o.result::jsonb);
            WHEN 'fail' THEN
                PERFORM recurring.fail(
                    o.run_id, o.token, o.error, o.output, o.error_code, o.retry_after, o.final IS TRUE, o.retry);
            WHEN 'postpone' THEN
                PERFORM recurring.postpone(o.run_id, o.token, o.retry_after, o.output);
            WHEN 'release' THEN
                PERFORM recurring.release(o.run_id, o.token, o.started, o.output, o.error);
                RETURN QUERY
                SELECT o.token, 'left', NULL::text, NULL::text WHERE recurring._is_running(o.run_id, o.token);
            WHEN 'add_output' THEN
                -- The text is there already if the answer to an earlier call was lost.
                PERFORM recurring.add_output(o.run_id, o.token, o.output) FROM recurring._success(o.run_id, o.token) h
                WHERE NOT starts_with(coalesce(h.output, ''), rtrim(o.output, E'\n'));
            WHEN 'set_output' THEN
                PERFORM recurring.set_output(o.run_id, o.token, o.output);
            ELSE
                PERFORM recurring._refuse('call', o.call, 'there is no such call',
                    'Give complete, fail, postpone, release, stopped, add_output or set_output.');
            END CASE;
        EXCEPTION
            -- The next condition stands for its whole class, which includes this one.
            WHEN lock_not_available THEN
                PERFORM recurring._end_handlers_transactions(o.run_id, o.token) WHERE o.call = 'complete';
                RETURN QUERY VALUES (o.token, 'refused', SQLSTATE, SQLERRM);
            WHEN object_not_in_prerequisite_state THEN
                status := CASE WHEN EXISTS (SELECT FROM recurring._success(o.run_id, o.token)) THEN 'succeeded'
                               WHEN NOT recurring._is_running(o.run_id, o.token) THEN 'stale'
                               WHEN o.call = 'release' THEN 'left'
                               ELSE 'refused' END;
                RETURN QUERY VALUES (o.token, status, SQLSTATE, SQLERRM);
            WHEN OTHERS THEN
                RETURN QUERY VALUES (o.token, 'refused', SQLSTATE, SQLERRM);
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION recurring.record_outcomes IS
    'Makes several calls of complete, fail, postpone, release, add_output and set_output, given as '
    '[{"call": ..., arguments}]. '
    'Returns a row for each that was not simply carried out: succeeded, stale, left, refused or postponed.';
