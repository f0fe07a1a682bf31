-- Recording many successes with one statement. Setting a statement up costs more than the rows of a run do.

-- _complete for each of [{"run_id", "token", "output", "result"}]. It records all of them, or else none and returns
-- false. The caller then takes them one by one, and so learns which was stale, locked or not valid.
CREATE FUNCTION recurring._complete_all(successes jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    who CONSTANT name := current_user;
    at timestamptz;
    ended integer;
    leaders recurring._runs[];
BEGIN
    at := recurring._time_for(who);
    WITH success AS (
        SELECT s.run_id, s.token, s.result::jsonb AS result,
               CASE WHEN octet_length(s.output) > 65536 THEN recurring._tail(s.output) ELSE s.output END AS output
        FROM jsonb_to_recordset(successes) s(run_id bigint, token uuid, output text, result text)
    ), run AS (
        DELETE FROM recurring._runs r USING success s
        -- A plan that was made for an empty table would not seek by the join's condition.
        WHERE r.running_id = ANY (ARRAY(SELECT run_id FROM success)) AND r.owner = who
          AND r.running_id = s.run_id AND r.token = s.token
          AND (octet_length(s.result::text) > 1048576) IS NOT TRUE
        RETURNING r.*, r AS whole, s.output, s.result
    ), recorded AS (
        INSERT INTO recurring._history (
            run_id, job_id, definition_id, scheduled_for, enqueued_at, started_at, finished_at, tick_id, retry_of,
            attempt, is_backfill, no_followups, unresolved, token, owner, job, origin, state, enqueued_by, agent, args,
            output, result, handler_transactional)
        SELECT r.run_id, r.job_id, r.definition_id, r.scheduled_for, r.enqueued_at, r.started_at, at, r.tick_id,
               r.retry_of, r.attempt, r.is_backfill, r.no_followups, false, r.token, who, r.job, r.origin, 'succeeded',
               r.enqueued_by, r.agent, r.args, r.output, r.result, r.handler_transactional
        FROM run r
    ), woken AS (
        INSERT INTO recurring._wakeups (owner, job, token) SELECT who, r.job, r.token FROM run r
    )
    SELECT count(*), array_agg(r.whole) FILTER (
               WHERE NOT r.no_followups AND (SELECT true FROM recurring._followers(who, r.job) LIMIT 1))
    INTO ended, leaders FROM run r;
    IF ended < jsonb_array_length(successes) THEN
        RAISE no_data_found;
    ELSIF leaders IS NOT NULL THEN
        PERFORM recurring._start_followers(who, r.job, r.scheduled_for, r.is_backfill, at) FROM unnest(leaders) r;
    END IF;
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END $$;
