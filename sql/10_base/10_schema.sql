CREATE SCHEMA recurring;
COMMENT ON SCHEMA recurring IS 'Recurring jobs. Names that start with an underscore are private.';

CREATE FUNCTION recurring.version() RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '@VERSION@';
COMMENT ON FUNCTION recurring.version IS 'The installed version of pg_recurring.';
