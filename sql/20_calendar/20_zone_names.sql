-- Checks a time zone, and gives the form that is stored and shown.
CREATE FUNCTION recurring._zone(time_zone text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF time_zone IS NULL OR time_zone = 'UTC' COLLATE "C" THEN
        RETURN 'UTC';
    END IF;
    RETURN coalesce(recurring._known_zone(time_zone COLLATE "C"), recurring._refuse_zone('time_zone', time_zone));
END $$;

-- The stored form of a zone, or NULL if there is no such zone.
-- pg_timezone_names reads every zone file on each call, so the test is to use the name. Catching the failure takes a
-- subtransaction, which is why nothing that parses a schedule is PARALLEL SAFE.
CREATE FUNCTION recurring._known_zone(typed text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Nearly every name looks like "Europe/Berlin", and can stay as it is.
    IF split_part(typed, '/', 1) IN ('Europe', 'America', 'Asia', 'Australia', 'Africa', 'Pacific', 'Atlantic')
        AND typed = initcap(typed) AND ascii(right(typed, 1)) > ascii(' ')
    THEN
        RETURN CASE WHEN timezone(':' || typed, timestamptz 'epoch') IS NOT NULL THEN typed END;
    END IF;
    RETURN recurring._respelled_zone(btrim(typed, E' \t\r\n'));
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;

-- Offsets become "+HH:MM". A name gets the letter case of its file, which setting TimeZone reports; the SET clause
-- puts the connection's own zone back.
CREATE FUNCTION recurring._respelled_zone(typed text) RETURNS text
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    parts text[];
BEGIN
    IF left(typed, 1) IN ('+', '-') THEN
        parts := regexp_match(typed, '^(.)(0[0-9]|1[0-5]|[0-9](?=:)):?((?<=:)[0-5][0-9]|(?<!:)(?:[0-5][0-9])?)$');
        RETURN parts[1] || lpad(parts[2], 2, '0') || ':' || lpad(parts[3], 2, '0');
    END IF;
    -- "localtime" and "posixrules" differ from server to server; "right/" counts leap seconds.
    IF typed !~ '^[A-Za-z][-+/_A-Za-z0-9]*$' OR octet_length(typed) >= 64
        OR lower(split_part(typed, '/', 1)) IN ('localtime', 'posixrules', 'posix', 'right')
    THEN
        RETURN NULL;
    END IF;
    RETURN ltrim(set_config('TimeZone', ':' || typed, true), ':');
END $$;

-- Refuses an unknown zone. It returns text only so that it can stand in a COALESCE.
CREATE FUNCTION recurring._refuse_zone(field text, typed text, schedule text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    zone text COLLATE "C" := lower(btrim(typed) COLLATE "C");
    hint text := 'Use an IANA name such as Europe/Berlin, or an offset such as +05:30.';
BEGIN
    IF schedule IS NOT NULL THEN
        hint := hint || ' If this is a crontab line, leave out the command.';
    END IF;
    IF zone ~ '^[-+]' THEN
        hint := 'Write an offset as +05:30 or -0800, east positive, from -15:59 to +15:59.';
    ELSIF zone ~ '^(utc|gmt) ?[-+]' THEN
        hint := 'Tools disagree on the sign of such a name. Write the offset alone, east positive, such as +03:00.';
    ELSIF zone IN ('localtime', 'posixrules') THEN
        hint := 'That name means something else on each server. ' || hint;
    ELSIF typed COLLATE "C" ~ '^[A-Z]{1,3}T$' THEN
        hint := 'An abbreviation does not say when the clocks change. ' || hint;
    ELSIF recurring._windows_zone(zone) IS NOT NULL THEN
        hint := format('That name is one of Windows. Write %s.', recurring._windows_zone(zone));
    ELSIF length(zone) < 64 THEN
        hint := coalesce('Did you mean ' || recurring._similar_zone(zone) || '?', hint);
    END IF;
    PERFORM recurring._refuse(field, coalesce(schedule, typed),
        CASE WHEN schedule IS NULL THEN 'unknown time zone' ELSE 'unknown time zone ' || recurring._shown(typed) END,
        hint);
    RETURN NULL;
END $$;

-- The zone whose name, or whose city, shares most pairs of letters with a misspelt one.
CREATE FUNCTION recurring._similar_zone(typed text) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH pairs AS (
        SELECT DISTINCT substr('/' || replace(typed, ' ', '_') || '/', place, 2) AS pair
        FROM generate_series(1, length(typed) + 1) AS place
    )
    SELECT zone.name
    FROM pg_timezone_names AS zone,
        LATERAL (VALUES (lower(zone.name COLLATE "C")), (lower(split_part(zone.name, '/', -1) COLLATE "C")))
            AS spelling (letters),
        LATERAL (
            SELECT 2.0 * count(*) / (length(typed) + length(letters) + 2)
            FROM pairs WHERE strpos('/' || letters || '/', pair) > 0
        ) AS likeness (score)
    WHERE score >= 0.6 AND zone.name !~ '^(posix|right|localtime)'
    ORDER BY score DESC, zone.name
    LIMIT 1;
END;
