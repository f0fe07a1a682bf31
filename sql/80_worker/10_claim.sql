CREATE FUNCTION recurring.claim(
    agent text, max_count integer DEFAULT 1, queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL,
    take_sql boolean DEFAULT true, lease interval DEFAULT '2 minutes', spare integer DEFAULT 0,
    handler_options jsonb DEFAULT NULL, spare_for text DEFAULT NULL
) RETURNS TABLE (
    run_id bigint, token uuid, job_id bigint, job text, scheduled_for timestamptz, attempt integer, sql text,
    handler text, args jsonb, timeout interval, transactional boolean, owner name, queue text, time_zone text,
    scheduled_local timestamp, statements text[], priority integer, stepwise boolean, traceparent text
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    who CONSTANT name := current_user;
    at CONSTANT timestamptz := recurring._enter(who);
    lease_length CONSTANT interval := recurring._duration('lease', lease, false);
    run_ids bigint[];
BEGIN
    IF (length(agent) BETWEEN 1 AND 500 AND max_count >= 0 AND spare >= 0) IS NOT TRUE THEN
        PERFORM recurring._check_name('agent', agent), recurring._check_at_least('max_count', max_count, 0),
                recurring._check_at_least('spare', spare, 0);
    END IF;
    run_ids := recurring._pick_runs(
        who, max_count, spare, queues, recurring._lanes(handlers, take_sql), handlers, at, spare_for);
    IF cardinality(run_ids) = 0 THEN
        RETURN;
    END IF;
    -- The clock is read again: the attempt before one of these may have ended after this call began.
    PERFORM recurring._start(who, run_ids, agent, lease_length, false, recurring._now(), handler_options);
    RETURN QUERY
    SELECT r.run_id, r.token, r.job_id, r.job, r.scheduled_for, r.attempt, d.sql, d.handler, coalesce(r.args, d.args),
           coalesce(d.timeout, r.handler_timeout),
           recurring._in_transaction(d.transactional, r.handler_transactional, d.in_transaction),
           who, d.queue, coalesce((d.rule).zone, 'UTC'), recurring._run_local(r.scheduled_for, (d.rule).zone),
           CASE WHEN d.sql IS NOT NULL AND NOT d.in_transaction THEN recurring._statements(d.sql) END, d.priority,
           d.sql IS NOT NULL AND (NOT d.in_transaction OR d.shape IS NULL), r.traceparent
    FROM recurring._runs r,
         LATERAL (SELECT * FROM recurring._definitions d WHERE d.definition_id = r.definition_id AND d.owner = who
                  OFFSET 0) d
    WHERE r.run_id = ANY (run_ids) AND r.owner = who
    ORDER BY r.priority, r.is_backfill, r.due_at, r.run_id;
END $$;
COMMENT ON FUNCTION recurring.claim IS
    'Starts attempts on the current role''s ready runs, by priority and then by due time, each under a lease. '
    'NULL for queues or handlers means any. "statements" is set for SQL that must be sent one statement at a time. '
    'handler_options, as {"name": {"transactional": true, "timeout": "1 minute"}}, hold where a run sets none.';

CREATE FUNCTION recurring.can_claim(queues text[] DEFAULT NULL, handlers text[] DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at CONSTANT timestamptz := recurring._enter(current_user);
    run_ids bigint[];
BEGIN
    -- Rolling this block back gives up the locks, and what the pick has counted towards a rate.
    BEGIN
        run_ids := recurring._pick_runs(current_user, 1, 0, queues, recurring._lanes(handlers, true), handlers, at);
        RAISE SQLSTATE 'RC000';
    EXCEPTION WHEN SQLSTATE 'RC000' THEN
        RETURN cardinality(run_ids) > 0;
    END;
END $$;
COMMENT ON FUNCTION recurring.can_claim IS
    'Whether claim would get a run now. It is for a worker that has no room, and must choose whom to serve next.';
