-- A job's statements, each with its shape: see _shape.
CREATE FUNCTION recurring._shaped_statements(job_sql text) RETURNS TABLE (statement text, shape text)
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT s.statement, recurring._shape(s.statement) FROM unnest(recurring._statements(job_sql)) s(statement);
END;

-- Runs a job's SQL, which has that shape or else several statements, and returns its output: the row counts.
CREATE FUNCTION recurring._run_sql(job_sql text, job_shape text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    ignored CONSTANT pg_catalog.text := 'a change of statement_timeout holds only under an agent';
    steps pg_catalog.text[] := ARRAY[ARRAY[job_sql, job_shape]];
    step pg_catalog.text[];
    time_limit pg_catalog.text := pg_catalog.current_setting('statement_timeout');
    result pg_catalog.refcursor;
    row_count bigint;
    output pg_catalog.text[];
BEGIN
    IF job_shape IS NULL THEN
        steps := ARRAY(SELECT ARRAY[s.statement, s.shape] FROM recurring._shaped_statements(job_sql) s);
    END IF;
    -- A loop over the query would leave a cursor for the job to close, and a subscript would walk the array each time.
    FOREACH step SLICE 1 IN ARRAY steps LOOP
        IF pg_catalog.current_setting('statement_timeout') <> time_limit THEN
            time_limit := pg_catalog.current_setting('statement_timeout');
            output := pg_catalog.array_append(output, 'WARNING: ' || ignored);
            RAISE WARNING '%', ignored;
        END IF;
        IF step[2] = 'rows' THEN
            -- EXECUTE would gather all the rows in memory.
            result := NULL;
            OPEN result NO SCROLL FOR EXECUTE step[1];
            MOVE FORWARD ALL FROM result;
            GET DIAGNOSTICS row_count = ROW_COUNT;
            CLOSE result;
        ELSIF step[2] = 'into' THEN
            -- EXECUTE refuses SELECT INTO as the last statement, and gives no count for an earlier one.
            EXECUTE step[1] || E'\n; SELECT';
            CONTINUE;
        ELSE
            EXECUTE step[1];
            GET DIAGNOSTICS row_count = ROW_COUNT;
        END IF;
        output := pg_catalog.array_append(output, row_count || CASE row_count WHEN 1 THEN ' row' ELSE ' rows' END);
    END LOOP;
    RETURN pg_catalog.right(pg_catalog.array_to_string(output, E'\n'), 65536);
-- Leaving this block also ends READ ONLY, if the job has set it, so that its success can be recorded.
EXCEPTION WHEN invalid_transaction_termination OR active_sql_transaction OR feature_not_supported THEN
    IF SQLSTATE = '0A000' AND SQLERRM NOT LIKE '%EXECUTE%' THEN
        RAISE;
    END IF;
    RETURN recurring._refuse_commit(SQLSTATE, SQLERRM);
END $$;

CREATE FUNCTION recurring._refuse_commit(code text, problem text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = problem,
        DETAIL = 'This job runs in one transaction with its success record. Nothing was committed.',
        HINT = 'Take the transaction control out, or give the job transactional => false.';
END $$;
