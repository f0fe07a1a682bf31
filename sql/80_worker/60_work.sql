-- A worker inside the database.

-- Hands back what is left of the last batch, ticks, and starts attempts for the next. Their lease is short, since that
-- of an attempt whose SQL is running does not run out.
--
-- Ticks and claims remember in two settings where their last scans ended. The reset after each job removes those, so
-- "scans" carries their values from one call to the next.
CREATE FUNCTION recurring._next_batch(
    size integer, carried_settings text[], INOUT run_ids bigint[], INOUT tokens uuid[], INOUT scans text[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    worker CONSTANT text := 'work()';
    at CONSTANT timestamptz := recurring._enter(current_user);
BEGIN
    PERFORM set_config('recurring.scan_tick', scans[1], false), set_config('recurring.scan_claim', scans[2], false);
    PERFORM recurring._hand_back(run_id, token) FROM unnest(run_ids, tokens) left_over(run_id, token);
    IF NOT EXISTS (SELECT FROM recurring._agents a WHERE a.owner = current_user AND a.agent = worker
                                                     AND a.seen_at BETWEEN at - interval '10 seconds' AND at) THEN
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
    END IF;
    PERFORM recurring.tick(worker);
    run_ids := recurring._pick_runs(current_user, 1, size - 1, NULL, '{inline}', NULL, recurring._now());
    tokens := recurring._start(current_user, run_ids, worker, interval '10 seconds', true, recurring._now());
    scans := ARRAY[current_setting('recurring.scan_tick'), current_setting('recurring.scan_claim')];
    IF carried_settings IS NOT NULL THEN
        PERFORM recurring._warn_of_lost_settings(run_ids, carried_settings);
    END IF;
END $$;

-- Records the error that ended a batch. A cancel of the whole call is the job's own failure only if the job has used up
-- statement_timeout nearly alone. Otherwise its attempt is lost.
CREATE FUNCTION recurring._record_error(
    claimed_run bigint, claimed_token uuid, error_code text, error text, failed_after interval
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    time_limit CONSTANT interval := nullif(current_setting('statement_timeout'), '0')::interval;
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF error_code <> '57014' OR failed_after > time_limit * 0.75 THEN
        PERFORM recurring.fail(claimed_run, claimed_token, error, NULL, error_code);
    ELSE
        PERFORM recurring.release(claimed_run, claimed_token, output => error);
    END IF;
END $$;

-- Raises an error, before anything is claimed, if the caller has a setting that could not be restored after a job.
CREATE FUNCTION recurring._check_settings() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    setting pg_catalog.text;
BEGIN
    SELECT s.name INTO setting FROM pg_catalog.pg_settings s
    WHERE s.source = 'session' AND s.context = 'superuser' AND NOT pg_catalog.has_parameter_privilege(s.name, 'SET');
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = pg_catalog.format('%s is set in this session, and %I may not set it again after each job',
                                        setting, current_user),
            HINT = 'Reset it before SET ROLE, or set it with ALTER ROLE or in the connection''s options.';
    END IF;
END $$;

-- An attempt is on record before its SQL starts, so a job that crashes its backend is counted as lost.
CREATE PROCEDURE recurring.work(duration interval DEFAULT '0', settings text[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    carried pg_catalog.text[];
    callers recurring._session;
    scans pg_catalog.text[];
    next_size integer := 1;
    begun integer := 0;
    refused boolean;
    error_code pg_catalog.text;
    error pg_catalog.text;
    failed_after interval;
    run_ids bigint[];
    tokens pg_catalog.uuid[];
BEGIN
    PERFORM recurring._check_settings();
    IF pg_catalog.current_setting('statement_timeout') <> '0' THEN
        RAISE WARNING 'statement_timeout (%) counts for this whole call, and not for each statement of a job',
            pg_catalog.current_setting('statement_timeout')
            USING HINT = 'SET statement_timeout = 0 before the call, or run an agent.';
    END IF;
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT b.run_ids, b.tokens, b.scans INTO run_ids, tokens, scans
        FROM recurring._next_batch(next_size, carried, run_ids[begun + 1:], tokens[begun + 1:], scans) b;
        COMMIT;
        EXIT WHEN tokens IS NULL AND pg_catalog.clock_timestamp() >= stop_at;
        IF carried IS NULL THEN
            carried := recurring._settings_in_use() || settings;
            callers := recurring._present_session(carried);
        END IF;
        IF tokens IS NULL THEN
            -- It cannot hear a NOTIFY, so it polls.
            PERFORM pg_catalog.pg_sleep_for(least(greatest(recurring.next_wake('1 second'), interval '1 millisecond'),
                                                  stop_at - pg_catalog.clock_timestamp()));
            CONTINUE;
        END IF;
        -- The first job starts from the same session as every later one.
        PERFORM recurring._reset_session(callers);
        COMMIT;

        CALL recurring._run_batch(run_ids, tokens, callers, true, interval '40 milliseconds', next_size,
                                  begun, refused, error_code, error, failed_after);
        CONTINUE WHEN error_code IS NULL;
        ROLLBACK;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        PERFORM recurring._record_error(run_ids[begun], tokens[begun], error_code, error, failed_after);
        next_size := least(next_size, begun);  -- The rest of each such batch is handed back.
        IF error_code = '57014' THEN
            PERFORM recurring._hand_back(run_id, token)
            FROM unnest(run_ids[begun + 1:], tokens[begun + 1:]) left_over(run_id, token);
            COMMIT;
            RAISE query_canceled USING MESSAGE = error;
        END IF;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction. "settings" names custom '
    'settings for the jobs to get, beyond those that it finds named in the database.';
