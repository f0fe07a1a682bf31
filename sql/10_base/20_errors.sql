-- Refuses a bad value. The field also goes into the error's COLUMN, so that a client can point at a line of a file.
CREATE FUNCTION recurring._refuse(field text, value text, problem text, hint text, code text DEFAULT '22023')
RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RAISE EXCEPTION USING
        ERRCODE = code,
        MESSAGE = format('invalid %s %s: %s', field, recurring._shown(value), problem),
        HINT = hint,
        COLUMN = field;
END $$;

-- For a value that is written in ASCII. One that was copied from a web page can look right in the error.
CREATE FUNCTION recurring._not_ascii_hint(value text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN value ~ '[^ -~]'
            THEN 'It holds a character that is not plain ASCII, perhaps a no-break space. Type it again.' END;

-- The start of a text. A SQL_ASCII database counts bytes, and must not leave half a UTF-8 character.
CREATE FUNCTION recurring._head(value text, size integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN length(value) <= size OR value IS NULL THEN value
            WHEN getdatabaseencoding() = 'SQL_ASCII'
                THEN regexp_replace(left(value, size - 3), E'[\\xc0-\\xff][\\x80-\\xbf]*$', '') || '...'
            ELSE left(value, size - 3) || '...' END;

-- A user's value as an error shows it: quoted, on one line, and short.
CREATE FUNCTION recurring._shown(value text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(to_json(recurring._head(value, 120))::text, 'NULL');
