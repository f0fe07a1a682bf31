-- Inside a procedure, statement_timestamp() is the start of the whole call.
CREATE FUNCTION recurring._reads_statement_time(sql text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN strpos(lower(sql COLLATE "C"), 'statement_timestamp') > 0;

-- Whether only a client can give a statement its meaning. Inside a function the statement's timer is running already,
-- the transaction has begun, and there is nowhere to copy to.
CREATE FUNCTION recurring._needs_client(statement text, outline text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN outline ~ '^(re)?set (local |session )?(statement_timeout|transaction_(timeout|isolation|deferrable)) '
    OR outline ~ '^set (local |session )?transaction (.* )?(isolation|deferrable|snapshot) '
    OR outline ~ '^copy .* (to|from) (stdout|stdin) '
    OR recurring._reads_statement_time(statement)
    OR outline ~ '^(savepoint|release|rollback) '
    OR outline ~ '^(select|set) ' AND statement COLLATE "C" ~* '(set_config *[(] *''|")(statement|transaction)_timeout';

-- All that a definition keeps about its SQL.
--   shape           That of the only statement, or NULL if an agent sends the SQL statement by statement. Only INSERT,
--                   UPDATE and DELETE stay 'plain': any 'other' may try to commit, or make the transaction read-only.
--   in_transaction  Whether it commits with its success record. "transactional" is the user's word on that, if any.
--   needs_agent     work() cannot run it as psql would, and leaves it alone.
CREATE FUNCTION recurring._read_sql(
    sql text, transactional boolean, OUT shape text, OUT in_transaction boolean, OUT needs_agent boolean
)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    statements bigint;
BEGIN
    IF recurring._is_one_query(sql) AND NOT recurring._reads_statement_time(sql) THEN
        shape := recurring._shape(sql);
        in_transaction := transactional IS NOT FALSE;
        needs_agent := NOT in_transaction;
        RETURN;
    END IF;
    SELECT count(*), bool_or(recurring._needs_client(s.statement, s.outline)) INTO statements, needs_agent
    FROM recurring._split(sql) s;
    IF statements = 0 THEN
        PERFORM recurring._refuse('sql', sql, 'it holds no statement', 'Give the SQL to run.');
    END IF;
    shape := CASE WHEN statements = 1 AND NOT needs_agent THEN replace(recurring._shape(sql), 'plain', 'other') END;
    in_transaction := coalesce(transactional, recurring._transactional(sql));
    needs_agent := needs_agent OR NOT in_transaction;
END $$;
