-- Whether a DO block or a procedure ends its transaction, as far as its code and the catalog tell.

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

-- The code of a DO statement. The name of the language may be a string too.
CREATE FUNCTION recurring._block_code(statement text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT regexp_replace(string_agg(recurring._unquoted(recurring._slice(bytes, t.start, t.stop)), ''),
                              '^plpgsql', '')
        FROM convert_to(statement, getdatabaseencoding()) bytes, recurring._tokens(bytes) t
        WHERE t.token = '''');

-- Whether code holds a COMMIT or a ROLLBACK of its own.
CREATE FUNCTION recurring._holds_commit(code text, language text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF (code COLLATE "C" ~* 'commit|rollback') IS NOT TRUE THEN
        RETURN false;
    ELSIF language ~ '^pl(python|perl|tcl)' THEN
        RETURN code ~ E'(plpy\\.|spi_|(^|[\n;{])\\s*)(commit|rollback)\\M';
    END IF;
    RETURN coalesce((
        SELECT string_agg(t.token, ' ') ~ '(;| then| else|loop|begin) (commit|rollback)( and( no)? chain)? ;'
        FROM recurring._tokens(convert_to(code, getdatabaseencoding())) t), false);
END $$;

-- For each CALL in some code, the procedures that it may mean. Neither the job's search_path nor the types of the
-- arguments are known here, so those are all that have the name, in the schema if one is given.
CREATE FUNCTION recurring._calls(code text) RETURNS SETOF oid[]
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    WITH token AS (
        SELECT t.start, t.token, CASE WHEN t.token <> '"' THEN t.token
            ELSE recurring._slice(bytes, t.start + 1, t.stop - 1) END AS name
        FROM convert_to(code, getdatabaseencoding()) bytes, recurring._tokens(bytes) t
        WHERE code COLLATE "C" ~* 'call'
    ), called AS (
        SELECT token, lead(name, 1) OVER w AS first, lead(token, 2) OVER w AS mark, lead(name, 3) OVER w AS second
        FROM token WINDOW w AS (ORDER BY start)
    )
    SELECT ARRAY(
        SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE p.prokind = 'p' AND p.proname = CASE c.mark WHEN '.' THEN c.second ELSE c.first END::name
          AND (c.mark = '(' OR n.nspname = c.first::name))
    FROM (SELECT DISTINCT first, mark, second FROM called WHERE token = 'call' AND mark IN ('(', '.')) c;
END;

-- Whether a procedure commits, itself or through calls that can mean only one other procedure. PostgreSQL forbids that
-- in one that is SECURITY DEFINER or has a SET clause.
CREATE FUNCTION recurring._procedure_commits(procedure oid) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    WITH RECURSIVE able AS NOT MATERIALIZED (
        SELECT p.oid, p.prosrc, l.lanname FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE NOT p.prosecdef AND p.proconfig IS NULL AND l.lanname <> 'sql'
    ), reached (oid) AS (
        SELECT procedure
        UNION
        SELECT others[1]
        FROM reached JOIN able USING (oid), recurring._calls(able.prosrc) AS meant,
             array_remove(meant, able.oid) AS others
        WHERE cardinality(others) = 1
    )
    SELECT EXISTS (SELECT FROM reached, LATERAL (SELECT * FROM able WHERE able.oid = reached.oid OFFSET 0) p
                   WHERE recurring._holds_commit(p.prosrc, p.lanname));
END;

-- Whether code is known to commit. A CALL counts only if every procedure that it may mean does.
CREATE FUNCTION recurring._code_commits(code text, language text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN recurring._holds_commit(code, language) OR EXISTS (
        SELECT FROM recurring._calls(code) AS meant
        WHERE (SELECT bool_and(recurring._procedure_commits(p)) FROM unnest(meant) AS p));
END $$;
