-- An RRULE schedule: the rule, and the DTSTART and EXDATE lines that iCalendar puts around it.

CREATE FUNCTION recurring._is_rrule(schedule text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN schedule COLLATE "C" ~* '(^|[[:space:];:])FREQ *=|^[[:space:]]*(DTSTART|RRULE|EXDATE|BEGIN)[:;]';

-- The wall-clock time that 20270104T090000 spells. A date alone is its midnight, and a Z at the end is not looked at.
CREATE FUNCTION recurring._ical_wall(schedule text, value text) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    f integer[] := regexp_match(value,
        '^([1-9][0-9]{3})(0[1-9]|1[0-2])([0-3][0-9])(?:T([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])Z?)?$')::integer[];
    day date := make_date(f[1], f[2], 1) + (f[3] - 1);
BEGIN
    IF (date_part('month', day::timestamp) = f[2]) IS NOT TRUE THEN
        PERFORM recurring._refuse('schedule', schedule, recurring._shown(value) || ' is not a date or a time',
            'Write 20270104 for a date, 20270104T090000 for a local time, or 20270104T090000Z for one in UTC.');
    END IF;
    RETURN recurring._midnight(day) + coalesce(f[4] * 3600 + f[5] * 60 + f[6], 0);
END $$;

-- The lines of the text, each with its name, the zone that it names, and its value in upper case.
-- iCalendar folds a long line by starting the next with a space. A known name starts a line after any white space, so
-- that the text may be indented, or be typed on one line.
CREATE FUNCTION recurring._ical_lines(schedule text) RETURNS TABLE (name text, zone text, value text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unfolded text COLLATE "C" := schedule;
    line text COLLATE "C";
    pieces text[] COLLATE "C";
    typed text COLLATE "C";
BEGIN
    IF strpos(unfolded, E'\\') > 0 THEN
        PERFORM recurring._refuse('schedule', schedule, 'it holds a backslash',
            'Put a real line break, or a space, between the lines.');
    END IF;
    unfolded := regexp_replace(unfolded, '[[:space:]]((DTSTART|DTEND|DURATION|RRULE|RDATE|EXDATE|EXRULE)[:;])',
        E'\n\\1', 'gi');
    unfolded := regexp_replace(unfolded, '([0-9Z])[[:space:]]+FREQ=', E'\\1\nFREQ=', 'gi');
    unfolded := regexp_replace(translate(unfolded, E'\r', E'\n'), E'\n+[ \t]+(?![ \t\n])', '', 'g');
    FOREACH line IN ARRAY string_to_array(unfolded, E'\n') LOOP
        line := btrim(line, E' \t');
        CONTINUE WHEN line = '';
        -- A rule may come without its name. A parameter in quotation marks may hold a colon.
        pieces := regexp_match(CASE WHEN line ~* '^[A-Z]+ *=' THEN 'RRULE:' || line ELSE line END,
            '^([-A-Za-z]+)((?:;(?:[^":]|"[^"]*")*)?):(.*)$');
        name := upper(pieces[1]);
        IF (name IN ('DTSTART', 'DTEND', 'DURATION', 'RRULE', 'EXDATE')) IS NOT TRUE THEN
            PERFORM recurring._refuse('schedule', schedule, format('the line %s is not read', recurring._shown(line)),
                CASE name
                    WHEN 'RDATE' THEN 'For an extra occurrence, enqueue a run for that time.'
                    WHEN 'EXRULE' THEN 'Leave dates out with EXDATE, or with the job''s except_calendar.'
                    ELSE 'Give one RRULE line, and perhaps DTSTART and EXDATE lines, such as '
                        'DTSTART;TZID=Europe/Berlin:20270104T090000.'
                END);
        END IF;
        -- The length of an event says nothing about when it starts.
        CONTINUE WHEN name IN ('DTEND', 'DURATION');
        typed := btrim((regexp_match(pieces[2], ';TZID=("[^"]*"|[^;]*)', 'i'))[1], '"');
        zone := CASE WHEN typed IS NOT NULL
            THEN coalesce(recurring._known_zone(coalesce(recurring._windows_zone(typed), typed)),
                          recurring._refuse_zone('schedule', typed)) END;
        value := upper(translate(pieces[3], E' \t', ''));
        IF name = 'DTSTART' AND value LIKE '%Z' THEN
            IF zone NOT IN ('UTC', 'Etc/UTC') THEN
                PERFORM recurring._refuse('schedule', schedule, 'DTSTART has a TZID, but its Z says UTC',
                    'Leave out the Z, and give the time that the clocks show in that zone.');
            END IF;
            zone := coalesce(zone, 'UTC');
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- iCalendar reads a time that the clocks skip with the offset from before the gap, so its 02:30 is the instant 03:30.
-- This gives the skipped wall-clock time that an instant stands for in that way, or NULL.
CREATE FUNCTION recurring._ical_skipped_wall(instant bigint, rules text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    old_offset bigint := recurring._offset(instant - 86400, rules);
    gap bigint := recurring._offset(instant, rules) - old_offset;
BEGIN
    RETURN CASE WHEN gap > 0 AND recurring._offset(instant - gap, rules) = old_offset THEN instant + old_offset END;
END $$;

-- Adds the values of the EXDATE lines. Each line has its list, and its zone or NULL. "zone" is the rule's own.
CREATE FUNCTION recurring._with_exceptions(
    INOUT r recurring._rrule, schedule text, lists text[], zones text[], zone text
)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    SELECT array_agg(DISTINCT wall ORDER BY wall) FILTER (WHERE length(item) = 8),
        array_agg(DISTINCT own_wall ORDER BY own_wall) FILTER (WHERE length(item) > 8 AND own_wall IS NOT NULL),
        array_agg(DISTINCT instant ORDER BY instant) FILTER (WHERE length(item) > 8 AND given <> zone)
    INTO r.except_days, r.except_times, r.except_instants
    FROM unnest(lists, zones) AS lines (list, tzid), unnest(array_remove(string_to_array(list, ','), '')) AS item,
        recurring._ical_wall(schedule, item) AS wall,
        coalesce(CASE WHEN item LIKE '%Z' THEN 'UTC' END, tzid, zone) AS given,
        recurring._first_pass(wall, recurring._zone_rules(given)) AS instant,
        LATERAL (SELECT CASE given WHEN zone THEN wall
            ELSE recurring._ical_skipped_wall(instant, recurring._zone_rules(zone)) END) AS own (own_wall);
END $$;

CREATE FUNCTION recurring._parse_rrule(schedule text, time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    r recurring._rrule;
    given record;
    start bigint;
BEGIN
    SELECT array_agg(value) FILTER (WHERE name = 'RRULE') AS rules,
        array_agg(value) FILTER (WHERE name = 'DTSTART') AS starts,
        min(zone) FILTER (WHERE name = 'DTSTART') AS zone,
        array_agg(value) FILTER (WHERE name = 'EXDATE') AS exceptions,
        array_agg(zone) FILTER (WHERE name = 'EXDATE') AS exception_zones
    INTO given FROM recurring._ical_lines(schedule);
    IF cardinality(given.rules) IS DISTINCT FROM 1 OR cardinality(given.starts) > 1 THEN
        PERFORM recurring._refuse('schedule', schedule, 'it needs one RRULE line, and one DTSTART at most',
            'Make a job of each rule. For a job that runs once, leave out the schedule and give start_at.');
    ELSIF time_zone IS NOT NULL AND lower(recurring._zone(time_zone)) <> lower(given.zone) THEN
        PERFORM recurring._refuse('time_zone', time_zone, 'the schedule''s DTSTART is in another zone, ' || given.zone,
            'Give the zone once. For time_zone to decide, write DTSTART in local time, with no TZID and no Z.');
    END IF;

    t.kind := 'rrule';
    t.zone := coalesce(given.zone, recurring._zone(time_zone));
    r := recurring._parse_rrule_parts(schedule, given.rules[1] COLLATE "C");
    t.fixed := r.hours IS NOT NULL OR recurring._frequency_seconds(r.frequency) * r.every > 3600;
    IF given.exceptions IS NOT NULL THEN
        r := recurring._with_exceptions(r, schedule, given.exceptions, given.exception_zones, t.zone);
    END IF;
    t.rrule := r;

    IF given.starts IS NULL THEN
        PERFORM recurring._check_some_start_fires(t, schedule);
        RETURN t;
    END IF;
    start := recurring._ical_wall(schedule, given.starts[1]);
    IF r.until_time < start OR r.until_instant < recurring._first_pass(start, recurring._zone_rules(t.zone)) THEN
        PERFORM recurring._refuse('schedule', schedule, 'UNTIL is before DTSTART, so it never fires',
            'Check both dates. A time that ends in Z is in UTC.');
    END IF;
    RETURN recurring._rrule_from(t, start, schedule);
END $$;

-- Refuses a rule that no start could make fire, such as one for the 30th of February, before its start is known.
CREATE FUNCTION recurring._check_some_start_fires(t recurring._timing, schedule text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule := t.rrule;
BEGIN
    r.every := 1;
    r.count := NULL;
    t.rrule := r;
    PERFORM recurring._rrule_from(t, 0, schedule);
END $$;
