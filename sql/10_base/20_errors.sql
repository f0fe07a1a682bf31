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

-- A user's value as an error shows it: quoted, on one line, and short.
CREATE FUNCTION recurring._shown(value text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(to_json(CASE WHEN length(value) > 120 THEN left(value, 117) || '...' ELSE value END)::text, 'NULL');
