-- Running a claimed attempt's SQL in one call, alone or in a batch. 45_execution says why some of these functions have
-- no SET clause.

-- Takes the attempt's lock for this transaction, and returns what to run. It keeps no lock on a table: see _run_batch.
CREATE FUNCTION recurring._lock_sql(
    claimed_run bigint, claimed_token uuid,
    OUT sql text, OUT shape text, OUT in_transaction boolean, OUT attempt integer, OUT may_begin boolean
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_try_advisory_xact_lock(recurring._attempt_key(claimed_token)) THEN
        BEGIN
            PERFORM recurring._time_for(current_user);
            SELECT * INTO sql, shape, in_transaction, attempt, may_begin
            FROM recurring._sql_to_run(current_user, claimed_run, claimed_token);
            RAISE SQLSTATE 'RC000';
        EXCEPTION WHEN SQLSTATE 'RC000' THEN
            PERFORM recurring._prepare_backend();
        END;
    END IF;
END $$;

CREATE FUNCTION recurring._refuse_to_execute(claimed_run bigint) RETURNS void
LANGUAGE sql
RETURN recurring._refuse('run_id', claimed_run::text, 'it is not a transactional SQL job',
    'Run its handler or send its statements yourself, then call recurring.complete.');

-- Resets the session before a job's commit, which stays as durable as the job asked.
CREATE FUNCTION recurring._clean_up(keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    durability CONSTANT pg_catalog.text := pg_catalog.current_setting('synchronous_commit');
BEGIN
    PERFORM recurring._reset_session(keep), pg_catalog.set_config('synchronous_commit', durability, true);
END $$;

CREATE FUNCTION recurring.execute(run_id bigint, token uuid, clean_up boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    login CONSTANT pg_catalog.name := session_user;
    role_setting CONSTANT pg_catalog.text := pg_catalog.current_setting('role');
    application CONSTANT pg_catalog.text := pg_catalog.current_setting('application_name');
    clock CONSTANT pg_catalog.text := coalesce(pg_catalog.current_setting('recurring.now', true), '');
    keep CONSTANT recurring._session := CASE WHEN clean_up THEN recurring._bare_session() END;
    job CONSTANT record := recurring._lock_sql(run_id, token);
    began CONSTANT timestamptz := recurring._now();
    output pg_catalog.text;
BEGIN
    IF job.attempt IS NULL THEN
        PERFORM recurring._refuse_token(run_id, token);
    ELSIF job.sql IS NULL OR NOT job.in_transaction THEN
        PERFORM recurring._refuse_to_execute(run_id);
    ELSIF NOT job.may_begin THEN
        PERFORM recurring._refuse('token', token::pg_catalog.text,
            pg_catalog.format('run %s was cancelled, paused or too late before it began', run_id),
            'Nothing has run. Hand it back: recurring.release(run_id, token, started => false).', '55000');
    END IF;
    BEGIN
        PERFORM pg_catalog.set_config('application_name', recurring._attempt_name(run_id, job.attempt), true);
        output := recurring._run_sql(job.sql, job.shape);
        -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
        SET CONSTRAINTS ALL IMMEDIATE;
    EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
        -- A rollback undoes neither session locks nor prepared statements.
        IF clean_up THEN
            PERFORM recurring._reset_session(keep);
        END IF;
        RAISE;
    END;
    IF session_user <> login OR pg_catalog.current_setting('role') <> role_setting THEN
        PERFORM pg_catalog.set_config('session_authorization', login, false),
                pg_catalog.set_config('role', role_setting, false);
    END IF;
    IF clean_up THEN
        PERFORM recurring._clean_up(keep);
    ELSE
        PERFORM recurring._forget_current_run(), pg_catalog.set_config('application_name', application, true),
                CASE WHEN pg_catalog.current_setting('recurring.now', true) <> clock
                     THEN pg_catalog.set_config('recurring.now', clock, false) END;
    END IF;
    PERFORM recurring._complete(run_id, token, output, began);
END $$;
COMMENT ON FUNCTION recurring.execute IS
    'Runs a transactional SQL attempt and completes it, in the caller''s transaction. It raises the job''s own error; '
    'call fail then. A run that was cancelled or paused raises 55000; release it. With clean_up it also resets the '
    'session, so that nothing reaches the next job.';

-- Hands an attempt back as never begun, unless its token is stale or another session is at work on it.
CREATE FUNCTION recurring._hand_back(claimed_run bigint, claimed_token uuid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM recurring._runs r
    WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token FOR UPDATE SKIP LOCKED;
    IF (CASE WHEN FOUND THEN pg_try_advisory_xact_lock(recurring._attempt_key(claimed_token)) END) THEN
        PERFORM recurring.release(claimed_run, claimed_token, started => false);
    END IF;
END $$;

CREATE PROCEDURE recurring.execute_each(
    run_ids bigint[], tokens uuid[], INOUT next_size integer DEFAULT NULL, start_for interval DEFAULT '40 milliseconds'
)
LANGUAGE plpgsql AS $$
DECLARE
    begun integer;
    refused boolean;
    unused_text pg_catalog.text;
    unused_time interval;
    job record;
BEGIN
    IF (start_for BETWEEN '0' AND '1 second') IS NOT TRUE THEN
        PERFORM recurring._refuse('start_for', start_for::pg_catalog.text, 'it is not from 0 to 1 second',
            'Leave it out for 40 milliseconds.');
    END IF;
    IF pg_catalog.current_setting('recurring.now', true) <> '' THEN
        PERFORM recurring._time_for(current_user);  -- This refuses the test clock if it is off.
        COMMIT;
    END IF;
    CALL recurring._run_batch(
        run_ids, tokens, recurring._bare_session(), false, start_for, next_size, begun, refused,
        unused_text, unused_text, unused_time);
    IF NOT refused OR run_ids[begun + 1] IS NULL THEN
        RETURN;
    END IF;
    job := recurring._lock_sql(run_ids[begun + 1], tokens[begun + 1]);
    IF job.may_begin AND (job.sql IS NULL OR NOT job.in_transaction) THEN
        PERFORM recurring._refuse_to_execute(run_ids[begun + 1]);
    END IF;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM recurring._hand_back(run_ids[begun + 1], tokens[begun + 1]);
    COMMIT;
    PERFORM recurring._refuse('tokens', tokens[begun + 1]::pg_catalog.text,
        pg_catalog.format('run %s was cancelled, paused, recovered or too late before it began', run_ids[begun + 1]),
        'Its attempt is over, and nothing of it has run. Those after it are still yours.', '55000');
END $$;
COMMENT ON PROCEDURE recurring.execute_each IS
    'execute with clean_up for several attempts in turn, with a commit for each. Before each but the first it sends '
    'the token as an INFO message. It stops at an error and after start_for: the rest are still the caller''s. A run '
    'that must not begin is handed back, and raises 55000. next_size is how many to give the next call.';
