-- Whether the sixth word of a cron schedule is a weekday field, and not a zone. No zone starts like a weekday.
CREATE FUNCTION recurring._is_weekday_field(word text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN ascii(word) BETWEEN ascii('a') AND ascii('z') THEN
        left(word, 3) IN ('sun', 'mon', 'tue', 'wed', 'thu', 'fri', 'sat') OR word = 'l'
    ELSE NOT starts_with(word, '+') AND NOT (starts_with(word, '-') AND length(word) > 2)
END;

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

-- "words" is the schedule split at white space: five or more.
CREATE FUNCTION recurring._parse_cron(schedule text, words text[], time_zone text, name text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    n integer := 0;  -- 1 if the first word is the second
    minute text;
    hour text;
    day text;
    weekday text;
    both_match boolean;
BEGIN
    IF cardinality(words) > 5 THEN
        n := recurring._is_weekday_field(lower(words[6]))::integer;
        IF n = 1 AND words[6] ~ '^/[^0-9]' THEN
            n := 0;  -- a command's path
        END IF;
    END IF;
    minute := words[n + 1];
    hour := words[n + 2];
    day := lower(words[n + 3]);
    weekday := lower(words[n + 5]);

    t.kind := 'cron';
    t.seconds := CASE n WHEN 0 THEN 1 ELSE recurring._cron_field(schedule, lower(words[1]), 'second', 0, 60, name) END;
    t.minutes := CASE minute WHEN '0' THEN 1 WHEN '*' THEN (1::bigint << 60) - 1
        ELSE recurring._cron_field(schedule, lower(minute), 'minute', 0, 60, name) END;
    t.hours := CASE hour WHEN '0' THEN 1 WHEN '*' THEN (1 << 24) - 1
        ELSE recurring._cron_field(schedule, lower(hour), 'hour', 0, 24, name)::integer END;
    t.fixed := hour <> '*' AND ascii(ltrim(minute, ',')) <> ascii('*') AND ascii(ltrim(hour, ',')) <> ascii('*');

    IF day <> '*' THEN
        t.days := recurring._cron_field(schedule, recurring._without_and(day), 'day', 1, 31, name);
    END IF;
    IF words[n + 4] <> '*' THEN
        t.months := nullif(recurring._cron_field(schedule, lower(words[n + 4]), 'month', 1, 12, name), 4095)::integer;
    END IF;
    IF weekday = '*' THEN
        NULL;
    ELSIF strpos(weekday, '#') + strpos(weekday, '%') + strpos(weekday, 'l') > 0 THEN
        t := recurring._with_weekday_terms(t, schedule, recurring._without_and(weekday), name);
    ELSE
        t.weekdays := recurring._every_week(
            recurring._cron_field(schedule, recurring._without_and(weekday), 'weekday', 0, 7, name));
    END IF;
    IF t.days IS NOT NULL AND t.weekdays IS NOT NULL THEN
        both_match := left(ltrim(day, ','), 1) IN ('*', '?') OR left(ltrim(weekday, ','), 1) IN ('*', '?')
            OR day LIKE '%&' OR weekday LIKE '%&';
        t.either := nullif(NOT both_match, false);
    END IF;

    t.zone := CASE
        WHEN cardinality(words) > n + 5 THEN recurring._trailing_zone(schedule, words[n + 6:], time_zone)
        WHEN time_zone IS NULL OR time_zone = 'UTC' THEN 'UTC'
        ELSE coalesce(recurring._known_zone(time_zone), recurring._refuse_zone('time_zone', time_zone))
    END;
    -- Days 1 to 28 come in every month.
    IF (t.days IS NOT NULL AND (t.weekdays IS NOT NULL OR t.days & x'0fffffff'::bigint = 0)) OR t.cycles IS NOT NULL THEN
        IF NOT recurring._has_dates(t) THEN
            PERFORM recurring._refuse('schedule', schedule, 'no date has that day, month and weekday, so it never fires',
                'Check the day against the month. L is the last day of any month.');
        END IF;
    END IF;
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
