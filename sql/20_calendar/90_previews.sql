-- The public face of the calendar. NULL and '@manual' are schedules too: they name no instant.

CREATE FUNCTION recurring._names_no_instant(schedule text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN schedule IS NULL OR (
    strpos(schedule COLLATE "C", '@') > 0 AND lower(btrim(schedule, E' \t\n\r') COLLATE "C") = '@manual');

CREATE FUNCTION recurring.next_occurrence(
    schedule text, after timestamptz DEFAULT recurring._now(), time_zone text DEFAULT NULL,
    start_at timestamptz DEFAULT NULL, name text DEFAULT NULL
) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timing recurring._timing;
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN NULL;
    END IF;
    after := coalesce(after, recurring._now());
    timing := recurring._parse(schedule, time_zone, name);
    RETURN recurring._next(recurring._anchored(timing, coalesce(start_at, after)),
        greatest(after, start_at - interval '1 microsecond'), coalesce(start_at, after), NULL);
END $$;
COMMENT ON FUNCTION recurring.next_occurrence IS
    'The first instant that a schedule names, strictly after "after" and not before start_at. NULL if there is none.';

CREATE FUNCTION recurring.occurrences(
    schedule text, after timestamptz DEFAULT recurring._now(), max_count integer DEFAULT 10,
    time_zone text DEFAULT NULL, start_at timestamptz DEFAULT NULL, name text DEFAULT NULL
) RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timing recurring._timing;
BEGIN
    IF (max_count BETWEEN 0 AND 1000000) IS NOT TRUE THEN
        PERFORM recurring._refuse('max_count', max_count::text, 'it must be from 0 to 1000000',
            'For more, ask again with the last instant as "after".');
    ELSIF recurring._names_no_instant(schedule) THEN
        RETURN;
    END IF;
    after := coalesce(after, recurring._now());
    timing := recurring._parse(schedule, time_zone, name);
    RETURN QUERY SELECT * FROM recurring._series(recurring._anchored(timing, coalesce(start_at, after)),
        greatest(after, start_at - interval '1 microsecond'), 'infinity', max_count, coalesce(start_at, after), NULL);
END $$;
COMMENT ON FUNCTION recurring.occurrences IS
    'The instants that a schedule names, oldest first, strictly after "after" and not before start_at.';

CREATE FUNCTION recurring.describe(schedule text, time_zone text DEFAULT NULL, name text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN CASE WHEN schedule IS NOT NULL THEN 'Only when asked' END;
    END IF;
    RETURN recurring._describe(recurring._parse(schedule, time_zone, name)) || CASE
        WHEN name IS NULL AND strpos(schedule COLLATE "C", '~') > 0 THEN ' (an example: ~ depends on the job''s name)'
        ELSE ''
    END;
END $$;
COMMENT ON FUNCTION recurring.describe IS 'A schedule in English.';

CREATE FUNCTION recurring.schedule_zone(schedule text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    zone text;
BEGIN
    IF recurring._names_no_instant(schedule) THEN
        RETURN NULL;
    ELSIF octet_length(schedule) <= 65536 AND recurring._is_rrule(schedule) THEN
        -- Whether the rest of the rule is valid can depend on the zone that it is then given.
        RETURN (SELECT min(l.zone) FROM recurring._ical_lines(schedule COLLATE "C") l WHERE l.name = 'DTSTART');
    END IF;
    zone := (recurring._parse(schedule, NULL, NULL)).zone;
    -- UTC is also what a schedule gets that names no zone.
    RETURN CASE WHEN zone <> 'UTC' OR schedule COLLATE "C" ~* 'utc[[:space:]]*$' THEN zone END;
END $$;
COMMENT ON FUNCTION recurring.schedule_zone IS 'The time zone that a schedule itself names, or NULL if it names none.';
