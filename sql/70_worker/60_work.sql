-- A worker inside the database.

-- SQL that undoes what a job may leave in this session, and keeps what the caller had there: the caller's settings come
-- back, and a kind of state that the caller uses is left alone.
CREATE FUNCTION recurring._session_reset() RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp
RETURN concat_ws('; ',
    'RESET ALL',
    (SELECT 'SELECT ' || string_agg(format('pg_catalog.set_config(%L, %L, false)', s.name, current_setting(s.name)), ', ')
     FROM pg_settings s WHERE s.source = 'session' AND s.name NOT LIKE 'transaction\_%' AND s.name <> 'search_path'),
    CASE WHEN NOT EXISTS (SELECT FROM pg_cursors c WHERE c.is_holdable) THEN 'CLOSE ALL' END,
    CASE WHEN NOT EXISTS (SELECT FROM pg_prepared_statements) THEN 'DEALLOCATE ALL' END,
    CASE WHEN NOT EXISTS (SELECT FROM pg_listening_channels()) THEN 'UNLISTEN *' END,
    CASE WHEN NOT EXISTS (SELECT FROM pg_depend d WHERE d.refclassid = 'pg_namespace'::regclass
                                                    AND d.refobjid = pg_my_temp_schema()) THEN 'DISCARD TEMP' END,
    CASE WHEN NOT EXISTS (SELECT FROM pg_locks l WHERE l.locktype = 'advisory' AND l.pid = pg_backend_pid())
         THEN 'SELECT pg_catalog.pg_advisory_unlock_all()' END);

CREATE FUNCTION recurring._take_inline(worker text, OUT taken_run bigint, OUT taken_token uuid)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    taken_run := (recurring._start(current_user, worker, 1, NULL, '{inline}', NULL, interval '2 minutes', true,
                                   recurring._enter(current_user)))[1];
    SELECT r.token INTO taken_token FROM recurring._runs r WHERE r.run_id = taken_run AND r.owner = current_user;
END $$;

CREATE PROCEDURE recurring.work(duration interval DEFAULT '0')
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT text := 'work()';
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + recurring._duration('duration', duration, true);
    clean_up CONSTANT text := recurring._session_reset() || pg_catalog.format(
        '; SELECT pg_catalog.set_config(''search_path'', %L, false)', pg_catalog.current_setting('search_path'));
    taken record;
    code text;
    message text;
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        PERFORM recurring._register(worker, NULL, NULL, NULL, '{}', '{inline}', '2 minutes');
        PERFORM recurring.tick(worker);
        taken := recurring._take_inline(worker);
        COMMIT;
        IF taken.taken_run IS NULL THEN
            EXIT WHEN pg_catalog.clock_timestamp() >= stop_at;
            PERFORM pg_catalog.pg_sleep_for(recurring.next_wake('1 second'));
            CONTINUE;
        END IF;
        BEGIN
            PERFORM recurring._execute(taken.taken_run, taken.taken_token, clean_up);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT;
            PERFORM recurring.fail(taken.taken_run, taken.taken_token, message, NULL, code);
        END;
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.work IS
    'Needs no agent: ticks and runs the current role''s transactional SQL jobs that have no timeout, with a commit for '
    'each, until none is left and the duration is over. Call it outside a transaction.';
