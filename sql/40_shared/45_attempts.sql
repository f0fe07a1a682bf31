-- How a backend shows which attempt it works for.

-- The key of the advisory lock that is held while an attempt's SQL runs.
CREATE FUNCTION recurring._attempt_key(token uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN uuid_hash_extended(token, 0);

-- The application_name of a connection that works for an attempt. PgBouncer carries it from one server to the next.
CREATE FUNCTION recurring._attempt_name(run_id bigint, attempt integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'pg_recurring run ' || run_id::text || '/' || attempt::text;
