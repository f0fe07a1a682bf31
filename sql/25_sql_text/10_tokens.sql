-- A lexer for jobs' SQL, with the server's rules under standard_conforming_strings. It walks bytes, because taking the
-- nth character of a text costs n steps; in every server encoding the bytes below 128 stand only for ASCII.
-- Positions count from 0. Each _end_of function takes the position of a token's first byte and returns the one after
-- its last, or NULL if it is never closed.

CREATE FUNCTION recurring._slice(bytes bytea, start integer, stop integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN convert_from(substr(bytes, start + 1, stop - start), getdatabaseencoding());

-- A letter, an underscore, or part of a character beyond ASCII.
CREATE FUNCTION recurring._is_letter(byte integer) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (byte | 32) BETWEEN ascii('a') AND ascii('z') OR byte = ascii('_') OR byte > 127;

CREATE FUNCTION recurring._is_alphanumeric(byte integer) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN recurring._is_letter(byte) OR byte BETWEEN ascii('0') AND ascii('9');

CREATE FUNCTION recurring._end_of_comment(bytes bytea, start integer) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    here integer := start;
    depth integer := 0;
    pair bytea;
BEGIN
    WHILE here < length(bytes) LOOP
        pair := substr(bytes, here + 1, 2);
        IF pair IN ('/*', '*/') THEN
            depth := depth + CASE pair WHEN '/*' THEN 1 ELSE -1 END;
            here := here + 2;
            IF depth = 0 THEN
                RETURN here;
            END IF;
        ELSE
            here := here + 1;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- A string or a quoted name, in which a doubled quote stands for itself.
CREATE FUNCTION recurring._end_of_quotes(bytes bytea, start integer, backslashes boolean) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    quote constant integer := get_byte(bytes, start);
    here integer := start + 1;
BEGIN
    WHILE here < length(bytes) LOOP
        IF get_byte(bytes, here) <> quote THEN
            here := here + CASE WHEN backslashes AND get_byte(bytes, here) = ascii(E'\\') THEN 2 ELSE 1 END;
        ELSIF substr(bytes, here + 2, 1) = substr(bytes, start + 1, 1) THEN
            here := here + 2;
        ELSE
            RETURN here + 1;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- A dollar-quoted string, or a dollar sign that opens none, as that of a parameter.
CREATE FUNCTION recurring._end_of_dollars(bytes bytea, start integer) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    here integer := start + 1;
    delimiter bytea;
    dollar integer;
BEGIN
    WHILE here < length(bytes) AND recurring._is_alphanumeric(get_byte(bytes, here)) LOOP
        here := here + 1;
    END LOOP;
    IF substr(bytes, here + 1, 1) <> '$' OR get_byte(bytes, start + 1) BETWEEN ascii('0') AND ascii('9') THEN
        RETURN start + 1;
    END IF;
    delimiter := substr(bytes, start + 1, here + 1 - start);
    -- Only text between neighbouring dollar signs is compared, so that a long tag cannot make this quadratic.
    FOR stop IN here + 1 .. length(bytes) - 1 LOOP
        CONTINUE WHEN get_byte(bytes, stop) <> ascii('$');
        IF substr(bytes, dollar + 1, stop + 1 - dollar) = delimiter THEN
            RETURN stop + 1;
        END IF;
        dollar := stop;
    END LOOP;
    RETURN NULL;
END $$;

-- The tokens, without white space and comments. A word is in lower case, any string is ' and any quoted name is ".
-- Whatever is never closed is one last token, ?, so that the server gets to see it and to complain.
CREATE FUNCTION recurring._tokens(bytes bytea) RETURNS TABLE (token text, start integer, stop integer)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    size constant integer := length(bytes);
    byte integer;
    backslashes boolean := false;  -- E'...' goes on in the same style if another string follows it
BEGIN
    stop := 0;
    WHILE stop < size LOOP
        start := stop;
        stop := start + 1;
        byte := get_byte(bytes, start);
        CONTINUE WHEN byte = 32 OR byte BETWEEN 9 AND 13;
        IF (byte | 32) = ascii('e') AND substr(bytes, start + 2, 1) = '''' THEN
            token := '''';
            backslashes := true;
            stop := recurring._end_of_quotes(bytes, start + 1, true);
        ELSIF recurring._is_letter(byte) THEN
            WHILE stop < size
                AND (recurring._is_alphanumeric(get_byte(bytes, stop)) OR get_byte(bytes, stop) = ascii('$'))
            LOOP
                stop := stop + 1;
            END LOOP;
            token := lower(recurring._slice(bytes, start, stop) COLLATE "C");
        ELSIF byte BETWEEN ascii('0') AND ascii('9') THEN
            WHILE stop < size
                AND (get_byte(bytes, stop) = ascii('.') OR recurring._is_alphanumeric(get_byte(bytes, stop)))
            LOOP
                stop := stop + 1;
            END LOOP;
            token := '0';
        ELSIF byte IN (ascii(''''), ascii('"')) THEN
            token := chr(byte);
            stop := recurring._end_of_quotes(bytes, start, backslashes AND token = '''');
        ELSIF byte = ascii('$') THEN
            stop := recurring._end_of_dollars(bytes, start);
            token := CASE stop WHEN start + 1 THEN '$' ELSE '''' END;
        ELSIF substr(bytes, start + 1, 2) = '--' THEN
            WHILE stop < size AND get_byte(bytes, stop) NOT IN (10, 13) LOOP
                stop := stop + 1;
            END LOOP;
            CONTINUE;
        ELSIF substr(bytes, start + 1, 2) = '/*' THEN
            stop := recurring._end_of_comment(bytes, start);
            CONTINUE WHEN stop IS NOT NULL;
        ELSE
            token := chr(byte);
        END IF;
        IF stop IS NULL THEN
            token := '?';
            stop := size;
        END IF;
        backslashes := backslashes AND token = '''';
        RETURN NEXT;
    END LOOP;
END $$;
