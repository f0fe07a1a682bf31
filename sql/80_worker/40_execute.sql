-- Running a job's SQL. The functions around it have no SET clause, which the job would inherit, so they qualify every
-- name. PL/pgSQL prepares each expression anew in each transaction, so the usual path has as few as it can.

-- Takes the attempt's advisory lock, names the connection after it, and returns what to run.
CREATE FUNCTION recurring._begin_sql(
    claimed_run bigint, claimed_token uuid, OUT job_sql text, OUT job_shape text, OUT began timestamptz
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    possible boolean;
BEGIN
    IF pg_try_advisory_xact_lock(recurring._attempt_key(claimed_token)) THEN
        SELECT d.sql, d.shape, clock_timestamp(), d.in_transaction AND set_config('recurring.run', set_config(
                   'application_name', recurring._attempt_name(r.run_id, r.attempt), true), true) <> ''
        INTO job_sql, job_shape, began, possible
        FROM recurring._runs r,
             LATERAL (SELECT d.sql, d.shape, d.in_transaction FROM recurring._definitions d
                      WHERE d.definition_id = r.definition_id AND d.owner = r.owner OFFSET 0) d
        WHERE r.running_id = claimed_run AND r.owner = current_user AND r.token = claimed_token;
    END IF;
    IF possible THEN
        RETURN;
    ELSIF possible IS NULL THEN
        PERFORM recurring._refuse_token(claimed_run, claimed_token);
    END IF;
    PERFORM recurring._refuse('run_id', claimed_run::text, 'it is not a transactional SQL job',
        'Run its handler or send its statements yourself, then call recurring.complete.');
END $$;

CREATE FUNCTION recurring._split_sql(job_sql text, OUT statements text[], OUT shapes text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT array_agg(s.statement ORDER BY s.n), array_agg(recurring._shape(s.statement) ORDER BY s.n)
    FROM unnest(recurring._statements(job_sql)) WITH ORDINALITY s(statement, n);
END;

-- Runs SQL of any shape (NULL: several statements), and returns the row counts.
CREATE FUNCTION recurring._run_statements(job_sql text, job_shape text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    statements pg_catalog.text[] := ARRAY[job_sql];
    shapes pg_catalog.text[] := ARRAY[job_shape];
    result pg_catalog.refcursor;
    row_count bigint;
    printed pg_catalog.text;
BEGIN
    IF job_shape IS NULL THEN
        SELECT s.statements, s.shapes INTO statements, shapes FROM recurring._split_sql(job_sql) s;
    END IF;
    FOR i IN 1 .. pg_catalog.cardinality(statements) LOOP
        IF shapes[i] = 'rows' THEN
            -- EXECUTE would gather all the rows in memory.
            result := NULL;
            OPEN result NO SCROLL FOR EXECUTE statements[i];
            MOVE FORWARD ALL FROM result;
            GET DIAGNOSTICS row_count = ROW_COUNT;
            CLOSE result;
        ELSIF shapes[i] = 'into' THEN
            -- EXECUTE refuses SELECT INTO as the last statement, and gives no count for an earlier one.
            EXECUTE statements[i] || E'\n; SELECT';
            CONTINUE;
        ELSE
            EXECUTE statements[i];
            GET DIAGNOSTICS row_count = ROW_COUNT;
        END IF;
        printed := pg_catalog.concat(printed || E'\n', row_count, CASE row_count WHEN 1 THEN ' row' ELSE ' rows' END);
    END LOOP;
    RETURN printed;
END $$;

-- With "keep", the rest of the session is reset after the job. The role and the test clock come back in any case.
CREATE FUNCTION recurring._execute(claimed_run bigint, claimed_token uuid, keep recurring._session) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    caller CONSTANT pg_catalog.text[] := ARRAY[
        session_user, current_user, pg_catalog.current_setting('role'), pg_catalog.current_setting('application_name'),
        nullif(pg_catalog.current_setting('recurring.now', true), '')]::pg_catalog.text[];
    job record := recurring._begin_sql(claimed_run, claimed_token);
    row_count bigint;
    printed pg_catalog.text;
BEGIN
    BEGIN
        IF job.job_shape = 'plain' THEN
            EXECUTE job.job_sql;
            GET DIAGNOSTICS row_count = ROW_COUNT;
        ELSE
            printed := recurring._run_statements(job.job_sql, job.job_shape);
        END IF;
        -- Deferred checks belong to the job: they run with its settings, and before its success is recorded.
        SET CONSTRAINTS ALL IMMEDIATE;
    EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
        -- A rollback undoes neither session locks nor prepared statements.
        IF keep.cursors IS NOT NULL THEN
            PERFORM recurring._reset_session(keep);
        END IF;
        IF SQLSTATE IN ('2D000', '25001') OR SQLSTATE = '0A000' AND SQLERRM LIKE '%EXECUTE%' THEN
            RAISE EXCEPTION USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM,
                DETAIL = 'This job runs in one transaction with its success record. Nothing was committed.',
                HINT = 'Take the transaction control out, or give the job transactional => false.';
        END IF;
        RAISE;
    END;

    IF session_user <> caller[1] OR current_user <> caller[2] THEN
        PERFORM pg_catalog.set_config('session_authorization', caller[1], false),
                pg_catalog.set_config('role', caller[3], false);
    END IF;
    PERFORM
        CASE WHEN keep.cursors IS NOT NULL THEN recurring._reset_session(keep)
             ELSE recurring._leave_run(caller[4]) END,
        CASE WHEN nullif(pg_catalog.current_setting('recurring.now', true), '') IS DISTINCT FROM caller[5]
             THEN pg_catalog.set_config('recurring.now', caller[5], false) END,
        recurring._complete(claimed_run, claimed_token,
            CASE WHEN row_count = 1 THEN '1 row' ELSE coalesce(row_count || ' rows', printed) END,
            CASE WHEN caller[5] IS NULL THEN job.began END);
END $$;

CREATE FUNCTION recurring._leave_run(application_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('recurring.run', '', true), pg_catalog.set_config('recurring.run_for', '', true),
            pg_catalog.set_config('application_name', application_name, true);
END $$;

CREATE FUNCTION recurring.execute(run_id bigint, token uuid, clean_up boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._execute(run_id, token, CASE WHEN clean_up THEN recurring._bare_session() END);
END $$;
COMMENT ON FUNCTION recurring.execute IS
    'Runs a transactional SQL attempt and completes it, in the caller''s transaction. It raises the job''s own error; '
    'call fail then. With clean_up it also resets the session, so that nothing reaches the next job.';

CREATE PROCEDURE recurring.execute_each(run_ids bigint[], tokens uuid[])
LANGUAGE plpgsql AS $$
DECLARE
    -- statement_timeout counts for the whole call, and the last job must have nearly all of it.
    stop_at CONSTANT timestamptz := pg_catalog.clock_timestamp() + least(
        interval '40 milliseconds', nullif(pg_catalog.current_setting('statement_timeout'), '0')::interval / 100);
    bare CONSTANT recurring._session := recurring._bare_session();
BEGIN
    FOR i IN 1 .. coalesce(pg_catalog.cardinality(run_ids), 0) LOOP
        PERFORM recurring._execute(run_ids[i], tokens[i], bare);
        COMMIT;
        EXIT WHEN tokens[i + 1] IS NULL OR pg_catalog.clock_timestamp() > stop_at;
        RAISE INFO '%', tokens[i + 1];
    END LOOP;
END $$;
COMMENT ON PROCEDURE recurring.execute_each IS
    'execute with clean_up for several attempts in turn, with a commit for each. Before each but the first it sends '
    'the token as an INFO message. It stops at an error, and starts none after 40 ms: '
    'the rest are still the caller''s.';
