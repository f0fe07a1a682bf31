-- The parts of an RRULE line, such as FREQ=WEEKLY;BYDAY=MO,TH, in upper case. "schedule" is the whole text, for errors.

CREATE FUNCTION recurring._rrule_weekday_codes() RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{SU,MO,TU,WE,TH,FR,SA}'::text[];

-- A list of numbers from "low" to "high". A part that counts from both ends has no 0.
CREATE FUNCTION recurring._rrule_numbers(schedule text, part text, list text, low integer, high integer)
RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    number integer;
    numbers integer[];
BEGIN
    FOREACH item IN ARRAY recurring._list_items(list) LOOP
        number := CASE WHEN item ~ '^[-+]?[0-9]{1,9}$' THEN item::integer END;
        IF (number BETWEEN low AND high AND (number <> 0 OR low = 0)) IS NOT TRUE THEN
            PERFORM recurring._refuse('schedule', schedule,
                format('%s in %s is not a whole number from %s', recurring._shown(item), part,
                    CASE WHEN low < 0 THEN format('1 to %s or %s to -1', high, low) ELSE low || ' to ' || high END),
                'A list has commas between its values, and no ranges: BYHOUR=9,10,11.');
        END IF;
        numbers := numbers || number;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(numbers) ORDER BY 1);
END $$;

-- BYDAY, in the form of _rrule.weekdays.
CREATE FUNCTION recurring._rrule_weekdays(schedule text, list text) RETURNS integer[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    item text;
    weekday integer;
    terms integer[];
BEGIN
    FOREACH item IN ARRAY recurring._list_items(list) LOOP
        weekday := array_position(recurring._rrule_weekday_codes(), right(item, 2)) - 1;
        IF weekday IS NULL OR left(item, -2) !~ '^([-+]?(0?[1-9]|[1-4][0-9]|5[0-3]))?$' THEN
            PERFORM recurring._refuse('schedule', schedule, recurring._shown(item) || ' in BYDAY is not a weekday',
                'Write MO, TU, WE, TH, FR, SA or SU. 2MO is the second Monday, and -1FR the last Friday.');
        END IF;
        terms := terms || (7 * coalesce(nullif(left(item, -2), '')::integer, 0) + weekday);
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(terms) ORDER BY 1);
END $$;

-- Adds one part to a rule.
CREATE FUNCTION recurring._with_rrule_part(INOUT r recurring._rrule, schedule text, part text, value text)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF part IN ('INTERVAL', 'COUNT') AND (recurring._natural(value) BETWEEN 1 AND 999999998) IS NOT TRUE THEN
        PERFORM recurring._refuse('schedule', schedule, format('%s is not a whole number from 1 to 999999998', part),
            format('Leave %s out, or give it one number, as in %1$s=2.', part));
    END IF;
    CASE part
        WHEN 'FREQ' THEN r.frequency := lower(value);
        WHEN 'INTERVAL' THEN r.every := value::integer;
        WHEN 'COUNT' THEN r.count := value::integer;
        WHEN 'UNTIL' THEN
            IF value LIKE '%Z' THEN
                r.until_instant := recurring._ical_wall(schedule, value);
            ELSE
                -- A date without a time includes the whole of that day.
                r.until_time := recurring._ical_wall(schedule, value) + CASE length(value) WHEN 8 THEN 86399 ELSE 0 END;
            END IF;
        WHEN 'WKST' THEN r.week_start := array_position(recurring._rrule_weekday_codes(), value) - 1;
        WHEN 'BYDAY' THEN r.weekdays := recurring._rrule_weekdays(schedule, value);
        WHEN 'BYMONTH' THEN r.months := recurring._rrule_numbers(schedule, part, value, 1, 12);
        WHEN 'BYWEEKNO' THEN r.weeks := recurring._rrule_numbers(schedule, part, value, -53, 53);
        WHEN 'BYYEARDAY' THEN r.year_days := recurring._rrule_numbers(schedule, part, value, -366, 366);
        WHEN 'BYMONTHDAY' THEN r.month_days := recurring._rrule_numbers(schedule, part, value, -31, 31);
        WHEN 'BYHOUR' THEN r.hours := recurring._rrule_numbers(schedule, part, value, 0, 23);
        WHEN 'BYMINUTE' THEN r.minutes := recurring._rrule_numbers(schedule, part, value, 0, 59);
        WHEN 'BYSECOND' THEN r.seconds := recurring._rrule_numbers(schedule, part, value, 0, 60);
        WHEN 'BYSETPOS' THEN r.positions := recurring._rrule_numbers(schedule, part, value, -366, 366);
        ELSE PERFORM recurring._refuse('schedule', schedule, 'unknown rule part ' || recurring._shown(part), CASE
            WHEN part IN ('DTSTART', 'TZID', 'EXDATE') THEN 'DTSTART and EXDATE go on lines of their own, as in '
                'DTSTART;TZID=Europe/Berlin:20270104T090000.'
            ELSE 'The parts are FREQ, INTERVAL, COUNT, UNTIL, WKST, BYSECOND, BYMINUTE, BYHOUR, BYDAY, BYMONTHDAY, '
                'BYYEARDAY, BYWEEKNO, BYMONTH and BYSETPOS.'
        END);
    END CASE;
END $$;

-- Refuses the combinations that RFC 5545 forbids, and that libraries therefore read in different ways.
CREATE FUNCTION recurring._check_rrule(r recurring._rrule, schedule text) RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    nth_weekday boolean := NOT r.weekdays <@ '{0,1,2,3,4,5,6}'::integer[];
    fault text[] := CASE
        WHEN recurring._frequency_seconds(r.frequency) IS NULL THEN ARRAY['it needs a known FREQ',
            'FREQ is YEARLY, MONTHLY, WEEKLY, DAILY, HOURLY, MINUTELY or SECONDLY.']
        WHEN r.week_start IS NULL THEN ARRAY['WKST is not a weekday', 'Write MO, TU, WE, TH, FR, SA or SU.']
        WHEN recurring._frequency_seconds(r.frequency) * r.every > 366000 * 86400::bigint THEN
            ARRAY['INTERVAL is more than 1000 years', 'For a rule that fires once, write COUNT=1.']
        WHEN r.count IS NOT NULL AND coalesce(r.until_time, r.until_instant) IS NOT NULL THEN
            ARRAY['it has both COUNT and UNTIL', 'Keep one of them. A job''s end_at or max_runs can be the other.']
        WHEN r.weeks IS NOT NULL AND r.frequency <> 'yearly' THEN
            ARRAY['BYWEEKNO needs FREQ=YEARLY', 'Write FREQ=YEARLY, and name the days of those weeks with BYDAY.']
        WHEN r.year_days IS NOT NULL AND r.frequency IN ('daily', 'weekly', 'monthly') THEN
            ARRAY['BYYEARDAY does not go with that FREQ', 'Write FREQ=YEARLY.']
        WHEN r.month_days IS NOT NULL AND r.frequency = 'weekly' THEN
            ARRAY['BYMONTHDAY does not go with FREQ=WEEKLY', 'Write FREQ=MONTHLY.']
        WHEN nth_weekday AND (r.frequency NOT IN ('monthly', 'yearly') OR r.weeks IS NOT NULL) THEN
            ARRAY['a numbered weekday needs FREQ=MONTHLY, or FREQ=YEARLY without BYWEEKNO',
                'For every second Monday, write FREQ=WEEKLY;INTERVAL=2;BYDAY=MO.']
        WHEN r.positions IS NOT NULL AND NOT recurring._restricts_dates(r)
            AND num_nonnulls(r.hours, r.minutes, r.seconds) = 0 THEN
            ARRAY['BYSETPOS needs another BY part to choose from',
                'The last business day of the month is FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1.']
    END;
BEGIN
    IF fault IS NOT NULL THEN
        PERFORM recurring._refuse('schedule', schedule, fault[1], fault[2]);
    END IF;
END $$;

CREATE FUNCTION recurring._parse_rrule_parts(schedule text, line text) RETURNS recurring._rrule
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    r recurring._rrule;
    item text;
    part text;
    value text;
    seen text[] := '{}'::text[];
BEGIN
    r.every := 1;
    r.week_start := 1;
    FOREACH item IN ARRAY array_remove(string_to_array(line, ';'), '') LOOP
        part := split_part(item, '=', 1);
        value := substr(item, length(part) + 2);
        IF value = '' OR part = ANY (seen) THEN
            PERFORM recurring._refuse('schedule', schedule,
                recurring._shown(part) || CASE value WHEN '' THEN ' has no value' ELSE ' is given twice' END,
                'Write each part once, with semicolons between them: FREQ=WEEKLY;BYDAY=MO,TH.');
        END IF;
        r := recurring._with_rrule_part(r, schedule, part, value);
        seen := seen || part;
    END LOOP;
    PERFORM recurring._check_rrule(r, schedule);
    RETURN r;
END $$;
