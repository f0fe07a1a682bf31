-- The text that a string literal stands for, as far as a lexer can tell the difference.
CREATE FUNCTION recurring._unquoted(literal text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    delimiter_length constant integer := strpos(substr(literal, 2), '$') + 1;
BEGIN
    RETURN CASE left(literal, 1)
        WHEN '$' THEN left(substr(literal, delimiter_length + 1), -delimiter_length)
        WHEN '''' THEN replace(left(substr(literal, 2), -1), '''''', '''')
        ELSE (
            SELECT string_agg(
                regexp_replace(regexp_replace(regexp_replace(piece,
                    E'\\\\[nr]', E'\n', 'g'), E'\\\\[tf]', ' ', 'g'), E'[\\\\'']('')', E'\\1', 'g'),
                E'\\')
            FROM string_to_table(left(substr(literal, 3), -1), E'\\\\') AS piece)
    END;
END $$;

-- Whether the code of a DO statement ends its transaction.
CREATE FUNCTION recurring._block_commits(statement text, outline text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes constant bytea := convert_to(statement, getdatabaseencoding());
    code text;
BEGIN
    IF statement COLLATE "C" !~* 'commit|rollback' THEN
        RETURN false;
    END IF;
    -- The name of the language may be a string too; it is too short to matter.
    SELECT string_agg(recurring._unquoted(recurring._slice(bytes, t.start, t.stop)), '') INTO code
    FROM recurring._tokens(bytes) t
    WHERE t.token = '''';
    IF outline ~ ' language pl(python|perl|tcl)' THEN
        RETURN code ~ E'(plpy\\.|spi_|(^|[\n;{])\\s*)(commit|rollback)\\M';
    END IF;
    RETURN coalesce((
        SELECT string_agg(t.token, ' ') ~ '(;| then| else|loop|begin) (commit|rollback)( and( no)? chain)? ;'
        FROM recurring._tokens(convert_to(regexp_replace(code, '^plpgsql', ''), getdatabaseencoding())) t), false);
END $$;

-- Whether a statement is transaction control, may commit, or is refused inside a transaction block.
CREATE FUNCTION recurring._needs_own_transaction(statement text, words text, outline text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN CASE split_part(outline, ' ', 1)
        WHEN 'do' THEN recurring._block_commits(statement, outline)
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
            IN ('begin', 'start', 'commit', 'end', 'rollback', 'abort', 'savepoint', 'release', 'call', 'vacuum')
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

-- Whether the SQL runs inside one transaction.
--
-- A job of nothing but REINDEX, CLUSTER and ANALYZE, with settings for them, runs outside. On a partitioned table the
-- first two are refused inside, and ANALYZE would keep every lock to the end. Beside other work, or after SET LOCAL,
-- they leave the job atomic.
CREATE FUNCTION recurring._transactional(sql text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT NOT coalesce(
            bool_or(recurring._needs_own_transaction(statement, words, outline))
            OR bool_and(is_upkeep OR outline ~ '^(reset |set (?!local |transaction |constraints ))') AND (
                count(*) FILTER (WHERE is_upkeep) > 1
                OR bool_or(CASE WHEN verb LIKE 'analy%' THEN NOT recurring._analyzes_one_table(statement, outline)
                                ELSE is_upkeep END)),
            false)
        FROM recurring._split(sql), split_part(outline, ' ', 1) AS verb,
             LATERAL (SELECT verb IN ('reindex', 'cluster', 'analyze', 'analyse')) AS kind (is_upkeep));
END $$;

-- Whether a statement would begin or end the transaction that a transactional job runs in.
CREATE FUNCTION recurring._controls_transaction(outline text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN outline ~ '^(begin |start |commit |end |abort |rollback (?!(work |transaction )?to )|prepare transaction '')';
