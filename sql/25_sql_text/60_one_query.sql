-- The options "sql" and "transactional" that give a command the meaning it has when it is sent as one query, as pg_cron
-- sends it. The server then runs several statements in one transaction, which ends only at a COMMIT or a ROLLBACK among
-- them. convert/one_query.py does the same where pg_recurring is not installed.
CREATE FUNCTION recurring._as_one_query(command text, OUT sql text, OUT transactional boolean)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    given record;
    step record;
    block text;  -- the open transaction: 'explicit', 'implicit' or NULL
    statements text[];
BEGIN
    sql := command;
    SELECT count(*) AS size, bool_or(recurring._controls_transaction(s.outline)) AS has_control,
           bool_or(s.outline LIKE 'do %' AND s.statement ~* '[[:<:]]call[[:>:]]') AS block_calls
    INTO given FROM recurring._split(command) s;
    IF given.size <= 1 THEN
        transactional := CASE WHEN given.block_calls THEN false END;
        RETURN;
    ELSIF NOT given.has_control THEN
        transactional := true;
        RETURN;
    END IF;

    FOR step IN SELECT s.statement, s.outline FROM recurring._split(command) s LOOP
        IF step.outline ~ '^(begin|start) ' THEN
            block := 'explicit';
        ELSIF recurring._controls_transaction(step.outline) THEN
            block := CASE WHEN step.outline LIKE '% and chain ' THEN block END;
        ELSIF block IS NULL THEN
            block := 'implicit';
            statements := statements || 'BEGIN'::text;
        END IF;
        -- The semicolon that follows must not be part of a comment.
        statements := statements || (step.statement || CASE WHEN step.statement LIKE '%--%' THEN E'\n' ELSE '' END);
    END LOOP;
    IF block = 'implicit' THEN
        statements := statements || 'COMMIT'::text;
    END IF;
    IF cardinality(statements) > given.size THEN
        sql := array_to_string(statements, E';\n');
    END IF;
END $$;
