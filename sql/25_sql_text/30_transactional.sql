-- Whether a statement is transaction control, is known to commit, or is refused inside a transaction block.
CREATE FUNCTION recurring._needs_own_transaction(statement text, words text, outline text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN CASE split_part(outline, ' ', 1)
        WHEN 'do' THEN statement COLLATE "C" ~* 'commit|rollback|call'
            AND recurring._code_commits(recurring._block_code(statement), substring(outline FROM ' language ([^ ]+)'))
        WHEN 'call' THEN recurring._code_commits(statement, 'sql')
        WHEN 'prepare' THEN outline LIKE 'prepare transaction '' %'
        WHEN 'discard' THEN outline = 'discard all '
        WHEN 'cluster' THEN outline ~ '^cluster (verbose |[(][)] )?$'
        WHEN 'reindex' THEN outline ~ '^reindex ([(][)] )?(schema|database|system) '
            OR words ~ ' concurrently (?!false |off )'
        WHEN 'create' THEN outline ~ '^create (database|tablespace|subscription|(unique )?index concurrently) '
        WHEN 'drop' THEN outline ~ '^drop (database|tablespace|subscription|index concurrently) '
        WHEN 'alter' THEN outline ~ '^alter (system |database [^ ]+ (set |with )?tablespace )'
            OR outline ~ '^alter table .* detach partition .* concurrently $'
            OR outline ~ '^alter subscription [^ ]+ (refresh|set|add|drop) publication '
            OR words ~ '^alter subscription [^ ]+ set [(].* (failover|two_phase) '
        ELSE split_part(outline, ' ', 1)
            IN ('begin', 'start', 'commit', 'end', 'rollback', 'abort', 'savepoint', 'release', 'vacuum')
    END;
END $$;

-- Whether an ANALYZE statement names just one table, and holds the name of no partitioned one. Any other commits table
-- by table.
CREATE FUNCTION recurring._analyzes_one_table(statement text, outline text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN outline ~ '^[^ ]+ (verbose |[(][)] )?(only )?(?!verbose )[^ (]+ ([.] " )*([(][)] )?$' AND NOT EXISTS (
    SELECT FROM pg_class c
    WHERE c.relkind = 'p' AND (c.relname = ANY (regexp_split_to_array(lower(statement), '[^[:alnum:]_$]+'))
                               OR strpos(statement, '"' || replace(c.relname, '"', '""') || '"') > 0));

-- Whether the SQL runs inside one transaction. It does unless a statement cannot, or the job loses nothing outside.
-- The latter are, with any settings for them:
--   * a lone CALL, which is atomic by itself, and is then free to commit;
--   * nothing but REINDEX, CLUSTER and ANALYZE. On a partitioned table the first two are refused inside, and ANALYZE
--     would keep every lock to the end.
-- Beside other work, or after SET LOCAL, these leave the job atomic.
CREATE FUNCTION recurring._transactional(sql text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT NOT coalesce(
            bool_or(recurring._needs_own_transaction(statement, words, outline))
            OR count(*) = 1 AND min(verb) = 'call'
            OR bool_and(verb IN ('reindex', 'cluster', 'analyze', 'analyse')) AND (
                count(*) > 1
                OR bool_or(CASE WHEN verb LIKE 'analy%' THEN NOT recurring._analyzes_one_table(statement, outline)
                                ELSE true END)),
            false)
        FROM recurring._split(sql), split_part(outline, ' ', 1) AS verb
        WHERE outline !~ '^(reset |set (?!local |transaction |constraints ))');
END $$;

-- Whether a statement would begin or end the transaction that a transactional job runs in.
CREATE FUNCTION recurring._controls_transaction(outline text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN outline ~ '^(begin |start |commit |end |abort |rollback (?!(work |transaction )?to )|prepare transaction '')';
