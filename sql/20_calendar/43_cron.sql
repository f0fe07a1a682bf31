-- Whether the sixth word of a cron schedule is a weekday field, rather than a zone or the start of a command.
CREATE FUNCTION recurring._is_weekday_field(word text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN word ~ '^([0-9*?,]|~($|[^/])|~?[/#%][0-9]|-[0-9]?$|l$|(sun|mon|tue|wed|thu|fri|sat)([a-z]*day)?l?($|[^a-z_.]))';

-- The zone of a cron schedule that has words left after its fields.
CREATE FUNCTION recurring._trailing_zone(schedule text, rest text[], time_zone text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    zone text := recurring._known_zone(rest[1]);
BEGIN
    IF zone IS NULL AND rest[1] ~ '^([*?]|[0-9]{4})([-,/][-,/0-9]*)?$' THEN
        PERFORM recurring._refuse('schedule', schedule, recurring._shown(rest[1]) || ' stands where a year field would',
            'There is no year field: leave it out, and limit the years with start_at and end_at. '
            'Quartz counts weekdays from 1 for Sunday; here Sunday is 0 or 7.');
    ELSIF cardinality(rest) > 1 AND recurring._known_zone(array_to_string(rest, '_')) IS NOT NULL THEN
        RETURN recurring._refuse_zone('schedule', array_to_string(rest, ' '), schedule);  -- "America/New York"
    ELSIF cardinality(rest) > 1 OR (zone IS NULL AND rest[1] !~ '^([-+][0-9:]+|[A-Za-z][-+/_A-Za-z0-9]*)$') THEN
        PERFORM recurring._refuse('schedule', schedule,
            'unexpected text ' || recurring._shown(array_to_string(rest[1 + (zone IS NOT NULL)::integer:], ' ')),
            'Only a time zone may follow the fields. If this is a crontab line, leave out the user and the command: '
            'pass SQL as sql, or name a handler.');
    ELSIF zone IS NULL THEN
        RETURN recurring._refuse_zone('schedule', rest[1], schedule);
    ELSIF time_zone IS NOT NULL AND lower(recurring._zone(time_zone)) <> lower(zone) THEN
        PERFORM recurring._refuse('time_zone', time_zone, 'the schedule ends in another zone, ' || zone,
            'Give the zone once: in the schedule, or as time_zone.');
    END IF;
    RETURN zone;
END $$;

-- Fills in the day, month and weekday fields.
CREATE FUNCTION recurring._with_cron_dates(
    t recurring._timing, schedule text, day text, month text, weekday text, name text
) RETURNS recurring._timing
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF day <> '*' THEN
        IF strpos(day, 'w') > 0 AND day NOT IN ('lw', 'fw') THEN
            t := recurring._with_nearest_days(t, schedule, recurring._without_and(day), name);
        ELSE
            t.days := recurring._cron_field(schedule, recurring._without_and(day), 'day', 1, 31, name);
        END IF;
    END IF;
    IF month <> '*' THEN
        t.months := recurring._cron_field(schedule, month, 'month', 1, 12, name)::integer;
    END IF;
    IF weekday <> '*' THEN
        IF strpos(weekday, '#') + strpos(weekday, '%') + strpos(weekday, 'l') > 0 THEN
            t := recurring._with_weekday_terms(t, schedule, recurring._without_and(weekday), name);
        ELSE
            t.weekdays := recurring._every_week(
                recurring._cron_field(schedule, recurring._without_and(weekday), 'weekday', 0, 7, name));
        END IF;
        IF t.days IS NULL THEN
            IF t.cycles IS NULL THEN
                RETURN t;
            END IF;
        ELSIF day !~ '^,*[*?]|&$' AND weekday !~ '^,*[*?]|&$' THEN
            t.either := true;
        END IF;
    ELSIF t.months IS NULL OR t.days & x'0fffffff'::bigint <> 0 THEN
        RETURN t;  -- some month has every day, and every month has days 1 to 28
    END IF;
    IF NOT recurring._has_dates(t) THEN
        PERFORM recurring._refuse('schedule', schedule, 'no date has that day, month and weekday, so it never fires',
            'Check the day against the month. L is the last day of any month.');
    END IF;
    RETURN t;
END $$;

-- "words" is the schedule split at white space: five or more.
CREATE FUNCTION recurring._parse_cron(schedule text, words text[], time_zone text, name text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
BEGIN
    t.kind := 'cron';
    t.seconds := 1;
    IF cardinality(words) > 5 THEN
        -- A stray comma is allowed, as in fugit, but not where the space beside it could have added a field.
        IF array_to_string(words[:7], ' ') ~ ', | ,'
           AND (cardinality(words) > 6 OR recurring._is_weekday_field(lower(words[6]))) THEN
            PERFORM recurring._refuse('schedule', schedule, 'a space beside a comma splits a field in two',
                format('Write a list without spaces: %s.',
                       recurring._shown(regexp_replace(array_to_string(words, ' '), ' ?, ?', ',', 'g'))));
        ELSIF recurring._is_weekday_field(lower(words[6])) THEN
            t.seconds := recurring._cron_field(schedule, lower(words[1]), 'second', 0, 60, name);
            words := words[2:];
        END IF;
        IF cardinality(words) > 5 THEN
            t.zone := recurring._trailing_zone(schedule, words[6:], time_zone);
        END IF;
    END IF;

    t.minutes := CASE words[1] WHEN '0' THEN 1 WHEN '*' THEN (1::bigint << 60) - 1
        ELSE recurring._cron_field(schedule, lower(words[1]), 'minute', 0, 60, name) END;
    IF words[2] = '*' THEN
        t.hours := (1 << 24) - 1;
        t.fixed := false;
    ELSE
        t.hours := recurring._cron_field(schedule, lower(words[2]), 'hour', 0, 24, name)::integer;
        t.fixed := NOT (starts_with(ltrim(words[1], ','), '*') OR starts_with(ltrim(words[2], ','), '*'));
    END IF;
    IF words[3] <> '*' OR words[4] <> '*' OR words[5] <> '*' THEN
        t := recurring._with_cron_dates(t, schedule, lower(words[3]), lower(words[4]), lower(words[5]), name);
    END IF;
    t.zone := coalesce(t.zone, recurring._zone(time_zone));
    RETURN t;
END $$;

-- A day or weekday field without the & that asks for both to match.
CREATE FUNCTION recurring._without_and(field text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN field LIKE '_%&' THEN left(field, -1) ELSE field END;

-- The five fields that a word such as @daily stands for.
CREATE FUNCTION recurring._macro_fields(schedule text, macro text) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    fields text[] := CASE
        WHEN macro = '@hourly' THEN '{0,*,*,*,*}'::text[]
        WHEN macro IN ('@daily', '@midnight') THEN '{0,0,*,*,*}'
        WHEN macro = '@noon' THEN '{0,12,*,*,*}'
        WHEN macro = '@weekly' THEN '{0,0,*,*,0}'
        WHEN macro = '@monthly' THEN '{0,0,1,*,*}'
        WHEN macro IN ('@yearly', '@annually') THEN '{0,0,1,1,*}'
    END;
BEGIN
    IF macro IN ('@reboot', '@restart') THEN
        PERFORM recurring._refuse('schedule', schedule, 'a job belongs to the database, and no one machine starts it',
            'Use the schedule ''@manual'', and call recurring.run_now when your program starts.');
    ELSIF fields IS NULL THEN
        PERFORM recurring._refuse('schedule', schedule, 'unknown word ' || recurring._shown(macro),
            'Use @yearly, @annually, @monthly, @weekly, @daily, @midnight, @noon, @hourly, @every 90s, '
            'or @manual by itself.');
    END IF;
    RETURN fields;
END $$;
