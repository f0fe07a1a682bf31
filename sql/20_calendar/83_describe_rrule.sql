-- An RRULE in English. It borrows cron's words for the times and dates that both can name.

-- "the 1st, 2nd and last".
CREATE FUNCTION recurring._describe_places(places integer[]) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN 'the ' || recurring._joined(ARRAY(
    SELECT CASE WHEN place > 0 THEN recurring._ordinal(place) WHEN place = -1 THEN 'last'
        ELSE recurring._ordinal(-place) || ' last' END
    FROM unnest(places) AS place ORDER BY place < 0, place));

-- The mask with a bit for each number. Bit 0 stands for "low".
CREATE FUNCTION recurring._mask(numbers integer[], low integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT bit_or(1::bigint << (number - low)) FROM unnest(numbers) AS number);

CREATE FUNCTION recurring._describe_rrule_times(r recurring._rrule) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    t recurring._timing;
    seconds integer[] := array_remove(r.seconds, 60);
BEGIN
    IF r.hours IS NOT NULL AND r.minutes IS NOT NULL AND recurring._frequency_seconds(r.frequency) >= 86400 THEN
        t.hours := recurring._mask(r.hours, 0)::integer;
        t.minutes := recurring._mask(r.minutes, 0);
        t.seconds := coalesce(recurring._mask(seconds, 0), 1);
        RETURN recurring._describe_cron_times(t);
    END IF;
    RETURN nullif(concat_ws(' ',
        'at ' || nullif(concat_ws(' of ',
            CASE WHEN seconds <> '{0}' OR r.frequency = 'secondly' THEN recurring._numbered(seconds, 'second') END,
            recurring._numbered(r.minutes, 'minute')), ''),
        'during ' || recurring._numbered(r.hours, 'hour')), '');
END $$;

CREATE FUNCTION recurring._describe_rrule_dates(r recurring._rrule) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    t recurring._timing;
    -- Cron has no words for the nth weekday of a year, nor for a sixth of a month.
    in_year boolean := r.frequency = 'yearly' AND r.months IS NULL AND NOT r.weekdays <@ '{0,1,2,3,4,5,6}'::integer[];
    of_year text;
BEGIN
    t.months := recurring._mask(r.months, 1)::integer;
    t.days := (SELECT bit_or(1::bigint << CASE WHEN day > 0 THEN day - 1 ELSE 62 + day END)
               FROM unnest(r.month_days) AS day);
    SELECT
        CASE WHEN NOT in_year THEN bit_or(CASE WHEN nth = 0 THEN recurring._every_week(1 << weekday)
            WHEN nth BETWEEN 1 AND 5 THEN 1::bigint << (term - 7) ELSE 0 END) END,
        bit_or(1::bigint << (term + 35)) FILTER (WHERE nth BETWEEN -5 AND -1 AND NOT in_year),
        recurring._joined(array_agg(
            CASE nth WHEN 0 THEN 'every' ELSE recurring._describe_places(ARRAY[nth]) END
                || ' ' || (recurring._weekday_names())[(weekday + 6) % 7 + 1] ORDER BY term < 0, term
        ) FILTER (WHERE in_year))
    INTO t.weekdays, t.last_weekdays, of_year
    FROM unnest(r.weekdays) AS term, LATERAL (SELECT recurring._modulo(term, 7)::integer) AS w (weekday),
        LATERAL (SELECT (term - weekday) / 7) AS n (nth);
    RETURN nullif(concat_ws(', ',
        'on ' || of_year || ' of the year',
        'on ' || recurring._describe_places(r.year_days) || ' day of the year',
        regexp_replace(recurring._describe_dates(t), '^every day ', ''),
        'in ' || recurring._describe_places(r.weeks) || ' week of the year'), '');
END $$;

-- "2027-01-04", or "2027-01-04 09:00" for a rule that can fire several times a day.
CREATE FUNCTION recurring._describe_bound(r recurring._rrule, wall bigint) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN to_char(recurring._date_of(wall)::timestamp, 'YYYY-MM-DD') || CASE
    WHEN recurring._frequency_seconds((r).frequency) < 86400 OR cardinality((r).times) > 1
        THEN ' ' || recurring._clock_text(recurring._modulo(wall, 86400))
    ELSE ''
END;

-- "every 2 weeks, at 09:00, on Monday and Thursday, from 2027-01-04, 10 times".
CREATE FUNCTION recurring._describe_rrule(r recurring._rrule, zone text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    unit text := CASE r.frequency WHEN 'daily' THEN 'day' ELSE left(r.frequency, -2) END;
    exceptions integer := cardinality(r.except_days || r.except_times || r.except_instants);
    until bigint := coalesce(
        r.until_time, r.until_instant + recurring._offset(r.until_instant, recurring._zone_rules(zone)));
BEGIN
    RETURN concat_ws(', ',
        recurring._every(recurring._counted(r.every, unit)),
        recurring._describe_rrule_times(r),
        recurring._describe_rrule_dates(r),
        'only ' || recurring._describe_places(r.positions) || ' of these in the ' || unit,
        CASE WHEN r.week_start <> 1 AND (r.weeks IS NOT NULL OR unit = 'week' AND (r.every > 1 OR r.positions <> '{}'))
            THEN 'with weeks that start on ' || (recurring._weekday_names())[(r.week_start + 6) % 7 + 1] END,
        coalesce('from ' || recurring._describe_bound(r, r.start), 'counted from the job''s start'),
        CASE WHEN r.count = 1 THEN 'once' WHEN r.count > 1 THEN recurring._counted(r.count, 'time')
            ELSE 'until ' || recurring._describe_bound(r, until) END,
        'with ' || recurring._counted(exceptions, 'exception'));
END $$;
