CREATE FUNCTION recurring._trimmed(sql text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN btrim(sql, E' \t\n\r\f');

-- Each statement, with its comments, and two forms of it for patterns to match: its tokens, each followed by a space,
-- and its outline, in which "()" stands for each outermost pair of parentheses.
CREATE FUNCTION recurring._split(sql text) RETURNS TABLE (statement text, words text, outline text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes constant bytea := convert_to(sql, getdatabaseencoding());
    token text;
    here integer;
    start integer := 0;
    tokens text[];
    outermost text[];
    seen integer := 0;
    depth integer := 0;
    body integer;  -- inside BEGIN ATOMIC: how many tokens lead up to the body
BEGIN
    FOR token, here IN
        SELECT t.token, t.start FROM recurring._tokens(bytes) t UNION ALL VALUES (NULL, length(bytes))
    LOOP
        IF token IS NULL OR token = ';' AND depth = 0 AND body IS NULL THEN
            IF seen > 0 THEN
                statement := recurring._trimmed(recurring._slice(bytes, start, here));
                words := array_to_string(tokens, ' ') || ' ';
                outline := array_to_string(outermost, ' ') || ' ';
                RETURN NEXT;
                tokens := '{}';
                outermost := '{}';
                seen := 0;
            END IF;
            start := here + 1;
            CONTINUE;
        END IF;
        -- These words after AS, and any word after a dot, are only names.
        IF token IN ('into', 'returning') AND tokens[seen] = 'as' OR tokens[seen] = '.' AND token NOT IN ('(', ')') THEN
            token := '"';
        END IF;
        IF depth = 0 THEN
            outermost := outermost || CASE token WHEN '(' THEN '()' ELSE token END;
        END IF;
        IF token = '(' THEN
            depth := depth + 1;
        ELSIF token = ')' THEN
            depth := greatest(depth - 1, 0);
        ELSIF token = 'atomic' AND tokens[seen] = 'begin' AND depth = 0 AND tokens[1] = 'create'
            AND tokens[CASE tokens[2] WHEN 'or' THEN 4 ELSE 2 END] IN ('function', 'procedure')
        THEN
            body := coalesce(body, seen + 1);
        ELSIF token = 'end' AND (tokens[seen] = ';' OR seen = body) THEN
            body := NULL;  -- The END of a CASE never follows a semicolon.
        END IF;
        seen := seen + 1;
        tokens[seen] := token;
    END LOOP;
END $$;

-- Whether the text is plainly one query, with a semicolon at most at its very end. Nearly every job is, and then the
-- lexer is not needed.
CREATE FUNCTION recurring._is_one_query(sql text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN lower(left(recurring._trimmed(sql), 7) COLLATE "C") IN (
        'select ', 'insert ', 'update ', 'delete ', E'select\n', E'insert\n', E'update\n', E'delete\n')
    AND (strpos(sql COLLATE "C", ';') = 0
        OR strpos(left(recurring._trimmed(sql), -1) COLLATE "C", ';') = 0 AND strpos(sql COLLATE "C", '--') = 0);

-- The statements, without their semicolons. Those that are empty or only comments are left out.
CREATE FUNCTION recurring._statements(sql text) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF recurring._is_one_query(sql) THEN
        RETURN ARRAY[recurring._trimmed(rtrim(recurring._trimmed(sql), ';'))];
    END IF;
    RETURN ARRAY(SELECT statement FROM recurring._split(sql));
END $$;

-- A statement of plain words, with one space in place of whatever stands between them.
CREATE FUNCTION recurring._without_comments(statement text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT string_agg(recurring._slice(bytes, t.start, t.stop), ' ' ORDER BY t.start)
        FROM convert_to(statement, getdatabaseencoding()) bytes, recurring._tokens(bytes) t);
