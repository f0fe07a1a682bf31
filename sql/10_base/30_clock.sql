-- The one clock. "SET recurring.now" replaces it for a connection.
CREATE FUNCTION recurring._now() RETURNS timestamptz
LANGUAGE sql VOLATILE PARALLEL SAFE
RETURN coalesce(nullif(current_setting('recurring.now', true), '')::timestamptz, clock_timestamp());
