-- "90 seconds", "1h30m" or "PT90M", in lower case, as {months, days, seconds}. NULL if it is no such text.
CREATE FUNCTION recurring._duration(spelled text) RETURNS numeric[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    words text[] := string_to_array(spelled, ' ');
    unit integer;  -- 1 for years to 7 for seconds
    amounts numeric[] := array_fill(NULL::numeric, '{7}');
BEGIN
    IF cardinality(words) <> 2 OR recurring._natural(words[1]) IS NULL THEN
        IF spelled ~ '^p([0-9.]+[ymwd])*(t([0-9.]+[hms])+)?$' THEN
            spelled := replace(substr(split_part(spelled, 't', 1), 2), 'm', 'mo') || split_part(spelled, 't', 2);
        END IF;
        IF spelled !~ '^[0-9]+([.][0-9]+)? ?[a-z]+(,? ?(and )?[0-9]+([.][0-9]+)? ?[a-z]+){0,6}$' THEN
            RETURN NULL;
        END IF;
        spelled := regexp_replace(replace(replace(spelled, ' and ', ' '), ',', ''), '[a-z]+', E' \\& ', 'g');
        words := array_remove(string_to_array(spelled, ' '), '');
    END IF;

    FOR place IN 1..cardinality(words) BY 2 LOOP
        unit := CASE
            WHEN words[place + 1] IN ('seconds', 'second', 'secs', 'sec', 's') THEN 7
            WHEN words[place + 1] IN ('minutes', 'minute', 'mins', 'min', 'm') THEN 6
            WHEN words[place + 1] IN ('hours', 'hour', 'hrs', 'hr', 'h') THEN 5
            WHEN words[place + 1] IN ('days', 'day', 'd') THEN 4
            WHEN words[place + 1] IN ('weeks', 'week', 'w') THEN 3
            WHEN words[place + 1] IN ('months', 'month', 'mons', 'mon', 'mo') THEN 2
            WHEN words[place + 1] IN ('years', 'year', 'yrs', 'yr', 'y') THEN 1
        END;
        IF unit IS NULL OR amounts[unit] IS NOT NULL OR length(words[place]) > 30 THEN
            RETURN NULL;
        END IF;
        amounts[unit] := words[place]::numeric;
    END LOOP;
    RETURN ARRAY[
        coalesce(amounts[1] * 12, 0) + coalesce(amounts[2], 0),
        coalesce(amounts[3] * 7, 0) + coalesce(amounts[4], 0),
        coalesce(amounts[5] * 3600, 0) + coalesce(amounts[6] * 60, 0) + coalesce(amounts[7], 0)];
END $$;

-- NULL if the words are not an interval at all.
CREATE FUNCTION recurring._parse_interval(schedule text, words text[], time_zone text) RETURNS recurring._timing
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t recurring._timing;
    spelled text := lower(array_to_string(words, ' '));
    parts numeric[];
BEGIN
    IF starts_with(spelled, 'every ') OR starts_with(spelled, '@every ') THEN
        spelled := substr(spelled, strpos(spelled, ' ') + 1);
        IF spelled IN ('second', 'minute', 'hour', 'day', 'week', 'month', 'year') THEN
            spelled := '1 ' || spelled;
        END IF;
    END IF;
    parts := recurring._duration(spelled);
    IF parts IS NULL THEN
        RETURN NULL;
    ELSIF parts[1] % 1 + parts[2] % 1 + parts[3] % 1 > 0 OR parts = '{0,0,0}' THEN
        PERFORM recurring._refuse('schedule', schedule,
            'an interval is a whole number of seconds, days or months, at least one',
            'Write it in a smaller unit, such as "36 hours". The shortest is "1 second".');
    ELSIF parts[1] > 12000 OR parts[2] > 366000 OR parts[3] > 366000 * 86400::bigint THEN
        PERFORM recurring._refuse('schedule', schedule, 'an interval is 1000 years at most',
            'For a job that runs once, leave out the schedule and give start_at.');
    ELSIF parts[3] > 0 AND parts[1] + parts[2] > 0 THEN
        PERFORM recurring._refuse('schedule', schedule, 'a mix of calendar and clock units is ambiguous',
            format('Days and longer units keep the time of day; hours and shorter ones are elapsed time. '
                'Write "%s" for the one, or "%s" for the other.',
                CASE WHEN parts[1] > 0 THEN parts[1] || ' months' WHEN parts[2] = 1 THEN '1 day'
                    ELSE parts[2] || ' days' END,
                recurring._describe_seconds(((parts[1] * 30 + parts[2]) * 86400 + parts[3])::bigint)));
    END IF;

    t.kind := 'interval';
    t.zone := recurring._zone(time_zone);
    t.fixed := parts[3] = 0;
    IF t.fixed THEN
        t.every_months := parts[1]::integer;
        t.every_days := parts[2]::integer;
    ELSE
        t.every_seconds := parts[3]::bigint;
    END IF;
    RETURN t;
END $$;
