-- Between instants and the wall clock. Both are often counted here in whole seconds since 1970, because adding an
-- interval with days to a timestamptz would bring in the connection's TimeZone.
-- All of it relies on one fact: a zone's clocks change by a day at most, and never twice within two days.

-- The second in which an instant lies. date_part would round the last microseconds of it up.
CREATE FUNCTION recurring._second(instant timestamptz) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN floor(extract(epoch FROM instant));

-- What AT TIME ZONE needs. The colon means the zone file, where a bare "CET" would be a fixed abbreviation; offsets
-- are read as POSIX does, west positive.
CREATE FUNCTION recurring._zone_rules(zone text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN ascii(zone) >= ascii('A') THEN ':' || zone ELSE 'UTC' || translate(zone, '+-', '-+') END;

CREATE FUNCTION recurring._local(instant timestamptz, zone text) RETURNS timestamp
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN timezone(recurring._zone_rules(zone), instant);

-- The seconds by which the wall clock is ahead of UTC at an instant.
CREATE FUNCTION recurring._offset(instant bigint, rules text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_part('epoch', timezone(rules, to_timestamp(instant)))::bigint - instant;

-- The instant in (low, high] at which the clocks change. The offsets at the two ends must differ.
CREATE FUNCTION recurring._clock_change(low bigint, high bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(low, rules);
    middle bigint;
BEGIN
    WHILE high - low > 1 LOOP
        middle := (low + high) >> 1;
        IF recurring._offset(middle, rules) = old_offset THEN
            low := middle;
        ELSE
            high := middle;
        END IF;
    END LOOP;
    RETURN high;
END $$;

-- The first instant at which the wall clock shows that time or a later one.
CREATE FUNCTION recurring._first_pass(wall bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(wall - 86400, rules);
    new_offset bigint := recurring._offset(wall - old_offset, rules);
BEGIN
    IF new_offset = old_offset OR recurring._offset(wall - new_offset, rules) = new_offset THEN
        RETURN wall - new_offset;
    END IF;
    RETURN recurring._clock_change(wall - new_offset, wall - old_offset, rules);
END $$;

-- A wall-clock time as an instant: the first pass of a time that repeats, the end of the gap for one that is skipped.
CREATE FUNCTION recurring._instant(wall timestamp, zone text) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    rules text := recurring._zone_rules(zone);
    whole timestamp := date_trunc('second', wall);
    instant timestamptz;
BEGIN
    IF NOT isfinite(wall) THEN
        RETURN timezone(':UTC', wall);
    END IF;
    instant := to_timestamp(recurring._first_pass(date_part('epoch', whole)::bigint, rules));
    IF wall > whole AND timezone(rules, instant) = whole THEN
        RETURN timezone(':UTC', timezone(':UTC', instant) + (wall - whole));
    END IF;
    RETURN instant;
END $$;
