-- For a worker that sends a job's statements one by one, as psql would.

CREATE FUNCTION recurring.begin_sql(run_id bigint, token uuid) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job CONSTANT record := recurring._lock_sql(run_id, token);
    statements text[];
    control text;
BEGIN
    IF job.may_begin IS NOT TRUE THEN
        RETURN NULL;
    ELSIF job.sql IS NULL THEN
        PERFORM recurring._refuse('run_id', run_id::text, 'it is not a SQL job', 'Run its handler.');
    END IF;
    -- Both outlast this transaction. Recovery finds the backend by either.
    PERFORM set_config('application_name', recurring._attempt_name(run_id, job.attempt), false),
            pg_advisory_lock(recurring._attempt_key(token));
    -- A single query or write needs no splitting, which would delay its start.
    IF job.in_transaction AND job.shape <> 'other' THEN
        RETURN ARRAY[job.sql];
    END IF;
    -- Behind a pooler, a worker must read these to know whether the transaction goes on, so they lose their comments.
    SELECT array_agg(CASE WHEN s.outline ~ '^(commit|end|rollback|abort) [^&]*$'
                          THEN recurring._without_comments(s.statement) ELSE s.statement END),
           min(upper(split_part(s.outline, ' ', 1))) FILTER (WHERE recurring._controls_transaction(s.outline))
    INTO statements, control FROM recurring._split(job.sql) s;
    IF job.in_transaction AND control IS NOT NULL THEN
        PERFORM recurring._refuse_commit('2D000', format('a transactional job cannot run %s', recurring._shown(control)));
    END IF;
    -- A procedure that committed when the job was defined may have been replaced since.
    IF NOT job.in_transaction AND cardinality(statements) > 1 AND recurring._transactional(job.sql) AND (
        SELECT d.transactional IS NULL FROM recurring._runs r, recurring._definitions d
        WHERE r.running_id = begin_sql.run_id AND r.owner = current_user
          AND d.definition_id = r.definition_id AND d.owner = r.owner)
    THEN
        statements := ARRAY['BEGIN'] || statements || ARRAY['COMMIT'];
    END IF;
    RETURN statements;
END $$;
COMMENT ON FUNCTION recurring.begin_sql IS
    'Makes this session an attempt''s own, and returns its statements, for a worker that sends them one by one. '
    'NULL means that it must not begin: release it. Commit before the first statement.';

CREATE FUNCTION recurring.end_sql(run_id bigint, token uuid, output text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM recurring._clean_up(recurring._bare_session(NULL)), recurring._use_our_settings();
    PERFORM recurring._complete(run_id, token, output, NULL);
END $$;
COMMENT ON FUNCTION recurring.end_sql IS
    'After the last statement of a transactional job, and in its transaction: resets the session and completes the '
    'attempt. A stale token raises 55000.';
